"""Makes save_pretrained right for a model into which quantized layers were put by hand.

A layer cannot find its model, and transformers has no hook before it writes a float model's config.
So that method is wrapped, once the program has imported it. A float model passes through unchanged.
"""

import sys
from functools import cache, wraps
from inspect import signature
from typing import Any

import torch
from torch.nn.modules.module import register_module_module_registration_hook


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
        return save(*call.args, **call.kwargs)

    base.save_pretrained = save_pretrained


watch_saving()
register_module_module_registration_hook(watch_saving)  # it runs as any model is built
