"""The caller's arrays as the blocks of weights or of experts."""

from . import _abi
from ._arrays.frameworks import view_of
from ._arrays.view import HOST, Array, View
from ._device import Device
from ._errors import Error

SAFE_ALIGNMENT = 256  # a multiple of what any block needs


def offer_block(
    device: Device,
    args: _abi.PackArgs | _abi.QuantizeArgs | _abi.ExpertsArgs,
    block: Array | None,
    early_reads: bool,
    stream: int,
) -> View | None:
    """Has packing write to the caller's block, if there is one."""
    if block is None:
        return None
    view = view_of(block, "block", stream)
    device.require_memory(view)
    if not view.nbytes:  # its address may be null, which asks for the library's memory
        raise Error("block is empty; ask query_sizes how large it must be")
    args.block, args.block_size = view.address, view.nbytes
    args.block_flags = _flags(early_reads)
    return view


def attachable(
    device: Device, block: Array, in_place: bool | None, early_reads: bool, stream: int
) -> tuple[View, int]:
    """The block or a copy of it, and its flags."""
    view = view_of(block, "block", stream)
    if not (view.location != HOST if in_place is None else in_place):
        return device.copy_of(view, stream), _flags(True)
    device.require_in_place(view)
    if view.address % SAFE_ALIGNMENT:
        raise Error(
            f"block is at {view.address:#x}, but must be aligned to {SAFE_ALIGNMENT} "
            "bytes to be used in place; pass in_place=False to have it copied"
        )
    return view, _flags(early_reads)


def _flags(early_reads: bool) -> int:
    return _abi.BLOCK_EARLY_READS if early_reads else 0
