"""Turns the arrays of a product into the arguments of qk_gemm."""

from collections.abc import Iterable
from math import prod
from typing import Any

from . import _abi
from ._activations import activation_fields
from ._arrays.attached import Attached
from ._arrays.dtypes import FLOATS, NAMES, DTypeLike, not_a_float
from ._arrays.frameworks import view_of
from ._arrays.operands import are_dense_on, floats, overwrites, result
from ._arrays.transfer import Transfer
from ._arrays.view import Array, View
from ._device import Device
from ._errors import Error, positive
from ._layouts import choice
from ._library import Handle, check, library

USUAL_NORM_EPS = 1e-6
X_PRECISIONS = {"fp8": _abi.X_PRECISION_FP8, "int8": _abi.X_PRECISION_INT8}


def x_precision_code(name: str | None) -> int:
    return 0 if name is None else choice(name, "x_precision", X_PRECISIONS)


def shared_precision(layers: Iterable[Any]) -> str | None:
    """Layers that become one product may round x only if they all may, and alike."""
    first, *others = [layer.x_precision for layer in layers]
    return first if all(other == first for other in others) else None


class Product:
    """The operands of one product, checked against each other and against the weights' shape."""

    __slots__ = (
        "_activation",
        "_addend",
        "_bias",
        "_eps",
        "_flags",
        "_gain",
        "_stream",
        "_workspace",
        "_x",
        "_y",
        "result",
        "x_precision",
    )

    def __init__(
        self,
        shape: tuple[int, int],
        gated: bool,
        x: Array,
        bias: Array | None,
        addend: Array | None,
        out: Array | None,
        out_dtype: DTypeLike | None,
        workspace: Array | None,
        stream: int,
        transpose: bool,
    ) -> None:
        n, k = shape[::-1] if transpose else shape
        self._flags = _abi.GEMM_TRANSPOSED if transpose else 0
        self._stream = stream
        self.x_precision = 0
        self._gain: View | None = None
        self._activation: tuple[int, float, float] | None = None
        self._x = view_of(x, "x", stream)
        if self._x.dtype not in FLOATS:
            raise not_a_float("x", NAMES[self._x.dtype])
        if self._x.shape[-1:] != (k,):
            raise Error(
                f"x has shape {self._x.shape}, but weights of shape {shape} "
                f"need its last dimension to be {k}{' when transposed' if transpose else ''}"
            )
        y_shape = (*self._x.shape[:-1], n // 2 if gated and not transpose else n)
        self._bias = None if bias is None else floats(bias, "bias", (n,), stream)
        self._addend = None if addend is None else floats(addend, "addend", y_shape, stream)
        self._workspace = None if workspace is None else view_of(workspace, "workspace", stream)
        self._y = result(self._x, y_shape, out, out_dtype, stream, self._addend)
        self.result = self._y.array if out is None else out

    def normalize(self, gain: Array | None, eps: float | None) -> None:
        if gain is None:
            raise Error(f"norm_eps is {eps}, but there is no norm_gain")
        self._gain = floats(gain, "norm_gain", self._x.shape[-1:], self._stream)
        self._eps = USUAL_NORM_EPS if eps is None else positive(eps, "norm_eps")

    def activate(self, activation: str | None, alpha: float | None, limit: float | None) -> None:
        self._activation = activation_fields(activation, alpha, limit)

    def run(self, device: Device, weights: Attached) -> None:
        x, y, bias, addend, gain = self._x, self._y, self._bias, self._addend, self._gain
        if self._workspace:
            device.require_memory(self._workspace)
        handle = weights.handle()
        y_is_apart = not overwrites(y, x, bias, addend, gain)
        if y_is_apart and y.writable and are_dense_on(device.location, x, y, bias, addend, gain):
            self._enqueue(handle, x, y, bias, addend, gain)  # the common case, microseconds sooner
        else:
            with Transfer(device, self._stream) as transfer:
                self._enqueue(
                    handle,
                    transfer.read(x, x.row_stride() is not None),
                    transfer.write(y, y.row_stride() is not None and y_is_apart),
                    bias and transfer.read(bias, bias.row_stride() is not None),
                    addend and transfer.read(addend, addend.row_stride() is not None),
                    gain and transfer.read(gain, gain.row_stride() is not None),
                )
        device.keep_until_run(
            self._stream, x, y, bias, addend, gain, self._workspace, *weights.views
        )

    def _enqueue(
        self,
        weights: Handle,
        x: View,
        y: View,
        bias: View | None,
        addend: View | None,
        gain: View | None,
    ) -> None:
        m = prod(x.shape[:-1])
        args = _abi.GemmArgs(
            x.dtype, y.dtype, 0, m, x.address, x.row_stride(), y.address, y.row_stride()
        )
        if self._flags:
            args.flags = self._flags
        if self.x_precision:
            args.x_precision = self.x_precision
        if bias:
            args.bias, args.bias_type = bias.address, bias.dtype
        if addend:
            args.addend, args.addend_stride = addend.address, addend.row_stride()
        if gain:
            args.norm_gain, args.norm_gain_type, args.norm_eps = gain.address, gain.dtype, self._eps
        if self._activation:
            args.activation, args.alpha, args.limit = self._activation
        if self._workspace:
            args.workspace, args.workspace_size = self._workspace.address, self._workspace.nbytes
        check(library.qk_gemm(weights.address, args, self._stream))
