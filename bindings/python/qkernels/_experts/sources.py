"""The tensors of experts, as the library's structs."""

from collections.abc import Iterator, Mapping, Sequence, Sized
from ctypes import pointer
from dataclasses import dataclass
from typing import Any

from .. import _abi
from .._arrays.streams import Stream, choose_stream
from .._arrays.view import Array
from .._device import Device
from .._errors import Error
from .._layouts import Request, make_request
from .._parts import Part, Sources, Tensors, as_parts

Matrix = Tensors | Part | Sequence[Tensors | Part]

MATRICES = ("gate", "up", "gate_up", "down")
BIASES = ("gate_bias", "up_bias", "down_bias")


@dataclass
class _Expert:
    up: Request
    down: Request
    biases: dict[str, Array]

    def arrays(self) -> Iterator[Array]:
        for part in self.up.parts + self.down.parts:
            yield from part.tensors.values()
        yield from self.biases.values()


class ExpertSources:
    """`structs` describes some experts for one blocking call, while this object lives.

    `given` has the keywords of `Context.pack_experts` that are not settings of the layer.
    """

    def __init__(
        self,
        device: Device,
        layout: str,
        given: Mapping[str, Any],
        stream: Stream | None,
        block: Array | None = None,
    ) -> None:
        params = {name: value for name, value in given.items() if value is not None}
        lists = {name: params.pop(name) for name in MATRICES + BIASES if name in params}
        interleaved = bool(params.pop("interleaved", False))
        changes = params.pop("down_params", {})
        down_params = {"layout": layout, **params, **changes}
        down_layout = down_params.pop("layout")
        upper = [name for name in MATRICES[:3] if name in lists]
        if upper not in (["up"], ["gate", "up"], ["gate_up"]) or "down" not in lists:
            raise Error("experts need down, and either gate and up, gate_up, or up alone")
        if interleaved and upper != ["gate_up"]:
            raise Error("interleaved is about the rows of gate_up, which is not given")

        experts = []
        for index in range(_count(lists)):
            parts = [part for name in upper for part in as_parts(lists[name][index])]
            up = make_request(layout, parts, params)
            up.args.flags = 0 if upper == ["up"] else _abi.WEIGHTS_GATED
            down = make_request(down_layout, as_parts(lists["down"][index]), down_params)
            biases = {name: lists[name][index] for name in BIASES if name in lists}
            experts.append(_Expert(up, down, biases))

        self.has_biases = any(name in lists for name in BIASES)
        self.stream = choose_stream(stream, *(a for e in experts for a in e.arrays()), block)
        self._sources = Sources(device, self.stream)
        self.structs = (_abi.Expert * len(experts))(
            *(self._struct(expert, interleaved) for expert in experts)
        )

    def _struct(self, expert: _Expert, interleaved: bool) -> _abi.Expert:
        struct = _abi.Expert(flags=_abi.EXPERT_INTERLEAVED if interleaved else 0)
        struct.up = pointer(expert.up.described_by(self._sources))
        struct.down = pointer(expert.down.described_by(self._sources))
        for name, bias in expert.biases.items():
            setattr(struct, name, pointer(self._sources.tensor(bias, name)))
        return struct


def _count(lists: Mapping[str, Any]) -> int:
    for name, entries in lists.items():
        if isinstance(entries, Mapping) or not isinstance(entries, Sized):
            kind = type(entries).__name__
            raise Error(f"{name} is a {kind}, but must have an entry for each expert")
    count = len(lists["down"])
    for name, entries in lists.items():
        if len(entries) != count:
            raise Error(f"{name} has {len(entries)} entries, but down has {count}")
    return count
