"""Packed weights in PyTorch's memory.

An operator takes only tensors, so it is given the block and finds the handle from that. This keeps
it a function of its arguments: one compiled graph serves every layer of the same shape. A handle
belongs to its block's storage, so neither outlives the other.
"""

from dataclasses import dataclass
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from .._checkpoint.state import have_one_format
from .._context import _SAFE_ALIGNMENT
from .._errors import Error
from .._weights import Weights
from ._devices import context


@dataclass(slots=True)
class _Handle:
    weights: Weights
    stamp: tuple[int, int]
    is_captured: bool  # a CUDA graph has its address, and kernels that were chosen for its format


_handles: WeakKeyDictionary[torch.UntypedStorage, dict[int, _Handle]] = WeakKeyDictionary()


def weights_on(block: Tensor) -> Weights:
    """The handle, which is made again if PyTorch has moved or written the block since."""
    handle = _handle_of(block)
    if handle is None or handle.stamp != _stamp(block):
        handle = _attach(block, early_reads=False)
    if block.is_cuda and torch.cuda.is_current_stream_capturing():
        handle.is_captured = True
    return handle.weights


def adopt(source: Weights, old: Tensor | None = None) -> Tensor:
    """Copies weights into a block. That is `old` if it can be, so that graphs on it stay right."""
    device = torch.device(source.device)
    if old is None or old.device != device:
        block = allocate(source.nbytes, device)
    else:
        block, handle = old, _handle_of(old)
        if handle and handle.is_captured and not have_one_format(source, handle.weights):
            raise Error(
                "a CUDA graph was captured with the layer's scheme, scale type and groups, which "
                "these weights do not have; load with assign=True, and capture it again"
            )
        if block.numel() != source.nbytes:
            block.data = allocate(source.nbytes, device)
        torch.autograd.graph.increment_version(block)
    source.copy_block(block)
    _attach(block, early_reads=True)  # the copy is complete
    return block


def _handle_of(block: Tensor) -> _Handle | None:
    handles = _handles.get(block.untyped_storage())
    return handles.get(block.data_ptr()) if handles else None


def _stamp(block: Tensor) -> tuple[int, int]:
    return block.numel(), 0 if block.is_inference() else block._version


def _attach(block: Tensor, early_reads: bool) -> _Handle:
    if block.dtype != torch.uint8 or block.ndim != 1 or not block.is_contiguous():
        raise Error(f"block is {block.dtype} {tuple(block.shape)}, but must be a Linear's block")
    # An alias that owns nothing, or the handle would keep its own key alive.
    where = block.data_ptr(), block.device, block.numel()
    alias = block.new_empty(0).set_(torch._C._construct_storage_from_data_pointer(*where))
    in_place = block.data_ptr() % _SAFE_ALIGNMENT == 0
    weights = context(block.device).attach(alias, in_place=in_place, early_reads=early_reads)
    older = _handle_of(block)
    handle = _Handle(weights, _stamp(block), older is not None and older.is_captured)
    _handles.setdefault(block.untyped_storage(), {})[block.data_ptr()] = handle
    return handle


def allocate(size: int, device: torch.device, shared: bool = False) -> Tensor:
    slack = _SAFE_ALIGNMENT if device.type == "cpu" else 0
    with torch.inference_mode(False):  # or autograd would refuse to save it later
        memory = torch.empty(size + slack, dtype=torch.uint8, device=device)
        if shared:
            memory.share_memory_()  # type: ignore[no-untyped-call]
        return memory[-memory.data_ptr() % _SAFE_ALIGNMENT :][:size].detach()
