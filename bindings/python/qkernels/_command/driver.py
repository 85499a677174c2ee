"""What the command needs from the NVIDIA driver and the C interface does not offer."""

import ctypes
import functools
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from ctypes import byref, c_char_p, c_int, c_ulonglong, c_void_p

from .._errors import Error, Status

_CAPTURE_MODE_THREAD_LOCAL = 1


@functools.cache
def _driver() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def _call(name: str, *arguments: object) -> None:
    if result := getattr(_driver(), name)(*arguments):
        text = c_char_p()
        _driver().cuGetErrorString(result, byref(text))
        reason = text.value.decode() if text.value else f"error {result}"
        raise Error(f"{name} failed: {reason}", Status.CUDA_ERROR)


def device_count() -> int:
    """The GPUs that the driver shows, usable or not; none if it is missing or cannot start."""
    count = c_int()
    try:
        _call("cuInit", 0)
        _call("cuDeviceGetCount", byref(count))
    except (OSError, Error):
        return 0
    return count.value


@contextmanager
def captured(enqueue: Callable[[], None], stream_address: int) -> Iterator[Callable[[], None]]:
    """Records what `enqueue` puts in the stream as a graph, and gives a function to replay it."""
    stream, context, recording, graph = c_void_p(stream_address), c_void_p(), c_void_p(), c_void_p()
    with ExitStack() as cleanup:
        _call("cuStreamGetCtx", stream, byref(context))
        _call("cuCtxPushCurrent_v2", context)
        cleanup.callback(_driver().cuCtxPopCurrent_v2, byref(context))

        _call("cuStreamBeginCapture_v2", stream, _CAPTURE_MODE_THREAD_LOCAL)
        try:
            enqueue()
        finally:
            _call("cuStreamEndCapture", stream, byref(recording))
            cleanup.callback(_driver().cuGraphDestroy, recording)

        _call("cuGraphInstantiateWithFlags", byref(graph), recording, c_ulonglong(0))
        cleanup.callback(_driver().cuGraphExecDestroy, graph)
        yield lambda: _call("cuGraphLaunch", graph, stream)
