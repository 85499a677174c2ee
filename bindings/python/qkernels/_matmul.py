"""Turns the arrays of a product into the arguments of qk_gemm."""

from math import prod

import numpy as np

from . import _abi
from ._device import Device
from ._dtypes import FLOATS, NAMES, DTypeLike, float_type, not_a_float
from ._errors import Error, Status
from ._frameworks import view_of
from ._library import check, library
from ._transfer import Transfer
from ._view import Array, Shape, View

_ACTIVATION_TYPES = (_abi.FLOAT16, _abi.BFLOAT16)


class Product:
    """The operands of one product, checked against each other and against the weights' shape."""

    __slots__ = ("_addend", "_bias", "_stream", "_workspace", "_x", "_y", "result")

    def __init__(
        self,
        shape: tuple[int, int],
        x: Array,
        bias: Array | None,
        addend: Array | None,
        out: Array | None,
        out_dtype: DTypeLike | None,
        workspace: Array | None,
        stream: int,
    ) -> None:
        n, k = shape
        self._stream = stream
        self._x = view_of(x, "x", stream)
        require_activation_type(self._x.dtype)
        *leading, columns = self._x.shape or (None,)
        if columns != k:
            raise Error(
                f"x has shape {tuple(self._x.shape)}, but weights of shape {shape} "
                f"need its last dimension to be {k}"
            )
        y_shape = (*leading, n)
        self._bias = None if bias is None else floats(bias, "bias", (n,), stream)
        self._addend = None if addend is None else floats(addend, "addend", y_shape, stream)
        self._workspace = None if workspace is None else view_of(workspace, "workspace", stream)

        y_type = None if out_dtype is None else float_type(out_dtype, "out_dtype")
        if out is None:
            self._y = self._x.new("out", y_shape, y_type or (self._addend or self._x).dtype, stream)
            self.result = self._y.array
        else:
            self._y = floats(out, "out", y_shape, stream, y_type)
            self.result = out
        if self._addend and self._addend.dtype != self._y.dtype:
            raise Error(
                f"addend has type {NAMES[self._addend.dtype]}, "
                f"but must have the result's type, {NAMES[self._y.dtype]}"
            )

    def run(self, device: Device, weights: int) -> None:
        x, y, bias, addend, workspace = self._x, self._y, self._bias, self._addend, self._workspace
        if workspace:
            device.require_memory(workspace)
        with Transfer(device, self._stream) as transfer:
            # Dense arrays on the device are the common case, and must cost next to nothing.
            if x.strides is not None or x.location != device.location:
                x = transfer.read(x, x.row_stride() is not None)
            y = transfer.write(y, y.row_stride() is not None and not self._overwrites_an_input())
            args = _abi.GemmArgs(
                x.dtype,
                y.dtype,
                bias.dtype if bias else 0,
                prod(x.shape[:-1]),
                x.address,
                x.row_stride(),
                y.address,
                y.row_stride(),
            )
            if bias:
                bias = transfer.read(bias, bias.row_stride() is not None)
                args.bias = bias.address
            if addend:
                addend = transfer.read(addend, addend.row_stride() is not None)
                args.addend, args.addend_stride = addend.address, addend.row_stride()
            if workspace:
                args.workspace, args.workspace_size = workspace.address, workspace.nbytes
            check(library.qk_gemm(weights, args, self._stream))

    def _overwrites_an_input(self) -> bool:
        """numpy lets `out` overlap the inputs; the library allows only the addend itself."""
        out = self._y.array
        return isinstance(out, np.ndarray) and any(
            view and isinstance(view.array, np.ndarray) and np.may_share_memory(out, view.array)
            for view in (self._x, self._bias, self._addend)
        )


def require_activation_type(dtype: int) -> None:
    if dtype not in _ACTIVATION_TYPES:
        raise Error(
            f"x has type {NAMES[dtype]}, but this release multiplies only float16 and bfloat16; "
            "convert x, and pass out_dtype='float32' if the result needs the range",
            Status.UNSUPPORTED if dtype == _abi.FLOAT32 else Status.INVALID_ARGUMENT,
        )


def floats(array: Array, name: str, shape: Shape, stream: int, dtype: int | None = None) -> View:
    """A view of an array that must have this shape, and this type or else any float type."""
    view = view_of(array, name, stream)
    view.require_shape(shape)
    if view.dtype not in FLOATS:
        raise not_a_float(name, NAMES[view.dtype])
    if dtype and view.dtype != dtype:
        raise Error(f"{name} has type {NAMES[view.dtype]}, but {NAMES[dtype]} was asked for")
    return view
