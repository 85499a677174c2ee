"""The library's activations in PyTorch: to recognize a model's, and for gradients."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

_aten = torch.ops.aten

# Each function, and the product of a gradient and its derivative.
_Curve = tuple[Callable[[Tensor], Tensor], Callable[[Tensor, Tensor], Tensor]]
_CURVES: dict[str, _Curve] = {
    "silu": (functional.silu, _aten.silu_backward),
    "gelu": (functional.gelu, _aten.gelu_backward),
    "gelu_tanh": (
        lambda v: functional.gelu(v, approximate="tanh"),
        lambda gradient, v: _aten.gelu_backward(gradient, v, approximate="tanh"),
    ),
    "relu2": (lambda v: v.relu().square(), lambda gradient, v: 2 * gradient * v.relu()),
}
NAMES = (*_CURVES, "swiglu_oai")


@dataclass(frozen=True)
class Activation:
    """The keywords of `pack_experts`. The sums of gated experts have the gate's first."""

    activation: str
    alpha: float | None = None
    limit: float | None = None

    def apply(self, sums: Tensor, gated: bool) -> Tensor:
        if not gated:
            return self._curve[0](sums)
        gate, up = self._clamped(sums)
        return self._curve[0](gate) * up

    def backward(self, gradient: Tensor, sums: Tensor, gated: bool) -> Tensor:
        function, derivative = self._curve
        if not gated:
            return derivative(gradient, sums)
        (gate, up), (v, u) = self._clamped(sums), sums.chunk(2, -1)
        of_gate = derivative(gradient * up, gate) * (v <= self._limit)
        return torch.cat([of_gate, gradient * function(gate) * (u.abs() <= self._limit)], -1)

    @property
    def _is_oai(self) -> bool:
        return self.activation == "swiglu_oai"

    @property
    def _limit(self) -> float:
        return self.limit or (7 if self._is_oai else torch.inf)

    @property
    def _curve(self) -> _Curve:
        if not self._is_oai:
            return _CURVES[self.activation]
        alpha = self.alpha or 1.702
        return (
            lambda v: v * torch.sigmoid(alpha * v),
            lambda gradient, v: _aten.silu_backward(gradient, alpha * v),
        )

    def _clamped(self, sums: Tensor) -> tuple[Tensor, Tensor]:
        v, u = sums.chunk(2, -1)
        return v.clamp(max=self._limit), u.clamp(-self._limit, self._limit) + int(self._is_oai)
