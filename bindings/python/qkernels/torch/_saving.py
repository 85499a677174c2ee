"""Makes save_pretrained right for a model into which quantized layers were put by hand.

A layer cannot find its model, and transformers has no hook before it writes a float model's config.
So that method is wrapped, once the program has imported it. A float model passes through
unchanged, unless it was built from the config of a quantized one.
"""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache, wraps
from inspect import signature
from typing import Any

import torch
from torch.nn.modules.module import register_module_module_registration_hook

from .._checkpoint.compressed_tensors import METHOD


def watch_saving(*_: object) -> None:
    if not torch.compiler.is_compiling():
        modeling = sys.modules.get("transformers.modeling_utils")
        if base := getattr(modeling, "PreTrainedModel", None):
            _wrap(base)


@cache
def _wrap(base: Any) -> None:
    save = base.save_pretrained

    @wraps(save)
    def save_pretrained(model: Any, *args: Any, **kwargs: Any) -> Any:
        from ._module import QuantizedModule  # which imports this file

        call = signature(save).bind(model, *args, **kwargs)
        if any(isinstance(module, QuantizedModule) for module in model.modules()):
            from ._quantizer import prepare_to_save

            call.arguments["state_dict"] = prepare_to_save(model, call.arguments.get("state_dict"))
        elif _only_claims_codes(model, call.arguments.get("state_dict")):
            with _without_quantization(model.config):
                return save(*call.args, **call.kwargs)
        return save(*call.args, **call.kwargs)

    base.save_pretrained = save_pretrained


def _only_claims_codes(model: Any, state: Iterable[str] | None) -> bool:
    """transformers would leave the layers of such a folder random."""
    claim = getattr(getattr(model, "config", None), "quantization_config", None)
    if not isinstance(claim, dict) or claim.get("quant_method") != METHOD:
        return False
    if getattr(model, "hf_quantizer", None) is not None:
        return False
    names = model.state_dict() if state is None else state
    return not any(name.endswith((".weight_scale", ".codes")) for name in names)


@contextmanager
def _without_quantization(config: Any) -> Iterator[None]:
    """The quantized model may have the same object."""
    claim = vars(config).pop("quantization_config")
    try:
        yield
    finally:
        config.quantization_config = claim


watch_saving()
register_module_module_registration_hook(watch_saving)  # it runs as any model is built
