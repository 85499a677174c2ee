"""Linear layers, in floats and through qkernels."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import ml_dtypes
import numpy as np

import qkernels
from checkpoint import Array

_FLOAT16_MAX = float(np.finfo(np.float16).max)


class Linear(Protocol):
    def __call__(self, x: Array, addend: Array | None = None) -> Array:
        """x @ W.T + bias + addend, all float32."""


# Makes a layer from its name, the matrices [N, K] that stack to form W, and the bias.
MakeLinear = Callable[[str, Sequence[Array], Array | None], Linear]


class FloatLinear:
    def __init__(self, name: str, matrices: Sequence[Array], bias: Array | None) -> None:
        self._matrices = matrices
        self._bias = bias

    def __call__(self, x: Array, addend: Array | None = None) -> Array:
        # Widening at each call is slow, but the float model runs once and needs no second copy.
        y = x @ np.concatenate(self._matrices, dtype=np.float32).T
        for term in (self._bias, addend):
            if term is not None:
                y += term
        return y


@dataclass(frozen=True)
class QuantizedLinear:
    weights: qkernels.Weights
    bias: Array | None

    def __call__(self, x: Array, addend: Array | None = None) -> Array:
        # float16 is the more precise, but a few activations of real models can pass its range.
        dtype = np.float16 if np.abs(x).max() <= _FLOAT16_MAX else ml_dtypes.bfloat16
        y: Array = self.weights.matmul(
            x.astype(dtype), self.bias, addend=addend, out_dtype="float32"
        )
        return y


@dataclass(frozen=True)
class Scheme:
    bits: int = 4
    group_size: int = 32
    symmetric: bool = False

    def __str__(self) -> str:
        groups = "per channel" if self.group_size == -1 else f"in groups of {self.group_size}"
        return f"{self.bits} bits {groups}, {'symmetric' if self.symmetric else 'with zero points'}"


class Quantizer:
    """A MakeLinear that also adds up the sizes of its layers."""

    def __init__(self, context: qkernels.Context, scheme: Scheme) -> None:
        self._context = context
        self._scheme = scheme
        self.float_bytes = 0
        self.packed_bytes = 0

    def __call__(self, name: str, matrices: Sequence[Array], bias: Array | None) -> QuantizedLinear:
        bits, group_size = self._scheme.bits, self._scheme.group_size
        parts = [
            self._context.quantize(
                matrix, bits, group_size, self._scheme.symmetric, scale_dtype="float16"
            )
            for matrix in matrices
        ]
        weights = parts[0] if len(parts) == 1 else self._fuse(parts)
        self.float_bytes += sum(matrix.nbytes for matrix in matrices)
        self.packed_bytes += weights.nbytes
        return QuantizedLinear(weights, bias)

    def _fuse(self, parts: Sequence[qkernels.Weights]) -> qkernels.Weights:
        """Layers with one input become one product, as an engine packs them from a checkpoint."""
        layouts, tensors, params = zip(*(part.unpack() for part in parts), strict=True)
        return self._context.pack_weights(layouts[0], tensors, **params[0])
