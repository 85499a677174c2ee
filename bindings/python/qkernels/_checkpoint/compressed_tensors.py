"""Writes compressed-tensors, in its "pack-quantized" format."""

from collections.abc import Iterable
from functools import reduce
from operator import or_
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._weights import Weights

METHOD = "compressed-tensors"
# transformers only warns of a method that it does not know, and leaves random layers. So the method
# is always compressed-tensors, which quotes a status that it does not know in its refusal.
OURS_ALONE = "needs qkernels.torch.from_pretrained"

_FORMAT = "pack-quantized"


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


class Scheme(NamedTuple):
    bits: int
    group_size: int
    symmetric: bool


def config_of(groups: Iterable[tuple[Scheme, list[str]]], ignored: list[str]) -> dict[str, Any]:
    """The quantization_config of a folder of such tensors, from each scheme and its targets."""
    config_groups = {}
    for number, (scheme, targets) in enumerate(groups):
        weights = {
            "type": "int",
            "num_bits": scheme.bits,
            "strategy": "channel" if scheme.group_size == -1 else "group",
            "group_size": scheme.group_size if scheme.group_size > 0 else None,
            "symmetric": scheme.symmetric,
        }
        config_groups[f"group_{number}"] = {"targets": targets, "weights": weights}
    return {
        "quant_method": METHOD,
        "format": _FORMAT,
        "quantization_status": "compressed",
        "config_groups": config_groups,
        "ignore": ignored,
    }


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
