"""What `qkernels quantize --format` makes of the layers of a model's body."""

import math
from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from .._checkpoint import bitsandbytes, compressed_tensors
from .._checkpoint.linears import Linear
from .._checkpoint.writing import Tensors
from .._context import Context


class FloatFormat:
    def __init__(self, context: Context, name: str, layers: Mapping[str, Linear]) -> None:
        self._context, self._name, self._layers = context, name, layers
        self._siblings: dict[tuple[str, int], list[Linear]] = defaultdict(list)
        for layer_name, layer in layers.items():
            if not layer.is_head:
                self._siblings[self._family(layer_name)].append(layer)
        self._largest: dict[tuple[str, int], float | None] = {}

    def tensors_of(self, layer: str) -> Tensors:
        matrix = self._layers[layer].matrix.read()
        weights = self._context.quantize(
            matrix,
            format=self._name,
            # transformers would round float32 scales to the model's type.
            scale_dtype=matrix.dtype if self._name == "fp8" else None,
            largest_weight=self._largest_beside(layer) if self._name == "nvfp4" else None,
        )
        if self._name == "nf4":
            return bitsandbytes.tensors_of(weights, self._context, matrix.dtype.name)
        return compressed_tensors.float_tensors_of(weights)

    def _family(self, layer: str) -> tuple[str, int]:
        return layer.rpartition(".")[0], self._layers[layer].matrix.shape[1]

    def _largest_beside(self, layer: str) -> float | None:
        """Engines fuse layers that have one input, and then take one global scale for them all."""
        family = self._family(layer)
        if family not in self._largest:
            matrices = (one.matrix.read().astype(np.float32) for one in self._siblings[family])
            largest = float(np.max([np.abs(matrix).max() for matrix in matrices]))
            # Quantizing names the weight that is not finite.
            self._largest[family] = largest if math.isfinite(largest) else None
        return self._largest[family]
