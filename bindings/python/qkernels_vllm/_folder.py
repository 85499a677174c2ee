"""The model's folder: which layers are quantized, and of which tensors each is made."""

import re
import warnings
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from torch import Tensor
from vllm.config import get_current_vllm_config
from vllm.model_executor.models.utils import WeightsMapper
from vllm.transformers_utils.repo_utils import hf_api

from qkernels import Checkpoint, Error, Status, StoredLayer


class Folder:
    """Layers have the names that the files give them. A *role* is the rest of a tensor's name."""

    def __init__(self, model: str, revision: str | None) -> None:
        self._config = get_current_vllm_config()
        self._is_draft = model != self._config.model_config.model
        path = self._open(model, revision)
        self.layers = self._checkpoint.layers
        if not self.layers:
            raise Error(f"{model} has no quantized layer; run `qkernels quantize` on it")
        if any(layer.layout == "quip" for layer in self.layers.values()):
            raise Error(f"{model} has QuIP# layers, which vLLM cannot shard", Status.UNSUPPORTED)
        self._in_vllm = {name: name for name in self.layers}
        self._files: dict[str, dict[str, Any]] = {name: {} for name in self.layers}
        self._compared: set[str] = set()
        self.taken: set[str] = set()  # by the plugin's methods
        for file in path.glob("*.safetensors"):
            opened = safe_open(file, "pt")
            for name in opened.keys() - self._checkpoint.entries.keys():  # type: ignore[no-untyped-call]
                if layer := self._owner_of(name):
                    self._files[layer][name.removeprefix(f"{layer}.")] = opened

    def rename(self, mapper: WeightsMapper) -> None:
        renamed = mapper.apply_dict({f"{key}.weight": name for key, name in self._in_vllm.items()})
        self._in_vllm |= {key.removesuffix(".weight"): name for key, name in renamed.items()}

    def find(self, prefix: str) -> str | None:
        """The quantized layer that vLLM knows by this name."""
        return self._in_vllm.get(prefix)

    def first_under(self, prefix: str) -> str | None:
        return next((name for name in self._in_vllm if name.startswith(f"{prefix}.")), None)

    def roles(self, layer: str) -> list[str]:
        return list(self._files[layer])

    def tensor(self, layer: str, role: str) -> Tensor:
        tensor: Tensor = self._files[layer][role].get_tensor(f"{layer}.{role}")
        return tensor

    def require_unchanged(self, layer: str, role: str, tensor: Tensor) -> None:
        """Some models rearrange what they load as if it were floats. One layer of a kind tells."""
        if (kind := re.sub(r"\d+", "", f"{layer}.{role}")) not in self._compared:
            stored = self.tensor(layer, role)
            if stored.shape != tensor.shape or not _bytes(stored).equal(_bytes(tensor)):
                raise rearranged(f"{layer}.{role}")
            self._compared.add(kind)

    def attach(self, layer: str, tensors: Mapping[str, Tensor]) -> StoredLayer:
        current = self._config.model_config
        if not self._is_draft and current.model != self._model:  # a reload from another folder
            self._open(current.model, current.revision)
        named = {f"{layer}.{role}": tensor for role, tensor in tensors.items()}
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # opening the folder has given them
            return self._checkpoint.attach(named).layers[layer]

    def weight_mapper(self) -> WeightsMapper:
        roles = {role for files in self._files.values() for role in files if "." in role}
        return WeightsMapper(
            weights_transforms=[self._guard_others],
            orig_to_new_suffix={f".{role}": f".{attribute(role)}" for role in roles},
        )

    def _guard_others(self, weights: Iterable[tuple[str, Tensor]]) -> Iterator[tuple[str, Tensor]]:
        """vLLM may skip a layer that is not ours, as on another rank, but must not cast it."""
        for name, tensor in weights:
            layer = self.find(name.removesuffix(".weight"))
            yield name, _uncastable(tensor, layer) if layer and layer not in self.taken else tensor

    def _open(self, model: str, revision: str | None) -> Path:
        """New tensors are read by this folder's config."""
        cache = self._config.load_config.download_dir
        path = Path(model) if Path(model).exists() else _download(model, revision, cache)
        self._checkpoint = Checkpoint(path, ignore_adapter=True)  # those are vLLM's to apply
        self._model = model
        return path

    def _owner_of(self, name: str) -> str:
        while name and name not in self.layers:
            name = name.rpartition(".")[0]
        return name


def attribute(role: str) -> str:
    """bitsandbytes' roles have dots, which the name of a parameter cannot."""
    return role.replace(".", "_")


def rearranged(what: str) -> Error:
    message = f"vLLM rearranges {what} as it loads this model, which quantized weights do not allow"
    return Error(message, Status.UNSUPPORTED)


def _uncastable(tensor: Tensor, layer: str) -> Tensor:
    class Codes(Tensor):
        @classmethod
        def __torch_function__(
            cls, func: Any, types: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            if func is Tensor.copy_ and args[1].element_size() == 1 < args[0].element_size():
                raise Error(
                    f"{layer} is quantized, but vLLM builds that layer for floats alone",
                    Status.UNSUPPORTED,
                )
            with torch._C.DisableTorchFunctionSubclass():
                result = func(*args, **kwargs or {})
                is_codes = isinstance(result, Tensor) and result.element_size() == 1
                return result.as_subclass(cls) if is_codes else result

    return tensor.as_subclass(Codes)


def _bytes(tensor: Tensor) -> Tensor:
    return tensor.reshape(-1).view(torch.uint8)


def _download(model: str, revision: str | None, cache: str | None) -> Path:
    snapshot = hf_api().snapshot_download(
        model,
        revision=revision,
        cache_dir=cache,
        allow_patterns=["*.json", "*.safetensors"],
        ignore_patterns="*/*",
    )
    return Path(snapshot)
