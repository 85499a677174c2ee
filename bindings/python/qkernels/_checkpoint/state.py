"""The tensors of a layer in a state_dict(). Users store them, so never change their meaning.

They are those of `Weights.unpack`, with each param as a tensor of one number. A codebook is told by
its number, as in QuIP#'s checkpoints.
"""

from collections.abc import Container, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._arrays.view import Array
from .._errors import Error
from .._weights import Weights
from .layer import Format, Module, StoredLayer, describe, naming

_CODEBOOK_IDS = {"E8P12": 7, "E8P12RVQ3B": 18, "E8P12RVQ4B": 17}  # QuIP#'s own numbers
_NUMBERS = ("bits", "group_size", "codebook_id", "resid_scale_override")
_TENSORS = ("codes", "scales", "zeros", "offsets", "g_idx", "SU", "SV", "fuse_scales")
_COLUMNS_OF_A_LATTICE_CODE = 8

NAMES = (*_NUMBERS, *_TENSORS)


def state_of(weights: Weights) -> dict[str, NDArray[Any]]:
    _, tensors, params = weights.unpack()
    if "codebook" in params:
        params["codebook_id"] = _CODEBOOK_IDS[params.pop("codebook")]
    return tensors | {name: np.array(value) for name, value in params.items()}


def missing_from(names: Container[str]) -> list[str]:
    needed = ["codes"] if "codebook_id" in names else ["codes", "scales", "bits"]
    return [name for name in needed if name not in names]


def looks_saved(names: Container[str]) -> bool:
    """Whether these are the tensors of a layer, or most of them. One name alone may be chance."""
    telling = any(name in names for name in ("codes", "bits", "codebook_id"))
    return telling and sum(name in names for name in NAMES) > 1


def unpacked(state: Mapping[str, Array]) -> tuple[str, dict[str, Array], dict[str, Any]]:
    """(layout, tensors, params) for `Context.pack_weights`."""
    tensors = {name: state[name] for name in _TENSORS if name in state}
    params = {name: _number(state[name], name) for name in _NUMBERS if name in state}
    if "codebook_id" not in params:
        return "plain", tensors, params
    names = {number: name for name, number in _CODEBOOK_IDS.items()}
    if (number := params.pop("codebook_id")) not in names:
        raise Error(f"codebook_id is {number}, but must be one of {names}")
    return "quip", tensors, params | {"codebook": names[number]}


class State(Format):
    """A folder that save_pretrained() wrote. It needs no settings."""

    MARKER = "codes"

    def layer(self, module: Module) -> StoredLayer:
        module.take_any(*NAMES)
        numbers = {name: module.taken[name].read() for name in _NUMBERS if name in module}
        with naming(module.name):
            layout, entries, params = unpacked(module.taken | numbers)
        n, k = module.take("codes", rank=2).shape
        if layout == "quip":
            k, scheme = k * _COLUMNS_OF_A_LATTICE_CODE, params["codebook"]
        else:
            groups = module.take("scales", rank=2).shape[1]
            group_size = params.get("group_size", k // groups)
            scheme = describe(params["bits"], group_size, "zeros" not in module, "g_idx" in module)
        return StoredLayer(module.name, (n, k), f"qkernels, {scheme}", layout, params, entries)


def _number(tensor: Array, name: str) -> Any:
    if tuple(tensor.shape) not in ((), (1,)):
        raise Error(f"{name} has shape {tuple(tensor.shape)}, but must be one number")
    return tensor.item()
