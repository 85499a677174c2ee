"""Views of a compute call's arrays, checked for their types and shapes."""

import numpy as np

from .. import _abi
from .._errors import Error
from .dtypes import FLOATS, NAMES, DTypeLike, float_type, not_a_float
from .frameworks import view_of
from .view import Array, Shape, View


def floats(array: Array, name: str, shape: Shape, stream: int, dtype: int | None = None) -> View:
    """A view of an array that must have this shape, and this type or else any float type."""
    view = view_of(array, name, stream)
    view.require_shape(shape)
    if view.dtype not in FLOATS:
        raise not_a_float(name, NAMES[view.dtype])
    if dtype and view.dtype != dtype:
        raise Error(f"{name} has type {NAMES[view.dtype]}, but {NAMES[dtype]} was asked for")
    return view


def integers(array: Array, name: str, stream: int) -> View:
    view = view_of(array, name, stream)
    if view.dtype not in (_abi.INT32, _abi.INT64):
        raise Error(f"{name} has type {NAMES[view.dtype]}, but must be int32 or int64")
    return view


def result(
    like: View,
    shape: Shape,
    out: Array | None,
    out_dtype: DTypeLike | None,
    stream: int,
    addend: View | None = None,
) -> View:
    """`out`, or a new array of `like`'s kind: by default of the addend's type, its, or float32."""
    asked = None if out_dtype is None else float_type(out_dtype, "out_dtype")
    if out is None:
        usual = (addend or like).dtype
        y = like.new("out", shape, asked or (usual if usual in FLOATS else _abi.FLOAT32), stream)
    else:
        y = floats(out, "out", shape, stream, asked)
        y.note_write()
    if addend and addend.dtype != y.dtype:
        raise Error(
            f"addend has type {NAMES[addend.dtype]}, "
            f"but must have the result's type, {NAMES[y.dtype]}"
        )
    return y


def overwrites(y: View, *inputs: View | None) -> bool:
    """numpy lets `out` overlap the inputs, which the library does not."""
    return isinstance(y.array, np.ndarray) and any(
        view and isinstance(view.array, np.ndarray) and np.may_share_memory(y.array, view.array)
        for view in inputs
    )


def are_dense_on(location: int, *views: View | None) -> bool:
    for view in views:
        if view and (view.strides is not None or not view.is_on(location)):
            return False
    return True
