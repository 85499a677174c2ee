"""Builds a transformers model from a quantized folder."""

import re
import warnings
from os import PathLike
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from .._checkpoint.checkpoint import Checkpoint
from .._checkpoint.files import read_json
from .._checkpoint.layer import StoredLayer
from .._checkpoint.quip import fused_parts
from .._checkpoint.settings import Settings
from .._context import Context
from .._errors import Error, Status
from ._devices import DeviceLike, context, from_numpy
from ._linear import Linear, matrix_of
from ._quantize import replace
from ._skeleton import Renamer, build_skeleton

# Older releases of transformers saved these buffers, which a model now computes.
_OBSOLETE = r"\.(inv_freq|position_ids|masked_bias|attn\.bias|attention\.bias)$"


def from_pretrained(
    name: str | PathLike[str],
    device: DeviceLike | None = None,
    dtype: torch.dtype | None = None,
    *,
    revision: str | None = None,
    **config: Any,
) -> Any:
    """A transformers model, ready to generate, from a quantized folder or a name on the Hub.

    Its quantized layers never exist as floats. `device` is the GPU if there is one, and `dtype`,
    that of the other tensors, is the folder's. Other arguments replace settings of config.json.
    """
    folder = _find(name, revision)
    checkpoint = Checkpoint(folder)
    if not checkpoint.layers:
        raise Error(
            f"{name} has no quantized layer; run `qkernels quantize` on it, "
            "or load it with transformers and call qkernels.torch.quantize"
        )
    ctx = context(device if device is not None else "cuda" if torch.cuda.is_available() else "cpu")
    settings = Settings(checkpoint.config, str(folder / "config.json"))
    model = build_skeleton(checkpoint.config, settings.place, dtype, config)
    loader = _Loader(model, checkpoint, ctx)
    for layer in checkpoint.layers.values():
        loader.place(layer, settings)
    loader.fill_tensors()

    model.config.name_or_path = model.name_or_path = str(name)
    if model.can_generate() and (file := folder / "generation_config.json").exists():
        model.generation_config = model.generation_config.from_dict(read_json(file))
    return model.to(ctx.device).eval()


class FusedPart(nn.Module):
    """Some outputs of a QuIP# layer that cannot be taken apart. It computes them all."""

    def __init__(self, whole: Linear, rows: slice) -> None:
        super().__init__()
        self._whole = (whole,)  # not a child, or each part would move it and save it
        self.rows = rows

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self._whole[0](x)
        return y[..., self.rows]


class _Loader:
    def __init__(self, model: Any, checkpoint: Checkpoint, ctx: Context) -> None:
        self._model = model
        self._tensors = checkpoint.tensors
        self._ctx = ctx
        self._dtype = model.config.dtype
        self._modules: dict[str, nn.Module] = dict(model.named_modules(remove_duplicate=False))
        self._slots: dict[str, Tensor] = model.state_dict(keep_vars=True)
        self._in_model = Renamer(model)
        self._unused = dict.fromkeys(checkpoint.tensors)

    def place(self, layer: StoredLayer, settings: Settings) -> None:
        name = self._in_model(f"{layer.name}.weight").removesuffix(".weight")
        parent = name.rpartition(".")[0]
        n, k = layer.shape
        is_fused = layer.layout == "quip" and name not in self._modules
        parts = fused_parts(name, settings) if is_fused else {}
        shapes = {f"{parent}.{part}": (rows, k) for part, rows in parts.items()} or {name: (n, k)}
        for replaced, shape in shapes.items():
            self._vacate(replaced, shape, layer.name)
            if parts:
                self._slots.pop(f"{replaced}.bias", None)

        linear = Linear.from_weights(layer.pack(self._ctx), dtype=self._dtype)
        if f"{name}.bias" in self._slots:
            linear.register_parameter("bias", self._modules[name]._parameters["bias"])
        elif (bias := f"{layer.name}.bias") in self._tensors:
            del self._unused[bias]
            if self._tensors[bias].any():  # AutoGPTQ saves zeros for a layer that has none
                linear.bias = nn.Parameter(self._read(bias, (n,), self._dtype))
        modules: dict[str, nn.Module] = {name: linear}
        first = 0
        for part, rows in parts.items():
            modules[f"{parent}.{part}"] = FusedPart(linear, slice(first, first + rows))
            first += rows
        replace(self._model, modules)

    def fill_tensors(self) -> None:
        """Tied parameters are one object, of which a folder usually holds one name."""
        stored = {self._in_model(name): name for name in self._unused}
        any_name = {id(slot): stored[name] for name, slot in self._slots.items() if name in stored}
        loaded: dict[str, Tensor] = {}
        for name, slot in self._slots.items():
            source = stored.get(name) or any_name.get(id(slot))
            if source is None:
                if slot.is_meta:
                    raise Error(f"the folder has no {name}, which the model needs")
                continue
            if source not in loaded:
                value = self._read(source, slot.shape, slot.dtype)
                is_parameter = isinstance(slot, nn.Parameter)
                loaded[source] = nn.Parameter(value, slot.requires_grad) if is_parameter else value
            owner, _, attribute = name.rpartition(".")
            setattr(self._model.get_submodule(owner), attribute, loaded[source])
        self._report([name for name in self._unused if name not in loaded])

    def _vacate(self, name: str, shape: tuple[int, int], stored_name: str) -> None:
        matrix = matrix_of(self._modules[name]) if name in self._modules else None
        if matrix is None:
            raise Error(
                f"{stored_name} is quantized, but a {type(self._model).__name__} "
                f"has no linear layer {name}",
                Status.UNSUPPORTED,
            )
        if matrix.shape != shape:
            raise _wrong_shape(stored_name, shape, matrix.shape)
        del self._slots[f"{name}.weight"]

    def _read(self, name: str, shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
        tensor = from_numpy(self._tensors[name])
        if tensor.shape != shape:
            raise _wrong_shape(name, tensor.shape, shape)
        return tensor.to(self._ctx.device, dtype)

    def _report(self, unused: list[str]) -> None:
        harmless = [_OBSOLETE, *(self._model._keys_to_ignore_on_load_unexpected or ())]
        unused = [name for name in unused if not any(re.search(one, name) for one in harmless)]
        kind = type(self._model).__name__
        for name in unused:
            if name.endswith(".scales"):
                message = f"{name} is AWQ's scaling of an activation, which a {kind} cannot apply"
                raise Error(message, Status.UNSUPPORTED)
        if unused:
            warnings.warn(f"a {kind} has no place for {', '.join(unused[:5])}", stacklevel=4)


def _wrong_shape(name: str, shape: tuple[int, ...], wanted: tuple[int, ...]) -> Error:
    return Error(f"{name} has shape {tuple(shape)}, but config.json implies {tuple(wanted)}")


def _find(name: str | PathLike[str], revision: str | None) -> Path:
    if not isinstance(name, str) or Path(name).exists():
        return Path(name)
    from huggingface_hub import snapshot_download

    wanted = ["*.json", "*.safetensors"]
    try:
        snapshot = snapshot_download(
            name, revision=revision, allow_patterns=wanted, ignore_patterns="*/*"
        )
    except Exception as error:  # the Hub's client and its HTTP library share no base class
        reason = str(error).strip().partition("\n")[0]
        raise Error(f"{name} is not a folder, and cannot be had from the Hub: {reason}") from error
    return Path(snapshot)
