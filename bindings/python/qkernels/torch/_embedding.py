"""A token table whose rows are those of packed weights."""

from typing import Self

import torch
from torch import Tensor, nn

from .._weights import Weights
from ._devices import DeviceLike
from ._matrix import QuantizedMatrix
from ._operators import ops


class Embedding(QuantizedMatrix, nn.Embedding):  # type: ignore[override]
    """A torch.nn.Embedding that decodes only the rows that are asked for. It has no gradient.

    The constructor makes a table without rows, for `load_state_dict` to fill.
    """

    _float_class = nn.Embedding

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        *,
        device: DeviceLike | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(device, dtype)
        self.num_embeddings = num_embeddings
        self.embedding_dim = embedding_dim
        self.padding_idx = self.max_norm = None
        self.norm_type, self.scale_grad_by_freq, self.sparse = 2.0, False, False

    @classmethod
    def from_weights(cls, weights: Weights, dtype: torch.dtype | None = None) -> Self:
        """A table with a copy of these weights, on their device."""
        table = cls(*weights.shape, device=weights.device, dtype=dtype)
        table._take(table._adopt(weights))
        return table

    def _start_empty(self, n: int, k: int, like: Tensor) -> None:
        Embedding.__init__(self, n, k, device=like.device, dtype=like.dtype)

    @property
    def _shape(self) -> tuple[int, int]:
        return self.num_embeddings, self.embedding_dim

    def forward(self, input: Tensor) -> Tensor:
        rows: Tensor = ops.gather_rows(input, self._buffer(), self.embedding_dim, self.dtype)
        return rows

    def extra_repr(self) -> str:
        return f"{nn.Embedding.extra_repr(self)}, {self._weights_repr()}"
