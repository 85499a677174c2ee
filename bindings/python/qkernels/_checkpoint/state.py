"""The entries of a layer in a state_dict(). Users store them, so never change their meaning.

The *plain* ones are those of `Weights.unpack`, with each param as a tensor of one number. Codes
that are not integers have a number that names them in place of `bits`, so that no part of their
state can pass for integers. The *compact* ones are those of compressed-tensors.
"""

from collections.abc import Container, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._arrays.view import Array, Shape
from .._errors import Error
from .._layouts import CODE_TYPES, GGML_TYPES, name_of
from .._weights import Weights
from .compressed_tensors import METHOD, Scheme, tensors_of

_CODEBOOK_IDS = {"E8P12": 7, "E8P12RVQ3B": 18, "E8P12RVQ4B": 17}  # QuIP#'s own numbers
_NAMING = {  # for each param, its entry and the numbers of its names
    "codebook": ("codebook_id", _CODEBOOK_IDS),
    "code_type": ("code_type", CODE_TYPES),
    "ggml_type": ("ggml_type", GGML_TYPES),
}
_NUMBERS = ("bits", "group_size", "resid_scale_override", *(entry for entry, _ in _NAMING.values()))
_TRANSFORMS = ("SU", "SV", "fuse_scales")
_TENSORS = ("codes", "scales", "zeros", "offsets", "row_factors", "g_idx", *_TRANSFORMS)
_COMPACT = ("weight_packed", "weight_scale", "weight_shape", "weight_zero_point", "weight_g_idx")

NAMES = (*_NUMBERS, *_TENSORS, *_COMPACT)


def is_compact(names: Container[str]) -> bool:
    return any(name in names for name in _COMPACT)


def scheme_of(weights: Weights) -> Scheme | None:
    """That of integer codes without offsets. Its group size is 0 if only a g_idx can tell."""
    form = weights.format
    if form.codebook or form.code_type or form.ggml_type or form.offset_type:
        return None
    return Scheme(form.bits, -1 if form.groups == 1 else form.group_size, not form.zero_type)


def can_be_compact(scheme: Scheme | None, k: int) -> bool:
    """No entry holds the bits, so the length of a row must tell them."""
    if scheme is None or scheme.bits not in (2, 3, 4, 8):
        return False
    return _bits_in(_words(k, scheme.bits), k) == scheme.bits


def state_of(weights: Weights, compact: bool) -> dict[str, NDArray[Any]]:
    if compact and can_be_compact(scheme_of(weights), weights.shape[1]):
        return {name: np.ascontiguousarray(array) for name, array in tensors_of(weights).items()}
    layout, tensors, params = weights.unpack()
    for param in params.keys() & _NAMING.keys():
        entry, numbers = _NAMING[param]
        params[entry] = numbers[params.pop(param)]
        params.pop("bits", None)
    if layout == "gguf":
        tensors = {"codes": tensors["weight"]}
    return tensors | {name: np.array(value) for name, value in params.items()}


def outline_of(scheme: Scheme, n: int, k: int, compact: bool) -> dict[str, tuple[str, Shape]]:
    """The type and shape of each entry, for groups in order. The scales' type is left empty."""
    groups = 1 if scheme.group_size == -1 else -(-k // scheme.group_size)
    if compact and can_be_compact(scheme, k):
        entries: dict[str, tuple[str, Shape]] = {
            "weight_packed": ("int32", (n, _words(k, scheme.bits))),
            "weight_scale": ("", (n, groups)),
            "weight_shape": ("int64", (2,)),
        }
        if groups > 1 and k % scheme.group_size:
            entries["weight_g_idx"] = "int32", (k,)
        zeros = {"weight_zero_point": ("int32", (_words(n, scheme.bits), groups))}
    else:
        entries = {"codes": ("uint8", (n, k)), "scales": ("", (n, groups))}
        entries |= dict.fromkeys(["bits", "group_size"], ("int64", ()))
        zeros = {"zeros": ("uint8", (n, groups))}
    return entries if scheme.symmetric else entries | zeros


def missing_from(state: Mapping[str, Array], k: int, compact: bool) -> list[str]:
    """The entries without which these cannot be a layer of k columns."""
    if "codebook_id" in state or any(name in state for name in _TRANSFORMS):
        is_bare = not any(name in state for name in _TRANSFORMS)
        needed = ["codes", "codebook_id", *(() if is_bare else _TRANSFORMS)]
    elif "ggml_type" in state:
        needed = ["codes"]
    elif compact:
        needed = ["weight_packed", "weight_scale", "weight_shape"]
        needed += ["weight_g_idx"] * (k % _groups_in(state.get("weight_scale")) != 0)
    else:
        needed = ["codes", "scales", "code_type" if "code_type" in state else "bits"]
        needed += ["group_size"] * (_groups_in(state.get("scales")) > 1 and "g_idx" not in state)
    return [name for name in needed if name not in state]


def unpacked(state: Mapping[str, Array], k: int) -> tuple[str, dict[str, Array], dict[str, Any]]:
    """(layout, tensors, params) for `Context.pack_weights`."""
    if is_compact(state):
        if plain := [name for name in state if name not in _COMPACT]:
            raise Error(f"the state has both {plain[0]} and the entries of compressed-tensors")
        return METHOD, dict(state), {"bits": _bits_in(state["weight_packed"].shape[-1], k)}
    tensors = {name: state[name] for name in _TENSORS if name in state}
    params = {name: _number(state[name], name) for name in _NUMBERS if name in state}
    for param, (entry, numbers) in _NAMING.items():
        if entry in params:
            number = params.pop(entry)
            params[param] = name_of(number, numbers)
            if params[param] is None:
                raise Error(f"{entry} is {number}, but must be one of {numbers}")
    if "ggml_type" in params:
        return "gguf", {"weight": tensors.pop("codes")} | tensors, params
    if "code_type" in params:
        params.setdefault("bits", 8 if params["code_type"] == "e4m3" else 4)
    return "quip" if "codebook" in params else "plain", tensors, params


def _groups_in(scales: Array | None) -> int:
    return max(1, scales.shape[1]) if scales is not None and len(scales.shape) == 2 else 1


def _words(count: int, bits: int) -> int:
    return -(-count * bits // 32)


def _bits_in(words: int, count: int) -> int:
    return words * 32 // count


def _number(tensor: Array, name: str) -> Any:
    if tuple(tensor.shape) not in ((), (1,)):
        raise Error(f"{name} has shape {tuple(tensor.shape)}, but must be one number")
    return tensor.item()
