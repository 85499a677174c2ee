"""Pooled lookups in a quantized table."""

from collections.abc import Mapping
from typing import Self

import torch
from torch import Tensor, nn

from .._embedding import _format_of
from .._errors import Error, Status
from . import _operators
from ._devices import DeviceLike, context
from ._module import QuantizedModule


class EmbeddingBag(QuantizedModule):
    """Stands in for torch.nn.EmbeddingBag, with rows in PyTorch's fused layout. It has no gradient.

    The constructor makes a table without rows, for `load_state_dict` to fill.
    """

    _STATE_NAMES = ("rows", "bits")

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        *,
        mode: str = "mean",
        include_last_offset: bool = False,
        device: DeviceLike | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(device, dtype)
        self.num_embeddings = num_embeddings
        self.embedding_dim = embedding_dim
        self.mode = mode
        self.include_last_offset = include_last_offset
        self._bits = 0

    @classmethod
    def from_float(cls, module: nn.EmbeddingBag, bits: int = 4) -> Self:
        """Rounds each row to 2, 4 or 8 bits, as `Context.quantize_embedding` does."""
        for option in ("padding_idx", "max_norm"):
            if (value := getattr(module, option)) is not None:
                raise Error(f"{option} is {value}, but must be None", Status.UNSUPPORTED)
        weight = module.weight.detach()
        bag = cls(
            module.num_embeddings,
            module.embedding_dim,
            mode=module.mode,
            include_last_offset=module.include_last_offset,
            device=weight.device,
            dtype=weight.dtype,
        )
        if not weight.is_meta:
            rows = weight.new_empty(bag._shape_of_rows(bits), dtype=torch.uint8)
            context(weight.device).quantize_embedding(weight, bits, out=rows)
            bag._bytes, bag._bits = rows, bits
        return bag.train(module.training)

    def forward(
        self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None
    ) -> Tensor:
        self._require_values_for(input)
        y: Tensor = _operators.embedding_bag(
            self._bytes,
            input,
            offsets,
            None if per_sample_weights is None else per_sample_weights.float(),
            self._bits,
            self.embedding_dim,
            self.mode,
            self.include_last_offset and offsets is not None,
            self.dtype,
        )
        return y

    def extra_repr(self) -> str:
        return f"{self.num_embeddings}, {self.embedding_dim}, mode={self.mode!r}, bits={self._bits}"

    def _shape_of_rows(self, bits: int) -> tuple[int, int]:
        return self.num_embeddings, _format_of("fused", bits, self.embedding_dim).row_bytes

    def _state(self) -> dict[str, Tensor]:
        return {"rows": self._bytes, "bits": torch.tensor(self._bits, device="cpu")}

    def _missing_from(self, state: Mapping[str, Tensor]) -> list[str]:
        return [name for name in self._STATE_NAMES if name not in state]

    def _restore(self, state: Mapping[str, Tensor], device: torch.device) -> None:
        rows, bits = state["rows"], int(state["bits"])
        shape = self._shape_of_rows(bits)
        if (rows.dtype, rows.shape) != (torch.uint8, shape):
            raise Error(
                f"rows is {rows.dtype} {tuple(rows.shape)}, "
                f"but must be torch.uint8 {shape} at {bits} bits"
            )
        if (self._bytes.device, self._bytes.shape) == (device, shape):
            self._bytes.copy_(rows)  # in place, so that graphs stay valid
        else:
            self._bytes = rows.to(device, copy=True, memory_format=torch.contiguous_format)
        self._bits = bits
