"""Chooses the CUDA stream of a call. Inside the package a stream is its cudaStream_t."""

import sys
from typing import Any

from .._errors import Error, integer
from .frameworks import FRAMEWORKS
from .view import Array

# A cudaStream_t as an integer, a PyTorch or CuPy stream, or any object with __cuda_stream__.
Stream = Any

DEFAULT_STREAM = 0


def choose_stream(stream: Stream | None, *arrays: Array | None) -> int:
    """The caller's stream, else the current one for the first array that has one."""
    if stream is not None and (address := _address(stream)) is not None:
        return address
    for array in arrays:
        if array is not None:
            current = FRAMEWORKS[type(array)].current_stream(array)
            if current is not None:
                return current
    return DEFAULT_STREAM


def current_streams(index: int) -> set[int]:
    """Every stream that a call from this thread may take on a device when it is given none."""
    streams = {DEFAULT_STREAM}
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    if torch and torch.cuda.is_initialized():
        streams.add(torch.cuda.current_stream(index).cuda_stream)
    if cupy:
        streams.add(cupy.cuda.get_current_stream(index).ptr)
    return streams


def _address(stream: Stream) -> int | None:
    """None for PyTorch's streams on the CPU, which stand for nothing."""
    torch = sys.modules.get("torch")
    if hasattr(stream, "cuda_stream"):
        stream = stream.cuda_stream
    elif torch and isinstance(stream, torch.cpu.Stream):
        return None
    elif torch and isinstance(stream, torch.Stream):
        if stream.device.type == "cpu":
            return None
        if stream.device.type == "cuda":
            fields = ("stream_id", "device_index", "device_type")
            stream = torch.cuda.Stream(**{f: getattr(stream, f) for f in fields}).cuda_stream
    elif hasattr(stream, "__cuda_stream__"):
        _version, stream = stream.__cuda_stream__()
    elif hasattr(stream, "ptr"):
        stream = stream.ptr
    if isinstance(stream, bool) or not hasattr(stream, "__index__") or stream < 0:
        raise Error(f"stream is {stream!r}, but must be a CUDA stream or its address")
    return integer(stream, "stream")
