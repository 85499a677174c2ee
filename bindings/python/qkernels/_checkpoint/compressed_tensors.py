"""Writes compressed-tensors: packed integers, FP8, MXFP4 and NVFP4."""

from collections.abc import Iterable
from functools import reduce
from operator import or_
from typing import Any, NamedTuple

import numpy as np
from ml_dtypes import float8_e4m3fn
from numpy.typing import NDArray

from .._weights import Weights

METHOD = "compressed-tensors"
# transformers only warns of a method that it does not know, and leaves random layers. So the method
# is always compressed-tensors, which quotes a status that it does not know in its refusal.
OURS_ALONE = "needs qkernels.torch.from_pretrained"

_FORMAT = "pack-quantized"
# For each `format` of quantizing: its name here, and the settings of its weights.
_FLOAT_FORMATS: dict[str, tuple[str, dict[str, Any]]] = {
    "fp8": ("float-quantized", {"num_bits": 8, "strategy": "channel"}),
    "mxfp4": (
        "mxfp4-pack-quantized",
        {"num_bits": 4, "strategy": "group", "group_size": 32, "scale_dtype": "torch.uint8"},
    ),
    "nvfp4": (
        "nvfp4-pack-quantized",
        {
            "num_bits": 4,
            "strategy": "tensor_group",
            "group_size": 16,
            "scale_dtype": "torch.float8_e4m3fn",
        },
    ),
}


def tensors_of(weights: Weights) -> dict[str, NDArray[Any]]:
    """The tensors of weights that have integer codes and no offsets."""
    _, plain, params = weights.unpack()
    tensors = {
        "weight_packed": _pack_rows(plain["codes"], params["bits"]),
        "weight_scale": plain["scales"],
        "weight_shape": np.array(weights.shape, np.int64),
    }
    if "zeros" in plain:
        tensors["weight_zero_point"] = _pack_rows(plain["zeros"].T, params["bits"]).T
    k, group_size = weights.shape[1], params.get("group_size", 0)
    if plain["scales"].shape[1] > 1 and (not group_size or k % group_size):
        in_order = np.arange(k, dtype=np.int32) // (group_size or k)  # the last group is short
        tensors["weight_g_idx"] = plain.get("g_idx", in_order)
    return tensors


def float_tensors_of(weights: Weights) -> dict[str, NDArray[Any]]:
    """The tensors of what `quantize` makes for "fp8", "mxfp4" or "nvfp4", in whole groups."""
    _, plain, params = weights.unpack()
    codes, scales = plain["codes"], plain["scales"]
    if params["code_type"] == "e4m3":
        return {"weight": codes.view(float8_e4m3fn), "weight_scale": scales}
    packed = {"weight_packed": codes[:, ::2] | codes[:, 1::2] << 4}
    if "row_factors" not in plain:
        return packed | {"weight_scale": scales.view(np.uint8)}
    return packed | {"weight_scale": scales, "weight_global_scale": 1 / plain["row_factors"][0]}


class Scheme(NamedTuple):
    bits: int
    group_size: int
    symmetric: bool


class Group(NamedTuple):
    """`weights` are integers, the name of a format, or None if only their tensors describe them."""

    weights: Scheme | str | None
    x_precision: str | None = None


def config_of(groups: Iterable[tuple[Group, list[str]]], ignored: list[str]) -> dict[str, Any]:
    """The quantization_config of a folder of such tensors, from each group and its targets."""
    config_groups = {
        f"group_{number}": {"targets": targets, **_weights_of(weights), **_inputs_of(x_precision)}
        for number, ((weights, x_precision), targets) in enumerate(groups)
    }
    formats = {group["format"] for group in config_groups.values()}
    return {
        "quant_method": METHOD,
        "format": formats.pop() if len(formats) == 1 else "mixed-precision",
        "quantization_status": "compressed",
        "config_groups": config_groups,
        "ignore": ignored,
    }


def _inputs_of(x_precision: str | None) -> dict[str, Any]:
    if x_precision is None:
        return {}
    inputs = {"num_bits": 8, "strategy": "token", "dynamic": True, "symmetric": True}
    return {"input_activations": {"type": "float" if x_precision == "fp8" else "int", **inputs}}


def _weights_of(scheme: Scheme | str | None) -> dict[str, Any]:
    if scheme is None:
        return {"format": _FORMAT}
    if isinstance(scheme, str):
        name, weights = _FLOAT_FORMATS[scheme]
        return {"format": name, "weights": {"type": "float", "symmetric": True, **weights}}
    weights = {
        "type": "int",
        "num_bits": scheme.bits,
        "strategy": "channel" if scheme.group_size == -1 else "group",
        "group_size": scheme.group_size if scheme.group_size > 0 else None,
        "symmetric": scheme.symmetric,
    }
    return {"format": _FORMAT, "weights": weights}


def _pack_rows(codes: NDArray[np.uint8], bits: int) -> NDArray[np.int32]:
    """Each row as a stream of fields, from the lowest bit, in whole words."""
    rows, columns = codes.shape
    if spare := -columns % 32:
        codes = np.pad(codes, [(0, 0), (0, spare)])
    if 8 % bits:
        fields = np.unpackbits(codes[..., None], axis=-1, count=bits, bitorder="little")
        stream = np.packbits(fields.reshape(rows, -1), axis=-1, bitorder="little")
    else:
        stream = reduce(or_, (codes[:, i :: 8 // bits] << i * bits for i in range(8 // bits)))
    return np.ascontiguousarray(stream[:, : -(-columns * bits // 32) * 4]).view(np.int32)
