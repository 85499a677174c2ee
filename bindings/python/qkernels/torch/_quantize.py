"""Quantizes a model's layers in place, and turns them back into floats."""

import gc
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

from torch import nn

from .._checkpoint.experts import routers_of
from .._checkpoint.layer import naming
from .._checkpoint.linears import is_plain_linear
from .._errors import Error
from .._layouts import FORMATS, choice
from .._matmul import x_precision_code
from .._names import ignored
from ._attachments import hand_over_hooks, inherit, is_conv1d
from ._embedding_bag import EmbeddingBag
from ._experts import Experts
from ._linear import Linear
from ._module import QuantizedModule
from ._stacks import stacks_of

Model = TypeVar("Model", bound=nn.Module)


@dataclass(frozen=True)
class Recipe:
    """How to round each layer of a model. Its defaults are those of `qkernels quantize`."""

    bits: int | None
    group_size: int | None
    symmetric: bool | None
    head_bits: int | None
    codebook: str | None
    format: str | None
    x_precision: str | None

    def __post_init__(self) -> None:
        x_precision_code(self.x_precision)

    def bits_of(self, is_head: bool) -> int:
        if is_head and self.head_bits is not None:
            return self.head_bits
        usual = 4 if self.format is None else choice(self.format, "format", FORMATS).bits
        return usual if self.bits is None else self.bits

    def apply(self, module: nn.Module, is_head: bool) -> QuantizedModule:
        bits = self.bits_of(is_head)
        if isinstance(module, nn.EmbeddingBag):
            return EmbeddingBag.from_float(module, bits)
        kind = Experts if stacks_of(module) else Linear
        if (self.codebook or self.format) and not (is_head and self.head_bits is not None):
            scheme = self.bits, self.group_size, self.symmetric is not False
            layer = kind.from_float(module, *scheme, codebook=self.codebook, format=self.format)
        else:
            group_size = 32 if self.group_size is None else self.group_size
            symmetric = bits == 8 if self.symmetric is None else self.symmetric
            layer = kind.from_float(module, bits, group_size, symmetric)
        layer.x_precision = None if is_head else self.x_precision
        return layer


