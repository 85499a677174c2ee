"""The methods of a Context that make experts."""

from collections.abc import Sequence
from typing import Any

from .. import _abi
from .._arrays.streams import Stream, choose_stream
from .._arrays.view import Array
from .._device import Device
from .._errors import integer
from .._format import Sizes, from_struct
from .._library import check, library
from .experts import Experts
from .format import ExpertsFormat, declaration, format_of, settings
from .sources import ExpertSources, Matrix


class MakesExperts:
    _device: Device

    def pack_experts(
        self,
        layout: str,
        *,
        gate: Sequence[Matrix] | None = None,
        up: Sequence[Matrix] | None = None,
        down: Sequence[Matrix],
        activation: str = "silu",
        alpha: float | None = None,
        limit: float | None = None,
        weight_on: str = "output",
        block: Array | None = None,
        early_reads: bool = False,
        stream: Stream | None = None,
        **params: Any,
    ) -> Experts:
        """Packs the experts of a layer, and returns when that is complete.

        Each list has an entry for each expert, as `pack_weights` takes. Without `gate`, they are
        not gated. `gate_up` may stand for both lists, with the gate's rows first or `interleaved`.
        `gate_bias`, `up_bias` and `down_bias` are [experts, N]. `weight_on` is "output" or "input".
        The other params are the layout's, and `down_params` replaces some of those, or the
        "layout", for down. A `block` is as in `pack_weights`.
        """
        given = {"gate": gate, "up": up, "down": down, **params}
        sources = ExpertSources(self._device, layout, given, stream, block)
        args = settings(len(sources.structs), activation, alpha, limit, weight_on)
        args.experts = sources.structs
        function = library.qk_pack_experts
        return Experts._made_by(function, self._device, args, block, early_reads, sources.stream)

    def plan_experts(
        self,
        layout: str,
        *,
        activation: str = "silu",
        alpha: float | None = None,
        limit: float | None = None,
        weight_on: str = "output",
        stream: Stream | None = None,
        **given: Any,
    ) -> ExpertsFormat:
        """The format that `pack_experts` would give, which reads no codes."""
        sources = ExpertSources(self._device, layout, given, stream)
        args = settings(len(sources.structs), activation, alpha, limit, weight_on)
        args.experts = sources.structs
        args.flags |= _abi.EXPERTS_BIASES if sources.has_biases else 0
        context, up, down = self._device.context.address, _abi.WeightsFormat(), _abi.WeightsFormat()
        check(library.qk_plan_experts(context, args, sources.stream, up, down))
        return format_of(args, from_struct(up), from_struct(down))

    def declare_experts(
        self,
        format: ExpertsFormat,
        *,
        block: Array | None = None,
        early_reads: bool = False,
        stream: Stream | None = None,
    ) -> Experts:
        """Room for experts of this format. They can be called once `Experts.pack` has had each."""
        function, args = library.qk_pack_experts, declaration(format)
        chosen = choose_stream(stream, block)
        return Experts._made_by(function, self._device, args, block, early_reads, chosen, format)

    def attach_experts(
        self,
        block: Array,
        *,
        in_place: bool | None = None,
        early_reads: bool = False,
        format: ExpertsFormat | None = None,
        stream: Stream | None = None,
    ) -> Experts:
        """As `attach`, for a block that holds all of its experts."""
        return Experts._on_block(self._device, block, in_place, early_reads, format, stream)

    def query_experts_sizes(
        self, format: ExpertsFormat, max_tokens: int = 1, top_k: int = 1
    ) -> Sizes:
        """The exact size of the block, and a workspace for any call of up to `max_tokens`."""
        context, sizes = self._device.context.address, _abi.Sizes()
        load = integer(max_tokens, "max_tokens"), integer(top_k, "top_k", bits=32)
        check(library.qk_query_experts_sizes(context, declaration(format), *load, sizes))
        return Sizes(sizes.block_size, sizes.workspace_size, sizes.alignment)
