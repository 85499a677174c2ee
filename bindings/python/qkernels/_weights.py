"""Packed weights, and what can be done with them."""

from ctypes import c_int64, c_void_p
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _abi
from ._activations import activation_fields
from ._arrays.dtypes import NUMPY_TYPES, DTypeLike, float_type
from ._arrays.frameworks import view_of
from ._arrays.streams import DEFAULT_STREAM, Stream, choose_stream
from ._arrays.view import Array, Shape, View
from ._dequantize import dequantize
from ._device import Device
from ._errors import integer
from ._format import Format, from_struct, to_struct
from ._gather import gather_rows
from ._layouts import CODE_TYPES, CODEBOOKS, GGML_TYPES, name_of
from ._library import Handle, check, library
from ._matmul import USUAL_NORM_EPS, Product, x_precision_code
from ._packed import Packed, Plan


class Weights(Packed[Format]):
    """A quantized matrix W of shape (N, K), packed for one device. A Context makes it."""

    _destroy = library.qk_destroy_weights

    @cached_property
    def shape(self) -> tuple[int, int]:
        """(N, K): outputs, then inputs."""
        return self._format.n, self._format.k

    @cached_property
    def is_gated(self) -> bool:
        """Whether the rows are an MLP's gate and then its up projection."""
        return bool(self._format.flags & _abi.WEIGHTS_GATED)

    def __repr__(self) -> str:
        form = self._format
        named = name_of(form.codebook, CODEBOOKS) or name_of(form.code_type, CODE_TYPES)
        codes = name_of(form.ggml_type, GGML_TYPES) or named or f"{form.bits} bits"
        gated = ", gated" if self.is_gated else ""
        return f"<qkernels.Weights {self.shape}{gated}, {codes}, on {self.device}>"

    def matmul(
        self,
        x: Array,
        bias: Array | None = None,
        out: Array | None = None,
        transpose: bool = False,
        stream: Stream | None = None,
        *,
        addend: Array | None = None,
        out_dtype: DTypeLike | None = None,
        workspace: Array | None = None,
        norm_gain: Array | None = None,
        norm_eps: float | None = None,
        activation: str | None = None,
        alpha: float | None = None,
        limit: float | None = None,
        x_precision: str | None = None,
    ) -> Array:
        """activation(norm(x) @ W.T + bias) + addend, summed in float32 and rounded once.

        x is float16, bfloat16 or float32 [..., K]. The result is [..., N]: `out`, or a new array of
        x's kind. Its type is `out_dtype`, else that of `out`, the addend or x. The addend may be
        `out`. With `transpose`, the product is x @ W, and N and K change places.
        With a `workspace`, an array on the device, the library allocates nothing.

        With `norm_gain` [K], each row of x is taken as norm_gain * x / sqrt(mean(x * x) + eps),
        where eps is `norm_eps`, or 1e-6. The `activation` is "silu", "gelu_tanh", "gelu", "relu2"
        or "swiglu_oai". Gated weights need one, and give f(gate) * up, [..., N / 2]. `alpha` and
        `limit` are as in docs/fusion.md.

        An `x_precision` of "int8" or "fp8" permits rounding x to that, where it is faster.
        """
        chosen = choose_stream(stream, x, out, addend, bias, workspace, norm_gain)
        product = Product(
            self.shape,
            self.is_gated,
            x,
            bias,
            addend,
            out,
            out_dtype,
            workspace,
            chosen,
            transpose,
        )
        if norm_gain is not None or norm_eps is not None:
            product.normalize(norm_gain, norm_eps)
        if activation is not None or alpha is not None or limit is not None:
            product.activate(activation, alpha, limit)
        if x_precision is not None:
            product.x_precision = x_precision_code(x_precision)
        product.run(self._device, self._attached)
        return product.result

    def gather_rows(
        self,
        ids: Array,
        out: Array | None = None,
        stream: Stream | None = None,
        *,
        out_dtype: DTypeLike | None = None,
    ) -> Array:
        """W[ids], with the values of `dequantize`, so that a tied head is also the token table.

        The ids are int32 or int64, of any shape. The result is [*ids.shape, K]: `out`, or a new
        array of their kind, float32 by default. A bad id is reported as in `EmbeddingTable.bag`.
        """
        chosen = choose_stream(stream, ids, out)
        k = self.shape[1]
        return gather_rows(self._device, self._attached, k, ids, out, out_dtype, chosen)

    def plan(
        self,
        m: int,
        dtype: DTypeLike = "float16",
        *,
        out_dtype: DTypeLike | None = None,
        transpose: bool = False,
        norm: bool = False,
        activation: str | None = None,
        x_precision: str | None = None,
    ) -> Plan:
        """What `matmul` would do with m rows of this type, if its arrays are dense and aligned."""
        x_type = float_type(dtype, "dtype")
        y_type = x_type if out_dtype is None else float_type(out_dtype, "out_dtype")
        args = _abi.GemmArgs(x_type, y_type, m=integer(m, "m"))
        args.flags = _abi.GEMM_TRANSPOSED if transpose else 0
        args.norm_eps = USUAL_NORM_EPS if norm else 0
        args.activation, args.alpha, args.limit = activation_fields(activation, None, None)
        args.x_precision = x_precision_code(x_precision)
        return self._plan(library.qk_plan_gemm, args)

    def dequantize(
        self, dtype: DTypeLike | None = None, out: Array | None = None, stream: Stream | None = None
    ) -> Array:
        """W as floats: in `out`, or in a new numpy array that is float32 by default."""
        function, weights = library.qk_dequantize, self._attached
        return dequantize(
            function, self._device, weights, self.shape, dtype, out, stream, any_strides=True
        )

    def unpack(self) -> tuple[str, dict[str, NDArray[Any]], dict[str, Any]]:
        """(layout, tensors, params), the form to store: `pack_weights` takes it back."""
        layout, contents, params = _stored_form(self._format)
        arrays = {
            name: np.empty(shape, NUMPY_TYPES[dtype])
            for name, (dtype, shape) in contents.items()
            if dtype
        }
        views = [view_of(array, name, DEFAULT_STREAM) for name, array in arrays.items()]
        tensors = (_abi.Tensor * len(views))(*(view.as_tensor() for view in views))
        handle = self._attached.handle()
        check(library.qk_unpack_weights(handle.address, tensors, len(views), DEFAULT_STREAM))
        return layout, arrays, params | ({"gated": True} if self.is_gated else {})

    @staticmethod
    def _attach(
        device: Device, block: View, flags: int, stream: int, form: Format | None = None
    ) -> c_void_p:
        context, result = device.context.address, c_void_p()
        rest = block.address, block.nbytes, flags, stream, result
        if form is None:
            check(library.qk_attach_weights(context, *rest))
        else:
            check(library.qk_attach_weights_as(context, to_struct(form), *rest))
        return result

    @staticmethod
    def _format_of(device: Device, handle: Handle) -> Format:
        form = _abi.WeightsFormat()
        check(library.qk_get_weights_format(handle.address, form))
        return from_struct(form)

    @staticmethod
    def _block_of(handle: Handle) -> tuple[int, int]:
        block, size = c_void_p(), c_int64()
        check(library.qk_get_block(handle.address, block, size))
        return block.value or 0, size.value


