"""Turns the arrays of a lookup in weights into the arguments of qk_gather_rows."""

from math import prod

from . import _abi
from ._arrays.attached import Attached
from ._arrays.dtypes import DTypeLike
from ._arrays.operands import integers, result
from ._arrays.transfer import Transfer
from ._arrays.view import Array
from ._device import Device
from ._library import check, library


def gather_rows(
    device: Device,
    weights: Attached,
    k: int,
    ids: Array,
    out: Array | None,
    out_dtype: DTypeLike | None,
    stream: int,
) -> Array:
    indices = integers(ids, "ids", stream)
    y = result(indices, (*indices.shape, k), out, out_dtype, stream)
    handle = weights.handle()
    with Transfer(device, stream) as transfer:
        given = transfer.read(indices, indices.strides is None)
        written = transfer.write(y, y.row_stride() is not None)
        args = _abi.GatherArgs(
            index_type=given.dtype,
            y_type=written.dtype,
            index_count=prod(given.shape),
            indices=given.address,
            y=written.address,
            y_stride=written.row_stride(),
            fault=transfer.fault_record(),
        )
        check(library.qk_gather_rows(handle.address, args, stream))
    device.keep_until_run(stream, indices, y, *weights.views)
    return y.array if out is None else out
