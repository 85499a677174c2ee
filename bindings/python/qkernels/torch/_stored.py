"""A quantized folder, as transformers' loader wants it. The library's reader has the rules."""

import re
from collections.abc import Mapping
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor, nn
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.core_model_loading import WeightRenaming, rename_source_key

from .._checkpoint.checkpoint import Checkpoint
from .._checkpoint.entry import Entry
from .._checkpoint.experts import ROUTER, StoredExperts, is_expert_matrix
from .._checkpoint.layer import StoredLayer
from .._errors import Error, Status
from ._attachments import is_conv1d
from ._devices import context, from_numpy
from ._embedding import Embedding
from ._experts import Experts
from ._linear import Linear
from ._module import QuantizedModule
from ._quantize import untie
from ._quantizer import Config, Source, require_shape
from ._stacks import Stacks, stacks_of

_FUSED = {"qkv_proj": ("q_proj", "k_proj", "v_proj"), "upgate_proj": ("up_proj", "gate_proj")}
_OF_EXPERTS = "; a layer's experts must all be quantized, and have an activation of the library's"


class FusedPart(nn.Module):
    """Some outputs of a QuIP# layer that cannot be taken apart. It computes them all."""

    def __init__(self, siblings: dict[str, Any], whole: str, rows: slice) -> None:
        super().__init__()
        self._siblings = siblings  # not a child, or each part would move it and save it
        self.whole, self.rows = whole, rows

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self._siblings[self.whole](x)
        return y[..., self.rows]


class _Unread:
    """transformers takes `[...]` of a tensor when it is about to place it."""

    def __init__(self, tensors: Mapping[str, Any], name: str) -> None:
        self._tensors, self._name = tensors, name

    def __getitem__(self, _all: object) -> Tensor:
        return from_numpy(self._tensors[self._name])


class Stored(Config):
    """`state` is for from_pretrained. A layer's weight there is empty: it only tells the device."""

    def __init__(self, checkpoint: Checkpoint, device: torch.device | None) -> None:
        super().__init__()
        self._checkpoint, self._device = checkpoint, device
        self.state: dict[str, Any] = {
            name: _Unread(checkpoint.tensors, name) for name in checkpoint.tensors
        }

    def __deepcopy__(self, _copies: object) -> Self:
        return self

    def to_dict(self) -> dict[str, Any]:
        return {"quant_method": self.quant_method}

    def _sources(self, model: Any) -> dict[str, Source]:
        steps = get_model_conversion_mapping(model)
        renamings = [step for step in steps if isinstance(step, WeightRenaming)]
        weights = model.state_dict()
        # A fused layer is not in the model, but must be renamed as if it were.
        parents = [name.rpartition(".")[0] for name, _ in model.named_modules()]
        known = weights | {f"{parent}.{name}.weight": 0 for parent in parents for name in _FUSED}

        def in_model(key: str) -> str:
            renamed: str = rename_source_key(key, renamings, [], model.base_model_prefix, known)[0]
            return key if renamed not in known and key in known else renamed

        layers, sources = {}, {}
        stacked: set[StoredLayer] = set()
        for experts in self._checkpoint.experts.values():
            name = in_model(f"{experts.name}.down_proj").removesuffix(".down_proj")
            if stacks := stacks_of(_find(model, name)):
                sources[name] = self._stack(name, stacks, experts)
                stacked.update(*experts.layers.values())
        for stored in self._checkpoint.layers.values():
            if stored in stacked:
                continue
            name = in_model(f"{stored.name}.weight").removesuffix(".weight")
            if stored.layout == "quip" and f"{name}.weight" not in weights:
                _fuse(model, name)
            module = _find(model, name)
            if module is None and _is_passed_over(model, f"{name}.weight"):
                continue
            if _is_bare_router(name, module):
                router = stored.pack(context("cpu")).dequantize()
                self.state[f"{stored.name}.weight"] = from_numpy(router)
                continue
            self._fit(model, name, module, stored)
            self.state[f"{stored.name}.weight"] = torch.empty(0, device="cpu")
            layers[name] = stored
        floats = set()
        for entry in self._checkpoint.entries.values():
            floats.add(name := in_model(entry.name))
            _require_no_codes(entry, weights.get(name))
        for target, source in model.all_tied_weights_keys.items():
            table = layers.get(source.removesuffix(".weight"))
            if table and target not in floats and target.removesuffix(".weight") not in layers:
                layers[target.removesuffix(".weight")] = table
                self.state[target] = torch.empty(0, device="cpu")
        untie(model, layers)
        return sources | {
            name: Source(
                stored.nbytes / (stored.shape[0] * stored.shape[1]), partial(self._pack, stored)
            )
            for name, stored in layers.items()
        }

    def _stack(self, name: str, stacks: Stacks, stored: StoredExperts) -> Source:
        for key in stored.tensor_names():
            del self.state[key]
        for parameter, shape in stacks.parameter_shapes().items():
            self.state[f"{name}.{parameter}"] = torch.empty(0, *shape[1:], device="cpu")

        def pack(module: nn.Module, empty: Tensor) -> QuantizedModule:
            layer = Experts(module, empty.new_empty(0, device=self._device or empty.device))
            with stored.arguments() as (layout, keywords):
                layer._take(layer._pack_keywords(layout, keywords, layer._device))
            layer.x_precision = stored.x_precision
            return layer

        matrices = [layer for each in stored.layers.values() for layer in each]
        weights = sum(layer.shape[0] * layer.shape[1] for layer in matrices)
        return Source(sum(layer.nbytes for layer in matrices) / weights, pack)

    def _fit(self, model: Any, name: str, module: Any, stored: StoredLayer) -> None:
        if not isinstance(module, nn.Linear | nn.Embedding) and not is_conv1d(module):
            raise Error(
                f"{stored.name} is quantized, but a {type(model).__name__} "
                f"has no linear layer {name}{_OF_EXPERTS * is_expert_matrix(name)}",
                Status.UNSUPPORTED,
            )
        shape = module.weight.shape
        require_shape(stored.name, stored.shape, shape[::-1] if is_conv1d(module) else shape)
        for role in ("k_scale", "v_scale", "k_bias", "v_bias"):  # transformers' cache holds floats
            self.state.pop(f"{stored.name}.{role}", None)
        if (bias := f"{stored.name}.bias") in self.state and getattr(module, "bias", 0) is None:
            if self.state[bias][...].any():
                module.bias = nn.Parameter(torch.empty(stored.shape[0], device="meta"))
                module._has_extra_bias = True
            else:  # AutoGPTQ saves zeros for a layer that has none
                del self.state[bias]

    def _pack(self, stored: StoredLayer, module: nn.Module, empty: Tensor) -> QuantizedModule:
        like = empty.to(self._device or empty.device)
        kind = Embedding if isinstance(module, nn.Embedding) else Linear
        layer = kind._in_place_of(module, *stored.shape, like)
        layer._take(layer._adopt(stored.pack(context(like.device))))
        if isinstance(layer, Linear):
            layer.x_precision = stored.x_precision
        return layer


