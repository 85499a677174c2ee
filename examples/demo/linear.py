"""Linear layers, in floats and through qkernels."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Protocol

import ml_dtypes
import numpy as np

import qkernels
from checkpoint import Array, Matrix

HEAD = "head"

_FLOAT16_MAX = float(np.finfo(np.float16).max)


class Linear(Protocol):
    def __call__(self, x: Array, addend: Array | None = None) -> Array:
        """x @ W.T + bias + addend, all float32."""


# Makes a layer from its name, the matrices [N, K] that stack to form W, and the bias.
MakeLinear = Callable[[str, Sequence[Matrix], Array | None], Linear]


def _floats(matrices: Sequence[Matrix]) -> list[Array]:
    arrays = [matrix for matrix in matrices if isinstance(matrix, np.ndarray)]
    assert len(arrays) == len(matrices)
    return arrays


def _plus(y: Array, *terms: Array | None) -> Array:
    for term in terms:
        if term is not None:
            y += term
    return y


class FloatLinear:
    def __init__(self, name: str, matrices: Sequence[Matrix], bias: Array | None) -> None:
        self._matrices = _floats(matrices)
        self._bias = bias

    def __call__(self, x: Array, addend: Array | None = None) -> Array:
        # Widening at each call is slow, but the float model runs once and needs no second copy.
        outputs = [x @ matrix.astype(np.float32, copy=False).T for matrix in self._matrices]
        return _plus(np.concatenate(outputs, axis=-1), self._bias, addend)


@dataclass(frozen=True)
class SideBySide:
    """Layers with one input that cannot be one product."""

    layers: Sequence[Linear]
    bias: Array | None

    def __call__(self, x: Array, addend: Array | None = None) -> Array:
        outputs = [layer(x) for layer in self.layers]
        return _plus(np.concatenate(outputs, axis=-1), self.bias, addend)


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
    """The defaults are those of `qkernels quantize`.

    The head has integer codes with a format too, and with a codebook: few vocabularies fit its
    transform.
    """

    bits: int = 4
    head_bits: int = 8
    group_size: int = 32
    symmetric: bool | None = None  # None: only at 8 bits
    codebook: str | None = None
    format: str | None = None

    def is_symmetric(self, bits: int) -> bool:
        return bits == 8 if self.symmetric is None else self.symmetric

    def __str__(self) -> str:
        groups = "per channel" if self.group_size == -1 else f"in groups of {self.group_size}"
        zeros = {True: "symmetric", False: "with zero points"}
        body, head = (
            f"{bits} bits {groups}, {zeros[self.is_symmetric(bits)]}"
            for bits in (self.bits, self.head_bits)
        )
        return f"{self.codebook or (self.format or '').upper() or body}; the head at {head}"


class Quantizer:
    """A MakeLinear for float matrices, which also adds up the sizes of its layers."""

    def __init__(self, context: qkernels.Context, scheme: Scheme) -> None:
        self._context = context
        self._scheme = scheme
        self.float_bytes = 0
        self.packed_bytes = 0

    def __call__(self, name: str, matrices: Sequence[Matrix], bias: Array | None) -> Linear:
        scheme, quantize = self._scheme, self._context.quantize
        floats = _floats(matrices)
        self.float_bytes += sum(matrix.nbytes for matrix in floats)
        if scheme.codebook and name != HEAD:  # each matrix has a transform of its own
            parts = [quantize(matrix, codebook=scheme.codebook) for matrix in floats]
            self.packed_bytes += sum(part.nbytes for part in parts)
            return SideBySide([QuantizedLinear(part, None) for part in parts], bias)
        bits = scheme.head_bits if name == HEAD else scheme.bits
        parts = [
            quantize(one, format=scheme.format)
            if scheme.format and name != HEAD
            else quantize(one, bits, scheme.group_size, scheme.is_symmetric(bits))
            for one in floats
        ]
        weights = parts[0] if len(parts) == 1 else self._fuse(parts)
        self.packed_bytes += weights.nbytes
        return QuantizedLinear(weights, bias)

    def _fuse(self, parts: Sequence[qkernels.Weights]) -> qkernels.Weights:
        """Layers with one input become one product."""
        layouts, tensors, params = zip(*(part.unpack() for part in parts), strict=True)
        return self._context.pack_weights(layouts[0], tensors, **params[0])


class Loader:
    """A MakeLinear for a quantized folder. What the folder left in float stays so, in numpy."""

    def __init__(self, context: qkernels.Context) -> None:
        self._context = context
        self.float_bytes = 0
        self.packed_bytes = 0

    def __call__(self, name: str, matrices: Sequence[Matrix], bias: Array | None) -> Linear:
        stored = [matrix for matrix in matrices if isinstance(matrix, qkernels.StoredLayer)]
        if len(stored) == len(matrices) and all(one.params == stored[0].params for one in stored):
            # The library refuses parts whose columns are grouped differently, and QuIP# layers.
            with suppress(qkernels.Error):
                parts, first = [layer.read() for layer in stored], stored[0]
                weights = self._context.pack_weights(first.layout, parts, **first.params)
                return self._counted(weights, bias)
        return SideBySide([self._alone(name, matrix) for matrix in matrices], bias)

    def _alone(self, name: str, matrix: Matrix) -> Linear:
        if isinstance(matrix, qkernels.StoredLayer):
            return self._counted(matrix.pack(self._context), None)
        self.float_bytes += matrix.nbytes
        return FloatLinear(name, [matrix.astype(np.float32)], None)

    def _counted(self, weights: qkernels.Weights, bias: Array | None) -> Linear:
        self.packed_bytes += weights.nbytes
        return QuantizedLinear(weights, bias)
