"""compressed-tensors, in its "pack-quantized" format: reading it and writing it."""

from collections.abc import Iterable
from functools import reduce
from operator import or_
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._errors import Error
from .._weights import Weights
from .layer import Format, Module, StoredLayer, describe
from .settings import Settings

METHOD = "compressed-tensors"

_BITS = (2, 3, 4, 8)
_FORMAT = "pack-quantized"
_ORDERS_WITH_G_IDX = ("group", "dynamic", "true")


class CompressedTensors(Format):
    MARKER = "weight_packed"
    COMPANION = "weight_shape"

    def __init__(self, settings: Settings) -> None:
        settings.choice("format", (_FORMAT, "mixed-precision"))
        settings.refuse("transform_config", "transforms around layers are not supported")
        settings.section("sparsity_config").choice("format", ("dense",), "dense")
        self._settings = settings
        groups = settings.section("config_groups")
        self._groups = [groups.section(name) for name in groups.values]
        for group in self._groups:
            for name in ("input_activations", "output_activations"):
                group.refuse(name, "only weights may be quantized")
            group.choice("format", (_FORMAT,), _FORMAT)
            weights = group.section("weights")
            weights.choice("type", ("int",), "int")
            weights.choice("num_bits", _BITS)
            weights.choice("strategy", ("group", "channel", "tensor"), "group")

    def layer(self, module: Module) -> StoredLayer:
        settings = self._group_of(module.name).section("weights")
        bits, symmetric = settings.get("num_bits", int), settings.get("symmetric", bool, True)
        module.take("weight_packed")
        scales = module.take("weight_scale").shape
        n, k = module.take_integers("weight_shape", 2)
        if not symmetric:
            module.take("weight_zero_point")
        if str(settings.values.get("actorder")).lower() in _ORDERS_WITH_G_IDX:
            module.take("weight_g_idx")
        module.take_any("weight_zero_point", "weight_g_idx")

        group_size = k // scales[1] if len(scales) == 2 and scales[1] > 1 else -1
        act_order = "weight_g_idx" in module and -1 not in module.take("weight_g_idx").read()
        scheme = describe(bits, group_size, symmetric, act_order)
        if len(scales) < 2:
            scheme = scheme.replace("per channel", "per tensor")
        return module.layer((n, k), f"{METHOD}, {scheme}", METHOD, bits=bits)

    def _group_of(self, layer: str) -> Settings:
        """A target that is the layer's name comes before a pattern, and that before a class."""
        targets = [(target, group) for group in self._groups for target in group.texts("targets")]
        found = (
            [group for target, group in targets if target == layer]
            + [
                group
                for target, group in targets
                if target.startswith("re:") and group.matches(target.removeprefix("re:"), layer)
            ]
            + [group for target, group in targets if target.lower() == "linear"]
        )
        if not found:
            raise Error(f"{layer} is quantized, but no group in {self._settings.place} targets it")
        return found[0]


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