def _find(model: nn.Module, name: str) -> Any:
    try:
        return model.get_submodule(name)
    except AttributeError:
        return None


def _is_passed_over(model: Any, key: str) -> bool:
    """As transformers passes over the layers that predict several tokens."""
    return any(re.search(pattern, key) for pattern in model._keys_to_ignore_on_load_unexpected)


def _is_bare_router(name: str, module: Any) -> bool:
    """Quantizers have known it as a linear layer, but it has only that layer's `weight`."""
    is_bare = hasattr(module, "weight") and not isinstance(module, nn.Linear)
    return is_bare and bool(ROUTER.fullmatch(name.rpartition(".")[2]))


def _require_no_codes(entry: Entry, place: Tensor | None) -> None:
    """transformers would cast them to floats, and drop their scales."""
    is_bytes = entry.dtype.startswith(("float8", "int8", "uint8"))
    if is_bytes and place is not None and place.is_floating_point() and place.dim() > 1:
        raise Error(
            f"{entry.name} holds {entry.dtype} codes, "
            "but is no part of a layer that the library reads",
            Status.UNSUPPORTED,
        )


def _fuse(model: Any, name: str) -> None:
    """Puts in the layer that QuIP# made of several, if `name` is one."""
    parent, _, whole = name.rpartition(".")
    siblings = getattr(_find(model, parent), "_modules", {})
    parts = _FUSED.get(whole, ())
    if parts and all(isinstance(siblings.get(part), nn.Linear) for part in parts):
        rows, columns = 0, siblings[parts[0]].in_features
        has_bias = siblings[parts[0]].bias is not None
        for part in parts:
            first, rows = rows, rows + siblings[part].out_features
            siblings[part] = FusedPart(siblings, whole, slice(first, rows))
        siblings[whole] = nn.Linear(columns, rows, has_bias, device="meta")
