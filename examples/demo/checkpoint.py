"""Reads a Hugging Face model folder, and says what is wrong with a bad one."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import ml_dtypes
import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

Array = NDArray[Any]
Setting = TypeVar("Setting", int, float, str, bool)

_FLOATS = (np.float16, ml_dtypes.bfloat16, np.float32)
_WANTED = {int: "a positive integer", float: "a positive number", str: "text", bool: "a boolean"}


class DemoError(Exception):
    """A problem that the user can put right, reported without a traceback."""


@dataclass(frozen=True)
class Checkpoint:
    config: dict[str, Any]
    tensors: dict[str, Array]

    def setting(self, name: str, kind: type[Setting], default: Setting | None = None) -> Setting:
        value = self.config.get(name)
        if value is None:
            value = default
        if value is None:
            raise DemoError(f"config.json has no {name}")
        if kind is float and type(value) is int:
            value = float(value)
        if type(value) is not kind or (kind in (int, float) and not float(value) > 0):
            raise DemoError(f"{name} in config.json is {value!r}, but must be {_WANTED[kind]}")
        return kind(value)

    def require_setting(self, name: str, supported: object) -> None:
        """Refuses a variant of the architecture that would otherwise run and give nonsense."""
        value = self.config.get(name, supported)
        if value != supported:
            raise DemoError(
                f"{name} in config.json is {json.dumps(value)}, "
                f"but the demo runs only {json.dumps(supported)}"
            )

    def tensor(self, name: str, *shape: int) -> Array:
        if name not in self.tensors:
            raise DemoError(f"the model's safetensors files have no {name}")
        tensor = self.tensors[name]
        if tensor.shape != shape:
            raise DemoError(f"{name} has shape {tensor.shape}, but config.json implies {shape}")
        if tensor.dtype not in _FLOATS:
            raise DemoError(f"{name} is {tensor.dtype}, but must be float16, bfloat16 or float32")
        return tensor

    def vector(self, name: str, size: int) -> Array:
        return self.tensor(name, size).astype(np.float32)


def read_checkpoint(folder: Path) -> Checkpoint:
    if not folder.is_dir():
        raise DemoError(f"{folder} is not a folder")
    config = read_json(folder / "config.json")
    if config.get("quantization_config"):
        raise DemoError(f"{folder} is already quantized, but the demo needs float weights")
    files = sorted(folder.glob("[!.]*.safetensors"))
    if not files:
        raise DemoError(f"{folder} has no .safetensors file")
    tensors: dict[str, Array] = {}
    for file in files:
        tensors |= read_safetensors(file)[0]
    return Checkpoint(config, tensors)


def read_json(file: Path) -> dict[str, Any]:
    try:
        content = json.loads(file.read_bytes())  # given bytes, it honours a byte-order mark
    except OSError as error:
        raise DemoError(f"cannot read {file}: {error.strerror}") from None
    except ValueError as error:
        raise DemoError(f"{file} is not valid JSON: {error}") from None
    if not isinstance(content, dict):
        raise DemoError(f"{file} must hold a JSON object")
    return content


def read_safetensors(file: Path) -> tuple[dict[str, Array], dict[str, str]]:
    """A file's tensors and its metadata."""
    try:
        with safe_open(file, framework="numpy") as content:
            names = content.keys()
            return {name: content.get_tensor(name) for name in names}, content.metadata() or {}
    # The last two come from element types that numpy lacks.
    except (OSError, SafetensorError, TypeError, AttributeError) as error:
        raise DemoError(f"cannot read {file}: {error}") from None
