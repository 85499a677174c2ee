"""Packed experts, and what can be done with them."""

from ctypes import c_void_p
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _abi
from .._arrays.dtypes import DTypeLike, float_type
from .._arrays.streams import DEFAULT_STREAM, Stream, choose_stream
from .._arrays.view import Array, View
from .._device import Device
from .._errors import integer
from .._layouts import choice
from .._library import Handle, check, library
from .._matmul import x_precision_code
from .._packed import Packed, Plan
from .._weights import Weights
from .call import Call
from .format import ExpertsFormat, declaration, format_of
from .sources import BIASES, MATRICES, ExpertSources

_PROJECTIONS = {"up": _abi.PROJECTION_UP, "down": _abi.PROJECTION_DOWN}


class Experts(Packed[ExpertsFormat]):
    """The experts of one layer, packed for one device. A Context makes them."""

    _destroy = library.qk_destroy_experts

    def __len__(self) -> int:
        return self._format.experts

    @property
    def hidden_size(self) -> int:
        """The columns of x and of the result."""
        return self._format.down.n

    @property
    def width(self) -> int:
        """The columns of the activation, between up and down."""
        return self._format.down.k

    def __repr__(self) -> str:
        shape = f"{len(self)} of width {self.width} on {self.hidden_size}"
        return f"<qkernels.Experts: {shape}, {self._format.activation}, on {self.device}>"

    def __call__(
        self,
        x: Array,
        ids: Array,
        weights: Array | None = None,
        out: Array | None = None,
        expert_map: Array | None = None,
        addend: Array | None = None,
        *,
        summed: bool = True,
        out_dtype: DTypeLike | None = None,
        workspace: Array | None = None,
        x_precision: str | None = None,
        stream: Stream | None = None,
    ) -> Array:
        """addend + the sum over j of weights[..., j] * expert[ids[..., j]](x).

        x is [..., H]; the int32 or int64 ids and the router's weights are [..., top k]. Unless
        `summed`, the result is [..., top k, H]. An int32 `expert_map` gives each id its place among
        these experts, or -1. An id of -1 is skipped; any other bad one is also reported, as in
        `EmbeddingTable.bag`. The rest is as in `Weights.matmul`.
        """
        chosen = choose_stream(stream, x, out, ids, weights, addend, expert_map, workspace)
        call = Call(self.hidden_size, x, ids, weights, summed, chosen)
        if addend is not None:
            call.add(addend)
        if expert_map is not None:
            call.map_ids(expert_map)
        if workspace is not None:
            call.work_in(self._device, workspace)
        call.x_precision = x_precision_code(x_precision)
        return call.run(self._device, self._attached, out, out_dtype)

    def plan(
        self,
        tokens: int,
        top_k: int,
        dtype: DTypeLike = "float16",
        *,
        map_length: int = 0,
        x_precision: str | None = None,
    ) -> Plan:
        """What a call would do, if its arrays are dense and aligned."""
        args = _abi.MoeArgs(
            x_type=float_type(dtype, "dtype"),
            id_type=_abi.INT32,
            top_k=integer(top_k, "top_k", bits=32),
            tokens=integer(tokens, "tokens"),
            map_length=integer(map_length, "map_length"),
            x_precision=x_precision_code(x_precision),
        )
        return self._plan(library.qk_plan_moe, args)

    def pack(self, index: int, layout: str, *, stream: Stream | None = None, **expert: Any) -> None:
        """Packs one expert into its place, or changes nothing.

        The keywords are those of `Context.pack_experts`, with one matrix or bias for each list.
        """
        given = {
            name: [value] if name in MATRICES + BIASES and value is not None else value
            for name, value in expert.items()
        }
        block = self._block and self._block.array
        sources = ExpertSources(self._device, layout, given, stream, block)
        handle, place = self._attached.handle(), integer(index, "index", bits=32)
        check(library.qk_pack_expert(handle.address, place, sources.structs, sources.stream))

    def weights(self, index: int, projection: str) -> Weights:
        """One expert's "up" matrix, with any gate, or its "down" one, where it lies."""
        return _weights(self._device, self._attached.handle(), index, projection, self._block)

    def biases(self) -> dict[str, NDArray[np.float32]]:
        """Copies of any "gate_bias", "up_bias" and "down_bias", each [experts, N]."""
        form, handle = self._format, self._attached.handle()
        if not form.has_biases:
            return {}
        self._require_packed()
        info = _info(handle)
        up, down = (np.empty((len(self), side.n), np.float32) for side in (form.up, form.down))
        for array, biases in ((up, info.up_biases), (down, info.down_biases)):
            self._device.copy(array.ctypes.data, biases, array.nbytes, DEFAULT_STREAM)
        self._device.wait(DEFAULT_STREAM)
        gate = {"gate_bias": up[:, : self.width]} if form.up.n > self.width else {}
        return {**gate, "up_bias": up[:, -self.width :], "down_bias": down}

    def copy_block(self, out: Array | None = None, stream: Stream | None = None) -> Array:
        self._require_packed()  # a copy would not know of its gaps
        return super().copy_block(out, stream)

    def unpack(self) -> tuple[str, dict[str, Any]]:
        """(layout, keywords), the form to store: `pack_experts` takes it back."""
        form = self._format
        ups, downs = (
            [self.weights(index, name).unpack() for index in range(len(self))]
            for name in _PROJECTIONS
        )
        (layout, _, params), (down_layout, _, down_params) = ups[0], downs[0]
        up_name = "gate_up" if params.pop("gated", False) else "up"
        return layout, {
            up_name: [tensors for _, tensors, _ in ups],
            "down": [tensors for _, tensors, _ in downs],
            **self.biases(),
            **{name: getattr(form, name) for name in ("activation", "alpha", "limit", "weight_on")},
            **params,
            "down_params": dict.fromkeys(params) | down_params | {"layout": down_layout},
        }

    def _require_packed(self) -> None:
        """The library refuses an expert that is missing, or whose block has another format now."""
        for index in range(len(self)):
            self.weights(index, "up")

    @staticmethod
    def _attach(
        device: Device, block: View, flags: int, stream: int, form: ExpertsFormat | None = None
    ) -> c_void_p:
        args, result = _abi.ExpertsArgs() if form is None else declaration(form), c_void_p()
        args.block, args.block_size, args.block_flags = block.address, block.nbytes, flags
        check(library.qk_attach_experts(device.context.address, args, stream, result))
        return result

    @staticmethod
    def _format_of(device: Device, handle: Handle) -> ExpertsFormat:
        up, down = (_weights(device, handle, 0, name).format for name in _PROJECTIONS)
        return format_of(_info(handle), up, down)

    @staticmethod
    def _block_of(handle: Handle) -> tuple[int, int]:
        info = _info(handle)
        return info.block, info.block_size


def _info(experts: Handle) -> _abi.ExpertsInfo:
    info = _abi.ExpertsInfo()
    check(library.qk_get_experts_info(experts.address, info))
    return info


def _weights(
    device: Device, experts: Handle, index: int, projection: str, block: View | None = None
) -> Weights:
    which, result = choice(projection, "projection", _PROJECTIONS), c_void_p()
    place = integer(index, "index", bits=32)
    check(library.qk_get_expert_weights(experts.address, place, which, result))
    return Weights(device, result, block)
