"""Finds a folder's format from its config files, and its layers from their tensors."""

from collections.abc import Callable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from .._context import Context
from .._errors import Error
from .._weights import Weights
from . import compressed_tensors, gptq
from .awq import Awq
from .files import Entry, LazyTensors, find_tensors, read_json
from .layer import Format, Module, StoredLayer
from .quip import Quip
from .settings import Settings
from .state import State, lacking, looks_saved

# Where config.json may describe the quantization.
QUANTIZATION_KEYS = ("quantization_config", "compression_config", "quip_params")

_OWN_FILES = {"quantize_config.json": "gptq", "quant_config.json": "awq"}  # and their usual method
_METHOD = ("quant_method", "method")
_METHODS: dict[str, Callable[[Settings], Format]] = {
    "gptq": gptq.Gptq,
    "awq": Awq,
    compressed_tensors.METHOD: compressed_tensors.CompressedTensors,
}
_MARKERS = {form.MARKER for form in (gptq.Gptq, Awq, compressed_tensors.CompressedTensors, Quip)}


class Checkpoint:
    """A Hugging Face model folder, checked but not yet read.

    `config` is its config.json, `layers` has each quantized module, and `tensors` has all the other
    tensors, each read whenever it is asked for.
    """

    def __init__(self, folder: str | PathLike[str]) -> None:
        folder = Path(folder)
        if not folder.is_dir():
            raise Error(f"{folder} is not a folder")
        self.config = _read_config(folder)
        form = _format_of(folder, self.config)
        entries = find_tensors(folder)
        self.layers: dict[str, StoredLayer] = {}
        self._others = dict(entries)
        for name in entries:
            prefix, _, tensor = name.rpartition(".")
            module = Module(prefix, entries)
            if form and tensor == form.MARKER:
                self._add(form, module)
            elif tensor == State.MARKER and not lacking(module):
                self._add(State(), module)
        _require_no_codes(self._others, folder)
        _require_no_remains(self._others, form)
        self.tensors: Mapping[str, NDArray[Any]] = LazyTensors(self._others)

    def _add(self, form: Format, module: Module) -> None:
        self.layers[module.name] = form.layer(module)
        for entry in module.taken.values():
            self._others.pop(entry.name, None)


def load_checkpoint(
    folder: str | PathLike[str], ctx: Context | None = None
) -> dict[str, Weights | NDArray[Any]]:
    """Weights for each quantized module of a folder, and a numpy array for every other tensor.

    It reads GPTQ, AWQ, compressed-tensors and QuIP# folders, and holds one layer's tensors at a
    time. Without `ctx` it takes the GPU if there is one.
    """
    checkpoint = Checkpoint(folder)
    ctx = ctx or Context()
    packed = {name: layer.pack(ctx) for name, layer in checkpoint.layers.items()}
    return {**packed, **checkpoint.tensors}


def _read_config(folder: Path) -> dict[str, Any]:
    file = folder / "config.json"
    if not file.exists() and any((folder / name).exists() for name in _OWN_FILES):
        return {}
    return read_json(file)


def _format_of(folder: Path, config: dict[str, Any]) -> Format | None:
    model = Settings(config, str(folder / "config.json"))
    if "quip_params" in model.values:
        return Quip(model.section("quip_params"), model)
    sections = [
        owner.section(key)
        for owner in (model, model.section("text_config"))
        for key in QUANTIZATION_KEYS
        if owner.values.get(key)
    ]
    settings = sections[0] if sections else None
    for name, usual_method in _OWN_FILES.items():
        if (folder / name).exists():
            own = Settings(read_json(folder / name), str(folder / name))
            own.values.setdefault(_METHOD[0], own.values.get(_METHOD[1], usual_method))
            settings = _merge(own, settings) if settings else own
            break
    return _METHODS[settings.choice(_METHOD, _METHODS)](settings) if settings else None


def _merge(own: Settings, general: Settings) -> Settings:
    """config.json has the last word, but often lacks what tells a GPTQ file's version."""
    merged = own.overridden_by(general)
    if merged.choice(_METHOD, _METHODS) == "gptq":
        spellings = {"checkpoint_format", "format"}
        stated = [one for one in (own, general) if spellings & one.values.keys()]
        if len({gptq.version_of(one) for one in stated}) > 1:
            raise Error(f"{own.place} and {general.place} disagree on the version of GPTQ")
    return Settings(merged.values, f"{general.place} or {Path(own.place).name}")


def _require_no_codes(entries: Mapping[str, Entry], folder: Path) -> None:
    for name in entries:
        if name.rpartition(".")[2] in _MARKERS:
            raise Error(f"{name} is quantized, but no config in {folder} describes such a tensor")


def _require_no_remains(entries: Mapping[str, Entry], form: Format | None) -> None:
    for name in entries:
        prefix, _, tensor = name.rpartition(".")
        module = Module(prefix, entries)
        lost = [form.MARKER] if form and tensor == form.COMPANION else []
        if lost := lost or (lacking(module) if looks_saved(module) else []):
            raise Error(f"the folder has {name}, but not the {prefix}.{lost[0]} that goes with it")
