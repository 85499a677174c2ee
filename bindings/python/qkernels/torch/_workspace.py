"""Workspaces in PyTorch's memory, where its graphs and an engine's accounting see them."""

from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from .._experts.experts import Experts
from .._weights import Weights
from ._blocks import allocate

_ALIGNMENT = 16

# Decoding repeats a call, and planning it again would take as long as a small product.
_latest: WeakKeyDictionary[Weights | Experts, tuple[object, int]] = WeakKeyDictionary()


def workspace_for(
    packed: Weights | Experts, device: torch.device, *call: Any, **options: Any
) -> Tensor | None:
    """The last arguments are those of its `plan`."""
    planned, size = _latest.get(packed, (None, 0))
    if planned != (call, options):
        size = packed.plan(*call, **options).workspace_size
        _latest[packed] = (call, options), size
    if not size:
        return None
    if device.type == "cuda":  # whose memory is aligned as it comes
        return torch.empty(size, dtype=torch.uint8, device=device)
    return allocate(size, device)


def as_planned(operand: Tensor | None) -> Tensor | None:
    """A plan is for operands that are dense and aligned."""
    if operand is None or (operand.is_contiguous() and operand.data_ptr() % _ALIGNMENT == 0):
        return operand
    return operand.clone(memory_format=torch.contiguous_format)