def _stored_form(form: Format) -> tuple[str, dict[str, tuple[int, Shape]], dict[str, Any]]:
    """The layout, each tensor's type (0 if it is absent) and shape, and the params."""
    params: dict[str, Any]
    if form.layout == _abi.LAYOUT_GGUF:
        shape = form.n, form.row_size
        return (
            "gguf",
            {"weight": (_abi.UINT8, shape)},
            {"ggml_type": name_of(form.ggml_type, GGML_TYPES)},
        )
    if form.layout == _abi.LAYOUT_QUIP:
        scale_type = _abi.FLOAT32 if form.has_transforms else 0
        contents = {
            "codes": (_abi.INT32, (form.n, form.k // 8)),
            "SU": (scale_type, (form.k,)),
            "SV": (scale_type, (form.n,)),
            "fuse_scales": (scale_type, (form.n,)),
        }
        params = {"codebook": name_of(form.codebook, CODEBOOKS)}
        if form.residual_scale:
            params["resid_scale_override"] = form.residual_scale
        return "quip", contents, params
    contents = {
        "codes": (_abi.UINT8, (form.n, form.k)),
        "scales": (form.scale_type, (form.n, form.groups)),
        "zeros": (form.zero_type, (form.n, form.groups)),
        "offsets": (form.offset_type, (form.n, form.groups)),
        "row_factors": (_abi.FLOAT32 if form.has_row_factors else 0, (form.n, 1)),
        "g_idx": (0 if form.group_size else _abi.INT32, (form.k,)),
    }
    params = {"bits": form.bits} | ({"group_size": form.group_size} if form.group_size else {})
    if form.code_type:
        params["code_type"] = name_of(form.code_type, CODE_TYPES)
    return "plain", contents, params
