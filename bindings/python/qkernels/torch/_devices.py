"""The one context for each device, which all modules share."""

import numpy as np
import torch
from numpy.typing import NDArray

from .._context import Context

DeviceLike = torch.device | str | int

_contexts: dict[tuple[torch.device, bool], Context] = {}


def context(device: DeviceLike, *, batch_invariant: bool = False) -> Context:
    """The context that modules on this device use. Its `synchronize` reports bad indices."""
    device = torch.device(device)
    if device.type == "cpu":
        device = torch.device("cpu")
    elif device.type == "cuda" and device.index is None and torch.cuda.is_available():
        device = torch.device("cuda", torch.cuda.current_device())
    if (key := (device, batch_invariant)) not in _contexts:
        threads = torch.get_num_threads() if device.type == "cpu" else 0
        _contexts.setdefault(
            key, Context(str(device), threads=threads, batch_invariant=batch_invariant)
        )
    return _contexts[key]


def from_numpy(array: NDArray[np.generic]) -> torch.Tensor:
    """Shares the memory, also of the types that PyTorch does not know as numpy's."""
    if array.dtype.name.startswith(("bfloat16", "float8")):
        bits = torch.from_numpy(array.view(f"i{array.itemsize}"))
        return bits.view(getattr(torch, array.dtype.name))
    return torch.from_numpy(array)
