"""Packed weights in PyTorch's memory.

An operator takes only tensors, so it is given the block and finds the weights by its address. That
keeps it a function of its arguments: one compiled graph serves every layer of the same shape.
"""

from weakref import WeakValueDictionary

import torch

from .._context import _SAFE_ALIGNMENT
from .._weights import Weights
from ._devices import context

# Weights keep their block alive, so an address is not used again while it is listed here.
_by_address: WeakValueDictionary[int, Weights] = WeakValueDictionary()


def adopt(source: Weights, old_block: torch.Tensor) -> tuple[torch.Tensor, Weights]:
    """Copies weights into a block, which is the old one if it fits, so that graphs stay valid."""
    device = torch.device(source.device)
    block = old_block
    if (block.device, block.numel()) != (device, source.nbytes):
        block = _allocate(source.nbytes, device)
    source.copy_block(block)
    # The copy is complete, and nothing else writes the block.
    weights = context(device).attach(block, in_place=True, early_reads=True)
    _by_address[block.data_ptr()] = weights
    return block, weights


def weights_on(block: torch.Tensor) -> Weights:
    """A block that has outlived its layer, or a copy of one, gets a handle for the one call."""
    return _by_address.get(block.data_ptr()) or context(block.device).attach(block)


def _allocate(size: int, device: torch.device) -> torch.Tensor:
    slack = _SAFE_ALIGNMENT if device.type == "cpu" else 0
    with torch.inference_mode(False):  # or autograd would refuse to save it later
        memory = torch.empty(size + slack, dtype=torch.uint8, device=device)
        return memory[-memory.data_ptr() % _SAFE_ALIGNMENT :][:size].detach()
