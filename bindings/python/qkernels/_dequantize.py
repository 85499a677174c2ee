"""Dequantizing into an array, for weights and embedding tables alike."""

from collections.abc import Callable

import numpy as np

from . import _abi
from ._arrays.attached import Attached
from ._arrays.dtypes import NUMPY_TYPES, DTypeLike, float_type
from ._arrays.operands import floats
from ._arrays.streams import Stream, choose_stream
from ._arrays.transfer import Transfer
from ._arrays.view import Array, Shape
from ._device import Device
from ._library import check


def dequantize(
    function: Callable[..., int],
    device: Device,
    source: Attached,
    shape: Shape,
    dtype: DTypeLike | None,
    out: Array | None,
    stream: Stream | None,
    *,
    any_strides: bool,
) -> Array:
    """Unless `function` takes `any_strides`, it needs contiguous rows."""
    wanted = None if dtype is None else float_type(dtype, "dtype")
    if out is None:
        out = np.empty(shape, NUMPY_TYPES[wanted or _abi.FLOAT32])
    chosen = choose_stream(stream, out)
    view = floats(out, "out", shape, chosen, wanted)
    view.note_write()
    fits = view.is_tensor() and (any_strides or view.row_stride() is not None)
    handle = source.handle()
    with Transfer(device, chosen) as transfer:
        check(function(handle.address, transfer.write(view, fits).as_tensor(), chosen))
    device.keep_until_run(chosen, view, *source.views)
    return out
