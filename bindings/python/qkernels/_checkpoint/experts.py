"""The experts of a layer as a checkpoint holds them: a matrix for each expert and projection."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from .._arrays.view import Array
from .._context import Context
from .._errors import Error, Status, integer
from .._experts.experts import Experts
from .._matmul import shared_precision
from .._parts import Part, first_and_count
from .entry import Entry
from .layer import StoredLayer, naming

PROJECTIONS = {"gate": "gate_proj", "up": "up_proj", "down": "down_proj"}
MIXTRAL_PROJECTIONS = {"gate": "w1", "up": "w3", "down": "w2"}
ROUTER = re.compile(r"gate|router|shared_expert_gate")  # as the name of a module beside experts

_ROLES = {
    name: role for names in (PROJECTIONS, MIXTRAL_PROJECTIONS) for role, name in names.items()
}
_MATRIX = re.compile(rf"((?:.*\.)?experts)\.([0-9]{{1,9}})\.({'|'.join(_ROLES)})")
_GGUF_MATRIX = re.compile(r"(.*\.ffn)_(gate|up|gate_up|down)_exps\.([0-9]{1,9})")
# gpt-oss keeps its biases stacked, with the gate's in the even places.
_STACKED_BIASES = {
    "gate": ("gate_up_proj_bias", slice(0, None, 2)),
    "up": ("gate_up_proj_bias", slice(1, None, 2)),
    "down": ("down_proj_bias", slice(None)),
}

Source = tuple[str, Any, Mapping[str, Any]]  # a layout, its tensors or a Part, and its params


@dataclass(frozen=True, eq=False)
class StoredExperts:
    """The experts of one layer of a Checkpoint, not yet read.

    `layers` has a list for each of "up", "down" and any "gate". GGUF's gate_up is in two of them.
    """

    name: str
    layers: Mapping[str, Sequence[StoredLayer]]
    _entries: Mapping[str, Entry] = field(repr=False)

    def __len__(self) -> int:
        return len(self.layers["down"])

    @property
    def x_precision(self) -> str | None:
        """What the config asks of the activations of every matrix."""
        return shared_precision(layer for each in self.layers.values() for layer in each)

    def pack(
        self,
        ctx: Context,
        experts: Sequence[int] | None = None,
        width: range | None = None,
        **settings: Any,
    ) -> Experts:
        """Packs all or some `experts`, at all or a share of their `width`.

        The settings, such as `activation`, are those of `Context.pack_experts`. Only the share that
        begins at 0 gets down's bias.
        """
        with self.arguments(experts, width) as (layout, keywords):
            return ctx.pack_experts(layout, **keywords, **settings)

    @contextmanager
    def arguments(
        self, experts: Sequence[int] | None = None, width: range | None = None
    ) -> Iterator[tuple[str, dict[str, Any]]]:
        """The layout and keywords for `pack_experts`. Errors within it name the layer."""
        chosen = range(len(self)) if experts is None else self._indices(experts)
        first, _ = first_and_count(width, "width")
        self._require_no_scales()
        with naming(self.name):

            def source(role: str, layer: StoredLayer) -> Source:
                tensors = layer._viewed()
                if role == "down":
                    return layer.layout, Part(tensors, columns=width), layer.params
                return layer.layout, Part(tensors, self._rows(role, width)), layer.params

            layout, keywords = keywords_of(
                {
                    role: [source(role, each[i]) for i in chosen]
                    for role, each in self.layers.items()
                }
            )
            for role in self.layers:
                if (biases := self._biases(role)) is None or (role == "down" and first):
                    continue
                share = slice(first, width.stop) if width and role != "down" else slice(None)
                keywords[f"{role}_bias"] = [biases[i][share] for i in chosen]
            yield layout, keywords

    def tensor_names(self) -> set[str]:
        """Those of the checkpoint's `tensors` that are biases of these."""
        names = {f"{layer.name}.bias" for each in self.layers.values() for layer in each}
        names.update(*map(self._stacked_biases, self.layers))
        return names & self._entries.keys()

    def _indices(self, experts: Iterable[int]) -> list[int]:
        if not isinstance(experts, Iterable):
            raise Error(f"experts is {experts!r}, but must be a range or a list of indices")
        indices = list(experts)
        for index in indices:
            if isinstance(index, bool) or integer(index, "an expert") not in range(len(self)):
                raise Error(f"experts holds {index!r}, but {self.name} has {len(self)}")
        return indices

    def _rows(self, role: str, width: range | None) -> range | None:
        """Of the gate or up. Where they are one matrix, the gate comes first."""
        gate, up = self.layers.get("gate", [None])[0], self.layers["up"][0]
        if gate is not up:
            return width
        half, odd = divmod(up.shape[0], 2)
        if odd:
            raise Error(f"{up.name} has {up.shape[0]} rows, but the gate and up must have as many")
        rows = width or range(half)
        if rows.start < 0 or rows.stop > half:
            raise Error(f"width is {rows}, but the experts are {half} wide")
        return rows if role == "gate" else range(half + rows.start, half + rows.stop)

    def _gguf_stack(self, role: str) -> str:
        return self.layers[role][0].name.removesuffix(".0")

    def _require_no_scales(self) -> None:
        for role in self.layers:
            if (name := f"{self._gguf_stack(role)}.scale") in self._entries:
                raise Error(
                    f"{name} multiplies each expert's {role} projection, which an Experts does "
                    "not; give the matrices to pack_experts, and apply that factor yourself",
                    Status.UNSUPPORTED,
                )

    def _stacked_biases(self, role: str) -> dict[str, slice]:
        """gpt-oss's name and GGUF's, each with the projection's places in a row."""
        stack, places = _STACKED_BIASES[role]
        rows = None if role == "down" else self._rows(role, None)
        return {
            f"{self.name}.{stack}": places,
            f"{self._gguf_stack(role)}.bias": slice(rows.start, rows.stop) if rows else slice(None),
        }

    def _biases(self, role: str) -> Sequence[Array] | None:
        for name, places in self._stacked_biases(role).items():
            if (entry := self._entries.get(name)) and len(entry.shape) == 2:
                if entry.shape[0] != len(self):
                    raise Error(f"{name} has {entry.shape[0]} rows, but needs {len(self)}")
                return [row[places] for row in entry.read()]
        names = [f"{layer.name}.bias" for layer in self.layers[role]]
        if not (lacking := [name for name in names if name not in self._entries]):
            return [self._entries[name].read() for name in names]
        if lacking != names:
            raise Error(f"there is no {lacking[0]}, though other experts have a bias")
        return None


