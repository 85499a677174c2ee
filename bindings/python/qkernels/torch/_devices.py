"""The one context for each device, which all modules share."""

import ctypes

import numpy as np
import torch
from numpy.typing import NDArray

from .._context import Context

DeviceLike = torch.device | str | int

_contexts: dict[tuple[torch.device, bool], Context] = {}


def _parallel_for() -> int | None:
    """PyTorch's own loop, from 2.10 on: a qk_parallel_for that never reads its last argument."""
    function = getattr(ctypes.CDLL(torch._C.__file__), "torch_parallel_for", None)
    return function and ctypes.cast(function, ctypes.c_void_p).value


def context(device: DeviceLike, *, batch_invariant: bool = False) -> Context:
    """The context that modules on this device use. Its `synchronize` reports bad indices."""
    device = torch.device(device)
    if device.type == "cpu":
        device = torch.device("cpu")
    elif device.type == "cuda" and device.index is None and torch.cuda.is_available():
        device = torch.device("cuda", torch.cuda.current_device())
    if (key := (device, batch_invariant)) not in _contexts:
        on_cpu = device.type == "cpu"
        made = Context(
            str(device),
            threads=torch.get_num_threads() if on_cpu else 0,
            parallel_for=_parallel_for() if on_cpu else None,
            batch_invariant=batch_invariant,
        )
        _contexts.setdefault(key, made)
    return _contexts[key]


def from_numpy(array: NDArray[np.generic]) -> torch.Tensor:
    """Shares the memory, also of the types that PyTorch does not know as numpy's."""
    if array.dtype.name.startswith(("bfloat16", "float8")):
        bits = torch.from_numpy(array.view(f"i{array.itemsize}"))
        return bits.view(getattr(torch, array.dtype.name))
    return torch.from_numpy(array)
