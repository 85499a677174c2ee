"""Quantizes a model's layers in place."""

from collections.abc import Iterable, Mapping
from typing import TypeVar

from torch import nn

from .._checkpoint.layer import naming
from .._errors import Error
from .._names import ignored
from ._embedding_bag import EmbeddingBag
from ._linear import Linear, matrix_of

Model = TypeVar("Model", bound=nn.Module)


def quantize(
    model: Model,
    bits: int | None = None,
    group_size: int | None = None,
    symmetric: bool = True,
    *,
    codebook: str | None = None,
    ignore: str | Iterable[str] = (),
) -> Model:
    """Replaces each linear layer, the head included, and each EmbeddingBag. Returns the model.

    The scheme is as in `Context.quantize`. `ignore` names layers to leave in float, with * for any
    text. After an error, the model is as it was. On the meta device the new layers are empty, for
    `load_state_dict` to fill.
    """
    layers = {
        name: module
        for name, module in model.named_modules(remove_duplicate=False)
        if name and is_replaceable(module)
    }
    if not layers:
        raise Error(
            f"this {type(model).__name__} contains no float Linear or EmbeddingBag; "
            "for one layer alone, use from_float"
        )
    left = {layers[name] for name in ignored(layers, ignore)}
    quantized: dict[nn.Module, nn.Module] = {}
    for name, module in layers.items():
        if module in left or module in quantized:
            continue
        with naming(name):
            quantized[module] = (
                EmbeddingBag.from_float(module, 4 if bits is None else bits)
                if isinstance(module, nn.EmbeddingBag)
                else Linear.from_float(module, bits, group_size, symmetric, codebook=codebook)
            )
    replace(model, {name: quantized[old] for name, old in layers.items() if old in quantized})
    return model


def is_replaceable(module: nn.Module) -> bool:
    """A subclass may compute something else, as routers do, or be read by its parent."""
    if isinstance(module, nn.Linear | nn.EmbeddingBag):
        return type(module) in (nn.Linear, nn.EmbeddingBag)
    return matrix_of(module) is not None


def replace(model: nn.Module, layers: Mapping[str, nn.Module]) -> None:
    for name, layer in layers.items():
        model.set_submodule(name, layer)
    # transformers' tie_weights() would try to give a quantized head the embedding's floats again.
    if isinstance(ties := getattr(model, "_tied_weights_keys", None), dict):
        gone = {f"{name}.weight" for name in layers}
        kept = {target: source for target, source in ties.items() if not gone & {target, source}}
        vars(model)["_tied_weights_keys"] = kept
