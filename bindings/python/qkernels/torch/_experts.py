"""The experts of a layer, with quantized weights."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import asdict
from functools import cache
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from .._checkpoint import state as saved
from .._checkpoint.compressed_tensors import Scheme
from .._checkpoint.experts import PROJECTIONS, Source, keywords_of
from .._errors import Error, Status
from .._experts.sources import BIASES
from .._parts import Part
from .._weights import Weights
from ._attachments import inherit
from ._blocks import adopt, unpack_ungated
from ._devices import context, from_numpy
from ._matmul import is_watched
from ._module import QuantizedModule, is_offloaded
from ._moe import compute, experts_on, pack_experts
from ._operators import ops
from ._stacks import Stacks, stacks_of


class Experts(QuantizedModule):
    """Stands in for transformers' module of a layer's experts. Gradients reach only its inputs.

    Its entries are those of a quantized linear layer for each expert and projection, such as
    `3.up_proj.weight_packed`, as folders have them. `x_precision` is as in a `Linear`.
    """

    x_precision: str | None = None
    _float_class: type[nn.Module]

    def __init__(self, module: nn.Module, like: Tensor | None = None) -> None:
        """An empty one for `load_state_dict` to fill, in the place of these float experts."""
        if (stacks := stacks_of(module)) is None:
            raise Error(
                f"module is a {type(module).__name__}, but must be transformers' stacked experts, "
                "with an activation that the library has",
                Status.UNSUPPORTED,
            )
        like = module.get_parameter("down_proj") if like is None else like
        super().__init__(like.device, like.dtype)
        inherit(self, module)
        self._parameters.clear()
        self._stacks, self._float_class = stacks, type(module)

    @classmethod
    def from_float(cls, module: nn.Module, *scheme: Any, **options: Any) -> Self:
        """Rounds each matrix. The other arguments are those of `Context.quantize`."""
        if is_offloaded(module):
            raise Error("offloaded experts cannot be quantized", Status.UNSUPPORTED)
        new = cls(module)
        if new._device.type == "meta":
            return new
        ctx = context(new._device)
        matrices: dict[str, list[Source]] = {}
        biases = {}
        for name, stack in module.named_parameters():
            for role, each in new._stacks.split(name, stack.detach()).items():
                if name.endswith("_bias"):
                    biases[f"{role}_bias"] = each
                else:
                    matrices[role] = [
                        ctx.quantize(one, *scheme, **options).unpack() for one in each
                    ]
        layout, keywords = keywords_of(matrices)
        new._take(new._pack_keywords(layout, keywords | biases, new._device))
        return new

    @property
    def block(self) -> Tensor:
        """The packed experts, for torch.ops.qkernels.moe. Only this build can read them."""
        return self._buffer()

    def forward(
        self,
        hidden_states: Tensor,
        top_k_index: Tensor | None = None,
        top_k_weights: Tensor | None = None,
    ) -> Tensor:
        x, block = hidden_states, self._buffer()
        if top_k_index is None or top_k_weights is None:
            top_k_index, top_k_weights = self._routes_of(x)
        kind = "cuda" if block.is_cuda else "cpu"
        if torch.is_autocast_enabled(kind):
            x = x.to(torch.get_autocast_dtype(kind))
        # The dispatcher takes as long as a small call.
        run = ops.moe if is_watched(x, top_k_weights) else compute
        y: Tensor = run(x, top_k_index, top_k_weights, block, x_precision=self.x_precision)
        return y.to(hidden_states.dtype)

    def _routes_of(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Each expert has an equal share of the rows. Rows of zeros would give zeros."""
        if not self._stacks.is_unrouted:
            raise Error("these experts need top_k_index and top_k_weights")
        owners = torch.arange(self._stacks.count, device=x.device)[:, None]
        ids = torch.where(x.any(-1).view(self._stacks.count, -1), owners, -1).view(-1, 1)
        return ids, x.new_ones(ids.shape)

    def extra_repr(self) -> str:
        return "" if self._bytes is None else str(experts_on(self._bytes.to(self._device)))

    @property
    def _ENTRIES(self) -> frozenset[str]:  # type: ignore[override]  # noqa: N802
        stacks = vars(self).get("_stacks")
        return frozenset() if stacks is None else _entry_names(stacks)

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        super()._load_from_state_dict(state, prefix, *rest)
        errors: list[str] = rest[-1]
        # peft loads without strictness, and so would drop these.
        if adapters := [key for key in state if key.startswith(prefix) and ".lora_" in key]:
            errors.append(f"{adapters[0]} is an adapter's, but quantized experts take none")
        if f"{prefix}down_proj" in state:
            errors.append(f'{prefix}down_proj is floats; quantize with ignore="*.experts" for it')

    def _schemes(self) -> dict[str, Scheme | None]:
        """Of each matrix whose entries are those of compressed-tensors."""
        if not self._has_values():
            return {}
        experts, schemes = experts_on(self._buffer()), {}
        for role, (_, k) in self._stacks.shapes.items():
            scheme = saved.scheme_of(experts.weights(0, "down" if role == "down" else "up"))
            schemes[role] = scheme if saved.can_be_compact(scheme, k) else None
        return {name: schemes[role] for name, role in _matrices(self._stacks)}

    def _pack_keywords(self, layout: str, keywords: dict[str, Any], device: torch.device) -> Tensor:
        stacks, biases = self._stacks, [name for name in BIASES if name in keywords]
        if stacks.has_bias and len(biases) < len(stacks.shapes):
            raise Error("the experts lack biases, which the layer has")
        if not stacks.has_bias:  # AutoGPTQ saves zeros for a layer that has none
            if any(bias.any() for name in biases for bias in keywords[name]):
                raise Error("the experts have biases, which the layer lacks")
            keywords = keywords | dict.fromkeys(biases)
        block = pack_experts(device, layout, keywords | asdict(stacks.activation))
        form = experts_on(block).format
        found = form.experts, form.down.n, form.down.k, form.up.n > form.down.k
        if found != (wanted := (stacks.count, stacks.hidden_size, stacks.width, stacks.gated)):
            raise Error(
                f"the experts' (number, hidden size, width, gating) are {found}, "
                f"but the layer's are {wanted}"
            )
        return block

    def _pack(
        self, state: Mapping[str, Tensor], device: torch.device, old: Tensor | None
    ) -> Tensor:
        entries = _by_matrix(state)
        matrices: dict[str, list[Source]] = {role: [] for role in self._stacks.shapes}
        biases: dict[str, list[Tensor]] = {}
        for name, role in _matrices(self._stacks):
            own = {key: t if t.device == device else t.cpu() for key, t in entries[name].items()}
            if "bias" in own:
                biases.setdefault(f"{role}_bias", []).append(own.pop("bias"))
            matrices[role].append(saved.unpacked(own, self._stacks.shapes[role][1]))
        layout, keywords = keywords_of(matrices)
        block = self._pack_keywords(layout, keywords | biases, device)
        return block if old is None else adopt(experts_on(block), old)

    def _unpack(self, buffer: Tensor, like: Collection[str]) -> dict[str, Tensor]:
        experts = experts_on(buffer)
        biases = experts.biases()
        state: dict[str, Tensor] = {}
        for index in range(len(experts)):
            matrices = _halves(experts.weights(index, "up"))
            for role, weights in (matrices | {"down": experts.weights(index, "down")}).items():
                entries = saved.state_of(weights, compact=True)
                if biases:
                    entries["bias"] = np.array(biases[f"{role}_bias"][index])
                prefix = f"{index}.{PROJECTIONS[role]}"
                state |= {f"{prefix}.{key}": from_numpy(array) for key, array in entries.items()}
        return state

    def _missing_from(self, state: Mapping[str, Tensor]) -> list[str]:
        entries, missing = _by_matrix(state), []
        for name, role in _matrices(self._stacks):
            own = entries.get(name, {})
            is_compact = saved.is_compact(own) or not own.keys() - {"bias"}
            lacking = saved.missing_from(own, self._stacks.shapes[role][1], is_compact)
            lacking += ["bias"] * (self._stacks.has_bias and "bias" not in own)
            missing += [f"{name}.{entry}" for entry in lacking]
        return missing

    def _as_float(self) -> nn.Module:
        module, stacks = object.__new__(self._float_class), self._stacks
        nn.Module.__init__(module)
        experts = experts_on(self._buffer())
        biases = experts.biases()
        for name, shape in stacks.parameter_shapes().items():
            stack = torch.zeros(shape, dtype=self.dtype, device=self._device)
            views = stacks.split(name, stack)
            if not name.endswith("_bias"):
                for index in range(stacks.count):
                    weights = experts.weights(index, "down" if "down" in views else "up")
                    floats = weights.dequantize(out=stack.new_empty(weights.shape))
                    for view, part in zip(views.values(), floats.chunk(len(views)), strict=True):
                        view[index] = part
            else:
                for role, view in views.items():
                    view.copy_(torch.from_numpy(biases[f"{role}_bias"]))
            module.register_parameter(name, nn.Parameter(stack, False))
        return module


def _matrices(stacks: Stacks) -> Iterator[tuple[str, str]]:
    """The name and the projection of each."""
    for index in range(stacks.count):
        for role in stacks.shapes:
            yield f"{index}.{PROJECTIONS[role]}", role


@cache
def _entry_names(stacks: Stacks) -> frozenset[str]:
    entries = (*saved.NAMES, *["bias"] * stacks.has_bias)
    return frozenset(f"{name}.{entry}" for name, _ in _matrices(stacks) for entry in entries)


def _by_matrix(state: Mapping[str, Tensor]) -> dict[str, dict[str, Tensor]]:
    entries: dict[str, dict[str, Tensor]] = {}
    for key, tensor in state.items():
        name, _, entry = key.rpartition(".")
        entries.setdefault(name, {})[entry] = tensor
    return entries


def _halves(up: Weights) -> dict[str, Weights]:
    if not up.is_gated:
        return {"up": up}
    (layout, tensors, params), n = unpack_ungated(up), up.shape[0]
    shares = {"gate": range(n // 2), "up": range(n // 2, n)}
    return {
        role: context("cpu").pack_weights(layout, Part(tensors, rows), **params)
        for role, rows in shares.items()
    }
