"""Reads a Hugging Face model folder, and says what is wrong with a bad one."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

import qkernels

Array = NDArray[Any]
Matrix = Array | qkernels.StoredLayer  # [N, K], as floats or already quantized
Setting = TypeVar("Setting", int, float, str, bool)

_FLOATS = (np.float16, ml_dtypes.bfloat16, np.float32)
_WANTED = {int: "a positive integer", float: "a positive number", str: "text", bool: "a boolean"}


class DemoError(Exception):
    """A problem that the user can put right, reported without a traceback."""


@dataclass(frozen=True)
class Checkpoint:
    config: dict[str, Any]
    tensors: dict[str, Array]
    layers: dict[str, qkernels.StoredLayer] = field(default_factory=dict)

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
        _require_shape(name, tensor.shape, shape)
        if tensor.dtype not in _FLOATS:
            raise DemoError(f"{name} is {tensor.dtype}, but must be float16, bfloat16 or float32")
        return tensor

    def matrix(self, module: str, n: int, k: int, transposed: bool = False) -> Matrix:
        """A linear layer's weights. Only floats are ever stored `transposed`."""
        if module in self.layers:
            _require_shape(module, self.layers[module].shape, (n, k))
            return self.layers[module]
        name = f"{module}.weight"
        return self.tensor(name, k, n).T if transposed else self.tensor(name, n, k)

    def vector(self, name: str, size: int) -> Array:
        return self.tensor(name, size).astype(np.float32)


def _require_shape(name: str, shape: tuple[int, ...], implied: tuple[int, ...]) -> None:
    if shape != implied:
        raise DemoError(f"{name} has shape {shape}, but config.json implies {implied}")


def read_checkpoint(folder: Path) -> Checkpoint:
    stored = qkernels.Checkpoint(folder)
    return Checkpoint(stored.config, dict(stored.tensors), stored.layers)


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