@contextmanager
def _without_collections() -> Iterator[None]:
    """Each layer adds some 50 lasting objects, for which Python would search its whole heap."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@_without_collections()
def quantize(
    model: Model,
    bits: int | None = None,
    group_size: int | None = None,
    symmetric: bool | None = None,
    *,
    head_bits: int | None = 8,
    codebook: str | None = None,
    format: str | None = None,
    x_precision: str | None = None,
    ignore: str | Iterable[str] = (),
) -> Model:
    """Replaces linear layers, experts and bags, but not adapters or routers. Returns the model.

    By default codes have 4 bits, groups have 32 columns and, below 8 bits, zero points. The head of
    a transformers model has `head_bits`, or with None the scheme of the rest. `ignore` names layers
    to leave in float, with * for any text. After an error, the model is as it was. On the meta
    device the new layers are empty, for `load_state_dict` to fill. With an `x_precision`, "fp8" or
    "int8", all but the head may round their inputs to that, where it is faster.
    """
    recipe = Recipe(bits, group_size, symmetric, head_bits, codebook, format, x_precision)
    layers, heads = float_layers(model, ignore, codebook), heads_of(model)
    quantized: dict[nn.Module, nn.Module] = {}
    for name, module in layers.items():
        if module not in quantized:
            with naming(name):
                quantized[module] = recipe.apply(module, name in heads)
    replace(model, {name: quantized[module] for name, module in layers.items()})
    _tell_transformers(model)
    return model


def dequantize(model: nn.Module) -> Any:
    """Replaces each quantized layer by a float one with the same weights. Returns the model.

    For one layer alone, it returns a new one.
    """
    if isinstance(model, QuantizedModule):
        return inherit(model._as_float(), model)
    modules = dict(model.named_modules(remove_duplicate=False))
    floats: dict[nn.Module, nn.Module] = {}
    for name, module in modules.items():
        if isinstance(module, QuantizedModule) and module not in floats:
            with naming(name):
                floats[module] = dequantize(module)
    if not floats:
        raise Error(f"this {type(model).__name__} contains no quantized layer")
    replace(model, {name: floats[old] for name, old in modules.items() if old in floats})
    _tell_transformers(model)
    return model


def float_layers(
    model: nn.Module, ignore: str | Iterable[str], codebook: str | None
) -> dict[str, nn.Module]:
    """The layers to quantize, under each of their names. Experts take no codebook."""
    layers = {
        name: module
        for name, module in model.named_modules(remove_duplicate=False)
        if name and (_is_replaceable(module) or stacks_of(module))
    }
    left = _adapters(model) | routers_of(model)
    left.update(filter(stacks_of, layers.values() if codebook is not None else ()))
    if all(module in left for module in layers.values()):
        raise Error(
            f"this {type(model).__name__} contains no float Linear or EmbeddingBag; "
            "for one layer alone, use from_float"
        )
    left |= {layers[name] for name in ignored(layers, ignore)}
    return {name: module for name, module in layers.items() if module not in left}


def heads_of(model: nn.Module) -> set[str]:
    """The names of the modules that transformers models have beyond their bodies."""
    heads: set[nn.Module] = set()
    for owner in transformers_models(model).values():
        heads |= set(owner.modules()) - set(owner.base_model.modules())
        heads.add(owner.get_output_embeddings())  # T5's is in its body
    return {name for name, module in model.named_modules() if module in heads}


def transformers_models(model: nn.Module) -> dict[str, Any]:
    """Those among its modules, outer ones first. Only a caller who has one has imported them."""
    kind = getattr(sys.modules.get("transformers.modeling_utils"), "PreTrainedModel", ())
    return {name: module for name, module in model.named_modules() if isinstance(module, kind)}


def replace(model: nn.Module, layers: Mapping[str, nn.Module]) -> None:
    untie(model, layers)
    for old, new in {model.get_submodule(name): new for name, new in layers.items()}.items():
        hand_over_hooks(new, old)
    for name, layer in layers.items():
        parent, _, child = name.rpartition(".")
        owner = model.get_submodule(parent)
        owner._modules[child] = layer
        if child == "base_layer" and hasattr(owner, "fan_in_fan_out"):
            vars(owner)["fan_in_fan_out"] = is_conv1d(layer)  # peft's word for weights [K, N]


def untie(model: nn.Module, layers: Iterable[str]) -> None:
    """Or transformers' tie_weights() would give a quantized head the table's floats again."""
    gone = {f"{name}.weight" for name in layers}
    for name, owner in transformers_models(model).items():
        ties, prefix = getattr(owner, "all_tied_weights_keys", {}), f"{name}." if name else ""
        kept = {
            target: source
            for target, source in ties.items()
            if gone.isdisjoint([prefix + target, prefix + source])
        }
        if kept != ties:
            owner._tied_weights_keys, owner.all_tied_weights_keys = dict(kept), kept


def _tell_transformers(model: nn.Module) -> None:
    if "transformers.modeling_utils" in sys.modules:
        from ._quantizer import enrol

        enrol(model)


def _is_replaceable(module: nn.Module) -> bool:
    """A subclass may compute something else, as routers do, or be read by its parent."""
    return is_plain_linear(type(module)) or type(module) is nn.EmbeddingBag or is_conv1d(module)


def _adapters(model: nn.Module) -> set[nn.Module]:
    """peft's must go on training."""
    found: set[nn.Module] = set()
    for module in model.modules():
        children = dict(module.named_children())
        names = {*getattr(type(module), "adapter_layer_names", ())}
        if hasattr(module, "parameter_name"):  # peft's wrapper of a stack reads it as floats
            names.add("base_layer")
        if hasattr(module, "peft_config"):
            names.add("prompt_encoder")
        for name in names & children.keys():
            found.update(children[name].modules())
    return found
