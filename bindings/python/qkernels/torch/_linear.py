"""A linear layer with quantized weights."""

from typing import Self

import torch
from torch import Tensor, nn

from .._checkpoint.compressed_tensors import Scheme
from .._context import code_fields
from .._errors import Error
from .._weights import Weights
from ._attachments import float_weight, is_conv1d
from ._devices import DeviceLike, context
from ._matmul import compute, is_watched
from ._matrix import QuantizedMatrix
from ._operators import ops


class Linear(QuantizedMatrix, nn.Linear):  # type: ignore[override]
    """A torch.nn.Linear whose gradients reach the input and the bias, not the weights.

    The constructor makes a layer without weights, for `load_state_dict` to fill.
    `x_precision` may be set to "fp8" or "int8", as in `Weights.matmul`.
    """

    x_precision: str | None = None
    _float_class = nn.Linear

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: DeviceLike | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(device, dtype)
        self.in_features = in_features
        self.out_features = out_features
        zeros = torch.zeros(out_features, device=device, dtype=dtype) if bias else None
        self.register_parameter("bias", None if zeros is None else nn.Parameter(zeros))

    @classmethod
    def from_weights(
        cls, weights: Weights, bias: Tensor | None = None, dtype: torch.dtype | None = None
    ) -> Self:
        """A layer with a copy of these weights, on their device."""
        n, k = weights.shape
        if bias is not None and bias.shape != (n,):
            raise Error(f"bias has shape {tuple(bias.shape)}, but must have shape {(n,)}")
        layer = cls(k, n, False, weights.device, dtype or getattr(bias, "dtype", None))
        layer._take(layer._adopt(weights))
        if bias is not None:
            values = bias.detach().to(weights.device, layer.dtype)
            layer.bias = nn.Parameter(values, bias.requires_grad)
        return layer

    @classmethod
    def from_float(
        cls,
        module: nn.Module,
        bits: int | None = None,
        group_size: int | None = None,
        symmetric: bool = True,
        *,
        codebook: str | None = None,
        format: str | None = None,
    ) -> Self:
        """Rounds a torch.nn.Linear, or a Conv1D of transformers, as `Context.quantize` does.

        The new layer has the module's bias, hooks and attributes.
        """
        if not isinstance(module, nn.Linear) and not is_conv1d(module):
            raise Error(f"module is a {type(module).__name__}, but must be a Linear or a Conv1D")
        weight = float_weight(module)
        n, k = weight.shape
        layer = cls._in_place_of(module, n, k, weight)
        if not weight.is_meta:
            ctx = context(weight.device)
            weights = ctx.quantize(
                weight, bits, group_size, symmetric, codebook=codebook, format=format
            )
            layer._take(layer._adopt(weights))
        elif codebook is None and format is None:
            fields = code_fields(bits, group_size, None)
            layer._expect(Scheme(fields["bits"], fields["group_size"] or -1, symmetric))
        return layer

    def _start_empty(self, n: int, k: int, like: Tensor) -> None:
        Linear.__init__(self, k, n, False, like.device, like.dtype)

    @property
    def _shape(self) -> tuple[int, int]:
        return self.out_features, self.in_features

    def forward(self, input: Tensor) -> Tensor:
        x, block = input, self._buffer()
        bias = self._parameters["bias"] if "bias" in self._parameters else self.bias  # noqa: SIM401
        kind = "cuda" if block.is_cuda else "cpu"
        if torch.is_autocast_enabled(kind):
            x = x.to(torch.get_autocast_dtype(kind))
        # The dispatcher takes as long as a small product.
        run = ops.matmul if is_watched(x, bias) else compute
        y: Tensor = run(x, block, bias, self.out_features, False, self.x_precision)
        return y

    def extra_repr(self) -> str:
        rounding = f", x_precision={self.x_precision}" if self.x_precision else ""
        return f"{nn.Linear.extra_repr(self)}, {self._weights_repr()}{rounding}"
