"""Turns the arrays of a Hadamard transform into the arguments of qk_hadamard."""

from math import prod

from . import _abi
from ._arrays.dtypes import FLOATS, NAMES, not_a_float
from ._arrays.frameworks import view_of
from ._arrays.operands import overwrites, result
from ._arrays.transfer import Transfer
from ._arrays.view import Array
from ._device import Device
from ._errors import Error
from ._library import check, library


def hadamard(device: Device, x: Array, transpose: bool, out: Array | None, stream: int) -> Array:
    source = view_of(x, "x", stream)
    if source.dtype not in FLOATS:
        raise not_a_float("x", NAMES[source.dtype])
    if not source.shape:
        raise Error("x is a scalar, but must have at least one dimension")
    y = result(source, source.shape, out, None, stream)
    overwrites_x = out is x or overwrites(y, source)
    with Transfer(device, stream) as transfer:
        given = transfer.read(source, source.row_stride() is not None)
        written = transfer.write(y, y.row_stride() is not None and not overwrites_x)
        args = _abi.HadamardArgs(
            x_type=given.dtype,
            y_type=written.dtype,
            transposed=bool(transpose),
            m=prod(source.shape[:-1]),
            length=source.shape[-1],
            x=given.address,
            x_stride=given.row_stride(),
            y=written.address,
            y_stride=written.row_stride(),
        )
        check(library.qk_hadamard(device.context.address, args, stream))
    device.keep_until_run(stream, source, y)
    return y.array if out is None else out
