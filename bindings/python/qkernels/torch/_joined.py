"""Linear layers that have one input, and share one block."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn

from .._errors import Error, Status
from .._format import Format
from .._parts import Part
from .._weights import Weights
from ._blocks import adopt, pack, require_uncaptured, unpack_ungated, weights_on
from ._devices import context
from ._linear import Linear
from ._operators import ops


class JoinedLinear(Linear):
    """Some rows of a block, with the state that they would have alone.

    It becomes a Linear again whenever it gets a block of its own: on another device, in a copy, or
    for a state in another scheme.
    """

    _rows: slice
    _block_rows: int

    @property
    def block(self) -> Tensor:
        raise Error("this layer shares a block with others; call qkernels.torch.unfuse(model)")

    def forward(self, input: Tensor) -> Tensor:
        """The slow path, as for a hook or an adapter that came after fusing.

        It dequantizes, since the library cannot multiply by only some rows of a block.
        """
        bias = None if self.bias is None else self.bias.to(input.dtype)
        return nn.functional.linear(input, self._dequantized(input.dtype), bias)

    def separate(self) -> None:
        self._take(self._pack(self._state(), self._device, None))

    def _dequantized(self, dtype: torch.dtype) -> Tensor:
        block = self._buffer()  # which is its own, if a tool has moved it
        count, rows = getattr(self, "_block_rows", self.out_features), getattr(self, "_rows", ...)
        floats: Tensor = ops.dequantize(block, count, self.in_features, dtype)
        return floats[rows].clone()

    def _floats(self) -> Tensor:
        return self._dequantized(self.dtype)

    def _weights_in(self, buffer: Tensor) -> Weights:
        layout, tensors, params = unpack_ungated(weights_on(buffer))
        own = Part(tensors, range(self._block_rows)[self._rows])
        return context(buffer.device).pack_weights(layout, own, **params)

    def _pack(
        self, state: Mapping[str, Tensor], device: torch.device, old: Tensor | None
    ) -> Tensor:
        block = super()._pack(state, device, None)
        if old is None:
            return block
        if (joint := self._put_into(weights_on(old), weights_on(block))) is not None:
            return adopt(joint, old)
        require_uncaptured(old)
        return block

    def _put_into(self, joint: Weights, own: Weights) -> Weights | None:
        if _kind(own.format) != _kind(joint.format):
            return None
        layout, tensors, params = joint.unpack()
        before, after = range(self._rows.start), range(self._rows.stop, self._block_rows)
        parts = [Part(tensors, before), Part(own.unpack()[1]), Part(tensors, after)]
        with suppress(Error):  # their columns are in different groups
            parts = [part for part in parts if part.rows != range(0)]
            return context(joint.device).pack_weights(layout, parts, **params)
        return None

    def _take(self, buffer: Tensor) -> None:
        if buffer is not self._bytes:
            self._leave()
        Linear._take(self, buffer)

    def _set_loose(self, state: Mapping[str, Tensor]) -> None:
        self._leave()
        Linear._set_loose(self, state)

    def _leave(self) -> None:
        del self._rows, self._block_rows
        self.__class__ = Linear  # type: ignore[assignment]

    def __reduce_ex__(self, protocol: object) -> Any:
        state = self.__getstate__()
        del state["_rows"], state["_block_rows"]
        return object.__new__, (Linear,), state


def shared_block(layers: Sequence[Any]) -> Tensor | None:
    """The block that holds just these layers, in this order."""
    block, row = None, 0
    for layer in layers:
        if type(layer) is not JoinedLinear or layer._rows.start != row:
            return None
        own, row = layer._buffers["_bytes"], layer._rows.stop
        if block is not None and own is not block:
            return None
        block = own
    return block if row == layers[-1]._block_rows else None


def join(layers: Sequence[Any], gated: bool) -> None:
    """Gives them one block, or raises an Error that says why not."""
    weights = [
        layer._weights_in(layer._settle() if layer._bytes is None else layer._bytes)
        for layer in layers
    ]
    if any(one.format.has_transforms for one in weights):
        raise Error("each is a whole QuIP# layer, with transforms of its own", Status.UNSUPPORTED)
    if len({one.device for one in weights}) > 1:
        raise Error("they are on different devices", Status.UNSUPPORTED)
    if len({_kind(one.format) for one in weights}) > 1:
        raise Error("their formats differ", Status.UNSUPPORTED)
    layouts, parts, params = zip(*map(unpack_ungated, weights), strict=True)
    if len({part["g_idx"].tobytes() for part in parts if "g_idx" in part}) > 1:
        raise Error("their activation orders differ", Status.UNSUPPORTED)
    block = pack(layers[0]._device, layouts[0], parts, params[0] | {"gated": gated})
    row, rows = 0, sum(layer.out_features for layer in layers)
    for layer in layers:
        layer.__class__, layer._bytes = JoinedLinear, block
        layer._rows, layer._block_rows = slice(row, row + layer.out_features), rows
        row += layer.out_features


def _kind(form: Format) -> Format:
    """Rows of one kind unpack from a shared block just as from their own."""
    return form._replace(n=0, arrangement=0, flags=0)
