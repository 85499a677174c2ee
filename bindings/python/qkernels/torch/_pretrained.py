"""Has transformers build a model from a quantized folder."""

import json
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

from .._checkpoint.checkpoint import Checkpoint
from .._errors import Error, Status
from .._layouts import choice
from .._matmul import X_PRECISIONS
from ._devices import DeviceLike, context
from ._experts import Experts
from ._linear import Linear
from ._quantize import heads_of

_QUANTIZATION_KEYS = ("quantization_config", "compression_config", "quip_params")
_HUB_OPTIONS = ("cache_dir", "force_download", "local_files_only", "token")


def from_pretrained(
    name: str | PathLike[str],
    device: DeviceLike | None = None,
    dtype: torch.dtype | None = None,
    *,
    revision: str | None = None,
    x_precision: str | None = "auto",
    **options: Any,
) -> Any:
    """A transformers model, ready to generate, from a quantized folder or a name on the Hub.

    Its quantized layers never exist as floats. `device` is the GPU if there is one, and `dtype`,
    that of the other tensors, is the folder's. Each layer's `x_precision` is what the folder asks
    for; or None for all, or "fp8" or "int8" for all but the head. Other arguments, such as
    `device_map` or a setting of config.json, are those of transformers' from_pretrained.
    """
    import transformers

    from ._quantizer import Config, enrol
    from ._stored import Stored

    if x_precision is not None:
        choice(x_precision, "x_precision", {"auto": 0, **X_PRECISIONS})
    for option in ("variant", "gguf_file"):  # transformers is given tensors, and would ignore these
        if options.get(option) is not None:
            raise Error(
                f"{option} is {options[option]!r}, but only a folder's own weights can be loaded",
                Status.UNSUPPORTED,
            )
    hub = {option: options.pop(option) for option in _HUB_OPTIONS if option in options}
    folder = _find(name, options.pop("subfolder", None) or "", revision=revision, **hub)
    has_adapter = (folder / "adapter_config.json").exists()
    checkpoint = Checkpoint(folder, ignore_adapter=has_adapter)
    if not checkpoint.layers:
        raise Error(
            f"{name} has no quantized layer; run `qkernels quantize` on it, or load it with "
            "transformers and quantization_config=qkernels.torch.Config()"
        )
    if options.get("device_map") is None:
        usual = "cuda" if torch.cuda.is_available() else "cpu"
        device = torch.device(context(usual if device is None else device).device)
    elif device is not None:
        raise Error("device and device_map are both given, but only one may be")
    config, options = _float_config(checkpoint.config, folder, options)
    if (file := folder / "generation_config.json").exists():
        generation = transformers.GenerationConfig.from_dict(json.loads(file.read_bytes()))
        options.setdefault("generation_config", generation)

    # transformers would look for only some of the files that the reader takes.
    stored = Stored(checkpoint, device)
    model, report = _class_of(config).from_pretrained(
        None,
        config=config,
        state_dict=stored.state,
        quantization_config=stored,
        dtype=dtype or config.dtype or torch.float16,
        output_loading_info=True,
        **options,
    )
    model.hf_quantizer.quantization_config = Config()  # lets go of the files
    whole, model = model, _what_was_loaded(model, report)
    if x_precision != "auto":
        _permit(model, x_precision)
    if model is not whole or x_precision != "auto":
        enrol(model)
    model.config.name_or_path = model.name_or_path = str(name)
    if device is not None:
        model.to(device)
    if has_adapter:
        _load_adapter(model, folder)
    return model


def _load_adapter(model: Any, folder: Path) -> None:
    """transformers would only log the weights that it finds no place for."""
    unused = model.load_adapter(str(folder)).unexpected_keys
    if lost := sorted(key for key in unused if ".lora_" in key):
        raise Error(
            f"the adapter has {lost[0]}, for which the quantized model has no place; "
            "quantized experts take no adapters",
            Status.UNSUPPORTED,
        )


def _permit(model: Any, x_precision: str | None) -> None:
    heads = heads_of(model)
    for name, module in model.named_modules():
        if isinstance(module, Linear | Experts):
            module.x_precision = None if name in heads else x_precision


def _float_config(
    stored: dict[str, Any], folder: Path, options: dict[str, Any]
) -> tuple[Any, dict[str, Any]]:
    """The config without its quantization, for which transformers would use its own quantizer."""
    import transformers

    model_type = str(stored.get("model_type")).lower()
    if model_type not in transformers.CONFIG_MAPPING:
        raise Error(
            f"model_type in {folder / 'config.json'} is {stored.get('model_type')!r}, which "
            f"transformers {transformers.__version__} does not have; "
            "a folder's own code is never run",
            Status.UNSUPPORTED,
        )

    def stripped(value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        return {key: stripped(item) for key, item in value.items() if key not in _QUANTIZATION_KEYS}

    with TemporaryDirectory() as scratch:  # transformers decodes a config only from a file
        file = Path(scratch, "config.json")
        file.write_text(json.dumps(stripped(stored) | {"model_type": model_type}))
        config, unused = transformers.AutoConfig.from_pretrained(
            file, **options | {"return_unused_kwargs": True, "trust_remote_code": False}
        )
    return config, {name: value for name, value in unused.items() if name in options}


def _class_of(config: Any) -> Any:
    import transformers

    for name in config.architectures or ():
        if hasattr(transformers, name):
            return getattr(transformers, name)
    if type(config) not in transformers.MODEL_FOR_CAUSAL_LM_MAPPING:
        raise Error(
            f"architectures is {config.architectures}, but must name a class of transformers"
        )
    return transformers.MODEL_FOR_CAUSAL_LM_MAPPING[type(config)]


def _what_was_loaded(model: Any, report: dict[str, Any]) -> Any:
    """transformers fills what a folder lacks with random numbers. An embedder lacks the head."""
    for name in sorted(report["unexpected_keys"]):
        if name.endswith(".scales"):
            raise Error(
                f"{name} is AWQ's scaling of an activation, "
                f"which a {type(model).__name__} cannot apply",
                Status.UNSUPPORTED,
            )
    missing, prefix = set(report["missing_keys"]), f"{model.base_model_prefix}."
    if not missing:
        return model
    head = {name for name, _ in model.named_parameters() if not name.startswith(prefix)}
    if model.base_model is not model and missing == head:
        return model.base_model
    raise Error(f"the folder has no {min(missing)}, which the model needs")


def _find(name: str | PathLike[str], subfolder: str, **hub: Any) -> Path:
    if not isinstance(name, str) or Path(name).exists():
        return Path(name, subfolder)
    from huggingface_hub import snapshot_download

    *wanted, deeper = (str(Path(subfolder, files)) for files in ("*.json", "*.safetensors", "*/*"))
    try:
        snapshot = snapshot_download(name, allow_patterns=wanted, ignore_patterns=deeper, **hub)
    except Exception as error:  # the Hub's client and its HTTP library share no base class
        reason = str(error).strip().partition("\n")[0]
        raise Error(f"{name} is not a folder, and cannot be had from the Hub: {reason}") from error
    return Path(snapshot, subfolder)
