"""A linear layer with quantized weights."""

from collections.abc import Mapping
from typing import Any, Self

import torch
from torch import Tensor, nn

from .._checkpoint import state as saved
from .._errors import Error
from .._weights import Weights
from . import _operators
from ._blocks import adopt
from ._devices import DeviceLike, context, from_numpy
from ._module import QuantizedModule


class Linear(QuantizedModule):
    """Stands in for torch.nn.Linear. Gradients reach the input and the bias, not the weights.

    The constructor makes a layer without weights, for `load_state_dict` to fill.
    """

    _STATE_NAMES = saved.NAMES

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
        self._weights: Weights | None = None
        self.bias: nn.Parameter | None
        zeros = torch.zeros(out_features, device=device, dtype=dtype)
        self.register_parameter("bias", nn.Parameter(zeros) if bias else None)

    @classmethod
    def from_weights(
        cls, weights: Weights, bias: Tensor | None = None, dtype: torch.dtype | None = None
    ) -> Self:
        """A layer with a copy of these weights, on their device."""
        n, k = weights.shape
        if bias is not None and bias.shape != (n,):
            raise Error(f"bias has shape {tuple(bias.shape)}, but must have shape {(n,)}")
        layer = cls(k, n, False, weights.device, dtype or getattr(bias, "dtype", None))
        layer._take(weights)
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
    ) -> Self:
        """Rounds a torch.nn.Linear, or a Conv1D of transformers, as `Context.quantize` does."""
        weight = matrix_of(module)
        if weight is None:
            raise Error(f"module is a {type(module).__name__}, but must be a Linear or a Conv1D")
        layer = cls(weight.shape[1], weight.shape[0], False, weight.device, weight.dtype)
        if not weight.is_meta:
            ctx = context(weight.device)
            layer._take(ctx.quantize(weight, bits, group_size, symmetric, codebook=codebook))
        layer.register_parameter("bias", module._parameters.get("bias"))
        return layer.train(module.training)

    @property
    def weight(self) -> Tensor:
        """The weights as new floats, for code that reads them. Changing these changes nothing."""
        self._require_values_for(self._bytes)
        shape = self.out_features, self.in_features
        floats: Tensor = _operators.dequantize(self._bytes, *shape, self.dtype)
        return floats

    def forward(self, x: Tensor) -> Tensor:
        # Eager decoding waits for Python, so this avoids Module.__getattr__ and, if it may, the
        # dispatcher, each of which takes as long as a small product.
        block, bias = self._buffers["_bytes"], self._parameters["bias"]
        if self._weights is None or block is None or x.device != block.device:
            self._require_values_for(x)
        kind = "cuda" if x.is_cuda else "cpu"
        if torch.is_autocast_enabled(kind):
            x = x.to(torch.get_autocast_dtype(kind))
        y: Tensor
        if self._weights is None or _is_recorded(x, bias):
            y = _operators.matmul(x, block, bias, self.out_features, False)
        else:
            y = self._weights.matmul(x, bias, x.new_empty((*x.shape[:-1], self.out_features)))
        return y

    def extra_repr(self) -> str:
        shape = f"in_features={self.in_features}, out_features={self.out_features}"
        return f"{shape}, bias={self.bias is not None}, weights={self._weights}"

    def __getstate__(self) -> dict[str, Any]:
        """Pickles and copies hold the saved form too. An empty block tells the device."""
        buffers = self._buffers | {"_bytes": self._bytes.new_empty(0)}
        state = self._state() if self._weights else None
        return self.__dict__ | {"_buffers": buffers, "_weights": state}

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        super().__setstate__(attributes | {"_weights": None})  # type: ignore[no-untyped-call]
        if attributes["_weights"]:
            self._restore(attributes["_weights"], self._bytes.device)

    def _take(self, weights: Weights) -> None:
        if weights.shape != (shape := (self.out_features, self.in_features)):
            raise Error(f"the weights have shape {weights.shape}, but the layer's is {shape}")
        self._bytes, self._weights = adopt(weights, self._bytes)

    def _state(self) -> dict[str, Tensor]:
        assert self._weights
        return {name: from_numpy(array) for name, array in saved.state_of(self._weights).items()}

    def _missing_from(self, state: Mapping[str, Tensor]) -> list[str]:
        return saved.missing_from(state)

    def _restore(self, state: Mapping[str, Tensor], device: torch.device) -> None:
        layout, tensors, params = saved.unpacked(state)
        reachable = {
            name: tensor if tensor.device == device else tensor.cpu()
            for name, tensor in tensors.items()
        }
        self._take(context(device).pack_weights(layout, reachable, **params))

    def _clear(self, device: torch.device) -> None:
        super()._clear(device)
        self._weights = None


def matrix_of(module: nn.Module) -> Tensor | None:
    """The float weights [N, K] of a layer that a Linear can stand in for."""
    weight = module._parameters.get("weight")
    if weight is not None and isinstance(module, nn.Linear):
        return weight.detach()
    if weight is not None and type(module).__name__ == "Conv1D" and weight.ndim == 2:
        return weight.detach().T
    return None


def _is_recorded(x: Tensor, bias: Tensor | None) -> bool:
    """Whether autograd, a compiler or a tracer must see the product."""
    if torch.compiler.is_compiling() or type(x) is not Tensor or torch._C._is_tracing():
        return True
    wants_gradient = x.requires_grad or (bias is not None and bias.requires_grad)
    return wants_gradient and torch.is_grad_enabled()
