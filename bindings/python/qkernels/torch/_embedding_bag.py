"""Pooled lookups in a quantized table."""

from collections.abc import Collection, Mapping
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.autograd.forward_ad import unpack_dual

from .._embedding import row_format
from .._errors import Error, Status
from ._attachments import float_weight, inherit
from ._blocks import require_uncaptured
from ._devices import DeviceLike, context
from ._module import QuantizedModule
from ._operators import ops

_LACKED_OPTIONS = ("padding_idx", "max_norm")


class EmbeddingBag(QuantizedModule):
    """Stands in for torch.nn.EmbeddingBag, with rows in PyTorch's fused layout. It has no gradient.

    The constructor makes a table without rows, for `load_state_dict` to fill.
    """

    _ENTRIES = ("rows", "bits")
    padding_idx = max_norm = None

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
        """Rounds each row to 2, 4, 8 or 16 bits, as `Context.quantize_embedding` does."""
        weight = float_weight(module)
        bag = cls(
            weight.shape[0],
            weight.shape[1],
            mode=module.mode,
            include_last_offset=module.include_last_offset,
            device=weight.device,
            dtype=weight.dtype,
        )
        for option in _LACKED_OPTIONS:
            setattr(bag, option, getattr(module, option))
        with torch.inference_mode(False):  # or no state could be loaded outside that mode
            rows = weight.new_empty(bag._shape_of_rows(bits), dtype=torch.uint8)
        if weight.is_meta:
            bag._set_loose({"rows": rows, "bits": torch.tensor(bits, device="meta")})
        else:
            context(weight.device).quantize_embedding(weight, bits, out=rows)
            bag._bytes, bag._bits = rows, bits
        return inherit(bag, module)

    def forward(
        self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None
    ) -> Tensor:
        if per_sample_weights is not None and self.mode != "sum":
            raise Error(f"mode is {self.mode!r}, but must be 'sum' with per_sample_weights")
        if per_sample_weights is not None and unpack_dual(per_sample_weights).tangent is not None:  # type: ignore[no-untyped-call]
            raise Error("per_sample_weights has a tangent, but this table has no derivative")
        if offsets is not None and min(input.element_size(), offsets.element_size()) < 4:
            common = torch.promote_types(input.dtype, offsets.dtype)  # as PyTorch does
            input, offsets = input.to(common), offsets.to(common)
        y: Tensor = ops.embedding_bag(
            self._buffer(),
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

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _LACKED_OPTIONS and value is not None:
            raise Error(f"{name} is {value}, but must be None", Status.UNSUPPORTED)
        super().__setattr__(name, value)

    def extra_repr(self) -> str:
        return f"{self.num_embeddings}, {self.embedding_dim}, mode={self.mode!r}, bits={self._bits}"

    def _shape_of_rows(self, bits: int) -> tuple[int, int]:
        return self.num_embeddings, row_format("fused", bits, self.embedding_dim).row_bytes

    def _as_float(self) -> nn.Module:
        rows = self._buffer()
        table = context(rows.device).embedding_table(rows, self._bits, dim=self.embedding_dim)
        floats = table.dequantize(out=rows.new_empty(table.shape, dtype=self.dtype))
        return nn.EmbeddingBag.from_pretrained(
            floats, mode=self.mode, include_last_offset=self.include_last_offset
        )

    def _unpack(self, buffer: Tensor, like: Collection[str]) -> dict[str, Tensor]:
        return {"rows": buffer, "bits": torch.tensor(self._bits, device="cpu")}

    def _missing_from(self, state: Mapping[str, Tensor]) -> list[str]:
        return [name for name in self._ENTRIES if name not in state]

    def _pack(
        self, state: Mapping[str, Tensor], device: torch.device, old: Tensor | None
    ) -> Tensor:
        rows, bits = state["rows"].detach(), int(state["bits"])
        shape = self._shape_of_rows(bits)
        if (rows.dtype, rows.shape) != (torch.uint8, shape):
            raise Error(
                f"rows is {rows.dtype} {tuple(rows.shape)}, "
                f"but must be torch.uint8 {shape} at {bits} bits"
            )
        if old is not None and (old.shape, self._bits) != (shape, bits):
            require_uncaptured(old)
            old = None  # even of the same shape: an earlier state_dict() has it with the old bits
        self._bits = bits
        if old is not None and old.device == device:
            return old.copy_(rows)  # in place, so that graphs stay valid
        with torch.inference_mode(False):  # or the next state could not be copied in place
            return rows.to(device, copy=True, memory_format=torch.contiguous_format)
