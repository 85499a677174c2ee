"""Packed weights in PyTorch's memory.

An operator takes only tensors, so it is given the block and finds the handle from that. This keeps
it a function of its arguments: one compiled graph serves every layer of the same shape. A handle
belongs to its block's storage, so neither outlives the other.
"""

from typing import Any, TypeVar
from weakref import WeakKeyDictionary, WeakSet

import torch
from torch import Tensor, UntypedStorage

from .._blocks import SAFE_ALIGNMENT
from .._errors import Error
from .._experts.experts import Experts
from .._weights import Weights
from ._devices import context

_Stamp = tuple[int, int]
_Handles = dict[tuple[type, int, bool], tuple[_Stamp, Any]]  # by kind, address and invariance
Packed = TypeVar("Packed", Weights, Experts)

_handles: WeakKeyDictionary[UntypedStorage, _Handles] = WeakKeyDictionary()
_captured: WeakSet[UntypedStorage] = WeakSet()


def weights_on(block: Tensor, batch_invariant: bool = False) -> Weights:
    return handle_on(Weights, block, batch_invariant)


def handle_on(kind: type[Packed], block: Tensor, batch_invariant: bool = False) -> Packed:
    """The handle, which is made again if PyTorch has moved or written the block since."""
    note_capture(block)
    handles = _handles.get(block.untyped_storage())
    found = handles.get((kind, block.data_ptr(), batch_invariant)) if handles else None
    if found and found[0] == _stamp(block):
        return found[1]  # type: ignore[no-any-return]
    return attach(kind, block, early_reads=False, batch_invariant=batch_invariant)


def note_capture(buffer: Tensor) -> None:
    if buffer.is_cuda and torch.cuda.is_current_stream_capturing():
        _captured.add(buffer.untyped_storage())


def is_captured(buffer: Tensor) -> bool:
    return buffer.is_cuda and buffer.untyped_storage() in _captured


def require_uncaptured(buffer: Tensor) -> None:
    """A CUDA graph keeps the address, and the kernels that were chosen for the format."""
    if is_captured(buffer):
        raise Error(
            "a CUDA graph was captured with the module's scheme, scale type and groups, which "
            "this state does not have; load it with assign=True, and capture again"
        )


def pack(device: torch.device, layout: str, tensors: Any, params: dict[str, Any]) -> Tensor:
    """Packs straight into a new block."""
    ctx = context(device)
    block = allocate(ctx.plan_pack(layout, tensors, **params).block_size, device)
    ctx.pack_weights(layout, tensors, block=block, **params)
    attach(Weights, block, early_reads=True)  # packing is complete
    return block


def adopt(source: Packed, old: Tensor | None = None) -> Tensor:
    """Copies weights into a block. That is `old` if it can be, so that graphs on it stay right."""
    device = torch.device(source.device)
    if old is None or old.device != device:
        block = allocate(source.nbytes, device)
    else:
        block = old
        if old.is_cuda and handle_on(type(source), old).format != source.format:
            require_uncaptured(old)
        if block.numel() != source.nbytes:
            block.data = allocate(source.nbytes, device)
    source.copy_block(block)
    attach(type(source), block, early_reads=True)  # the copy is complete
    return block


def unpack_ungated(weights: Weights) -> tuple[str, dict[str, Any], dict[str, Any]]:
    """As `Weights.unpack`, but with the rows of any gate as ordinary rows."""
    layout, tensors, params = weights.unpack()
    params.pop("gated", None)
    return layout, tensors, params


def _stamp(block: Tensor) -> _Stamp:
    return block.numel(), 0 if block.is_inference() else block._version


def attach(
    kind: type[Packed], block: Tensor, early_reads: bool, batch_invariant: bool = False
) -> Packed:
    if block.dtype != torch.uint8 or block.ndim != 1 or not block.is_contiguous():
        raise Error(f"block is {block.dtype} {tuple(block.shape)}, but must be a module's block")
    # An alias that owns nothing, or the handle would keep its own key alive.
    where = block.data_ptr(), block.device, block.numel()
    alias = block.new_empty(0).set_(torch._C._construct_storage_from_data_pointer(*where))
    in_place = block.data_ptr() % SAFE_ALIGNMENT == 0
    # Given the format, attaching does not read the block, so it works during a graph capture.
    form = handle_on(kind, block).format if batch_invariant else None
    ctx = context(block.device, batch_invariant=batch_invariant)
    method: Any = ctx.attach if kind is Weights else ctx.attach_experts
    handle: Packed = method(alias, in_place=in_place, early_reads=early_reads, format=form)
    handles = _handles.setdefault(block.untyped_storage(), {})
    handles[kind, block.data_ptr(), batch_invariant] = _stamp(block), handle
    return handle


def allocate(size: int, device: torch.device, shared: bool = False) -> Tensor:
    slack = SAFE_ALIGNMENT if device.type == "cpu" else 0
    with torch.inference_mode(False):  # or autograd would refuse to save it later
        memory = torch.empty(size + slack, dtype=torch.uint8, device=device)
        if shared:
            memory.share_memory_()  # type: ignore[no-untyped-call]
        return memory[-memory.data_ptr() % SAFE_ALIGNMENT :][:size].detach()
