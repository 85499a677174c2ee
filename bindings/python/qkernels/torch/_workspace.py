"""Workspaces in PyTorch's memory, where its graphs and an engine's accounting see them."""

import torch
from torch import Tensor

from .._weights import Plan
from ._blocks import allocate

_ALIGNMENT = 16


def workspace_for(plan: Plan, device: torch.device) -> Tensor | None:
    return allocate(plan.workspace_size, device) if plan.workspace_size else None


def as_planned(operand: Tensor | None) -> Tensor | None:
    """A plan is for operands that are dense and aligned."""
    if operand is None or (operand.is_contiguous() and operand.data_ptr() % _ALIGNMENT == 0):
        return operand
    return operand.clone(memory_format=torch.contiguous_format)
