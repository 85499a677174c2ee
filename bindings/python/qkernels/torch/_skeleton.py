"""A transformers model whose parameters have shapes, but no memory yet, and their names."""

import threading
from typing import Any

import torch
from torch import nn
from torch.nn.modules.module import register_module_parameter_registration_hook

from .._checkpoint.checkpoint import QUANTIZATION_KEYS
from .._checkpoint.settings import Settings
from .._errors import Error, Status

_DTYPES = {"float16": torch.float16, "bfloat16": torch.bfloat16, "float32": torch.float32}


def build_skeleton(
    stored: dict[str, Any], place: str, dtype: torch.dtype | None, options: dict[str, Any]
) -> Any:
    """`options` replace settings of the `stored` config."""
    import transformers

    settings = Settings(stored, place)
    model_type = settings.get("model_type", str).lower()
    if model_type not in transformers.CONFIG_MAPPING:
        raise Error(
            f"model_type in {settings.place} is {model_type!r}, which transformers "
            f"{transformers.__version__} does not have; a folder's own code is never run",
            Status.UNSUPPORTED,
        )
    dtype = dtype or _DTYPES[settings.choice(("dtype", "torch_dtype"), _DTYPES, "float16")]
    outdated = (*QUANTIZATION_KEYS, "model_type", "dtype", "torch_dtype")
    values = {name: value for name, value in stored.items() if name not in outdated}
    config, unknown = transformers.CONFIG_MAPPING[model_type].from_dict(
        values, return_unused_kwargs=True, **options
    )
    if unknown:
        raise Error(f"{next(iter(unknown))} is not a setting of a {model_type} model")
    names = [name for name in settings.texts("architectures") if hasattr(transformers, name)]
    build = (
        getattr(transformers, names[0])._from_config
        if names
        else transformers.AutoModelForCausalLM.from_config
    )
    # Building on the meta device would also lose the buffers that no checkpoint holds.
    builder = threading.get_ident()

    def without_memory(_module: nn.Module, _name: str, parameter: nn.Parameter) -> Any:
        if parameter.is_meta or threading.get_ident() != builder:
            return parameter
        return nn.Parameter(parameter.to("meta"), parameter.requires_grad)

    with register_module_parameter_registration_hook(without_memory):
        return build(config, dtype=dtype)


class Renamer:
    """Gives the name that a folder's tensor has in the model."""

    def __init__(self, model: Any) -> None:
        from transformers.conversion_mapping import get_model_conversion_mapping
        from transformers.core_model_loading import WeightRenaming

        steps = get_model_conversion_mapping(model)
        self._renamings = [step for step in steps if isinstance(step, WeightRenaming)]
        self._names = set(model.state_dict())
        self._roots = {name.partition(".")[0] for name in self._names}
        self._body: str = model.base_model_prefix

    def __call__(self, name: str) -> str:
        if name in self._names:
            return name
        for renaming in self._renamings:  # files keep the names that a model first had
            name, _ = renaming.rename_source_key(name)
        # A folder that was saved from a model without its head lacks the prefix of the body.
        return name if name.partition(".")[0] in self._roots else f"{self._body}.{name}"