def find_experts(
    layers: Mapping[str, StoredLayer], entries: Mapping[str, Entry]
) -> dict[str, StoredExperts]:
    """Those whose every matrix is quantized."""
    found: defaultdict[str, dict[tuple[str, int], StoredLayer | None]] = defaultdict(dict)
    floats = (name.removesuffix(".weight") for name in entries if name.endswith(".weight"))
    for name in (*floats, *layers):
        if match := _MATRIX.fullmatch(name):
            found[match[1]][_ROLES[match[3]], int(match[2])] = layers.get(name)
        elif match := _GGUF_MATRIX.fullmatch(name):
            for role in match[2].split("_"):
                found[f"{match[1]}_exps"][role, int(match[3])] = layers.get(name)
    experts = {}
    for name, matrices in found.items():
        roles = list(PROJECTIONS) if ("gate", 0) in matrices else ["up", "down"]
        count = len(matrices) // len(roles)
        lists = {
            role: [layer for index in range(count) if (layer := matrices.get((role, index)))]
            for role in roles
        }
        if sum(map(len, lists.values())) == len(matrices):
            experts[name] = StoredExperts(name, lists, entries)
    return experts


def is_expert_matrix(name: str) -> bool:
    return bool(_MATRIX.fullmatch(name))


def routers_of(model: Any) -> set[Any]:
    """With all that is inside them. They are small, and rounding one changes the experts chosen."""
    found = set()
    for module in model.modules():
        children = dict(module.named_children())
        has_experts = any("expert" in name for name in children)
        for name, child in children.items():
            if "router" in name or (has_experts and ROUTER.fullmatch(name)):
                found.update(child.modules())
    return found


def keywords_of(matrices: Mapping[str, Sequence[Source]]) -> tuple[str, dict[str, Any]]:
    """The layout and keywords for `pack_experts`, from a list for each projection."""
    if not matrices["down"]:
        raise Error("there are no experts")
    # A matrix with an activation order may have no group_size, since its g_idx tells.
    (layout, _, params), (down_layout, _, down_params) = (
        max(matrices[role], key=lambda source: "group_size" in source[2]) for role in ("up", "down")
    )
    for role, sources in matrices.items():
        first = (down_layout, down_params) if role == "down" else (layout, params)
        size = {name: value for name, value in first[1].items() if name == "group_size"}
        for index, (own_layout, _, own_params) in enumerate(sources):
            if (own_layout, {**size, **own_params}) != first:
                raise Error(
                    f"{role} of expert {index} is {own_layout} with {own_params}, but must be "
                    f"{first[0]} with {first[1]}, as a layer's experts share their scheme",
                    Status.UNSUPPORTED,
                )
    return layout, {
        **{role: [tensors for _, tensors, _ in sources] for role, sources in matrices.items()},
        **params,
        "down_params": dict.fromkeys(params) | {**down_params, "layout": down_layout},
    }
