"""Takes a layer's tensors from vLLM's loader, whole and in any order, at first and on a reload."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor, nn
from vllm import envs
from vllm.config import get_current_vllm_config
from vllm.model_executor.layers.quantization.base_config import QuantizeMethodBase

from qkernels import Error, StoredLayer
from qkernels._matmul import shared_precision

from ._folder import Folder, attribute, rearranged


class Receiver(nn.Parameter):
    """An empty parameter, by whose name vLLM finds the loader of a role."""

    weight_loader: Callable[..., Any]

    @property
    def output_dim(self) -> NoReturn:
        """Models ask this to reorder rows, and would leave them as they are without an answer."""
        raise rearranged("the rows of a layer")


class Loading(QuantizeMethodBase):  # type: ignore[misc]
    """Packs a layer of vLLM as soon as all the tensors of its `sources` have come.

    Only the tensors of unfinished layers are held, in host memory. Later ones go into the same
    blocks, so compiled code and CUDA graphs stay right.
    """

    def _start(self, folder: Folder, sources: Sequence[str], layer: nn.Module) -> None:
        self._folder, self._sources = folder, sources
        folder.taken.update(sources)
        self._device = torch.empty(0).device
        self._is_dummy = get_current_vllm_config().load_config.load_format == "dummy"
        self._is_packed = False
        self._options: dict[str, Any] = {  # of the operators
            "x_precision": shared_precision(folder.layers[source] for source in sources),
            "batch_invariant": bool(envs.VLLM_BATCH_INVARIANT),
        }
        self._arrived: dict[tuple[str, str], Tensor] = {}
        self._expected = {(source, role) for source in sources for role in folder.roles(source)}
        # A layerwise reload counts the elements of parameters, and would find none to wait for.
        vars(layer)["_skip_layerwise_reload"] = True
        vars(layer)["process_weights_after_loading"] = self._require_nothing_unfinished

    @abstractmethod
    def _pack(self, layer: nn.Module, stored: Mapping[str, StoredLayer]) -> None: ...

    def _add_receivers(
        self, layer: nn.Module, prefix: str, sources: Sequence[str], load: Callable[..., Any]
    ) -> None:
        """`load` takes the role, and then what vLLM gives a weight_loader."""
        for role, source in {r: one for one in sources for r in self._folder.roles(one)}.items():
            empty = torch.empty(0, dtype=self._folder.tensor(source, role).dtype)
            receiver = Receiver(empty, requires_grad=False)
            receiver.weight_loader = _with_role(load, role)
            layer.register_parameter(prefix + attribute(role), receiver)

    def _receive(self, layer: nn.Module, source: str, role: str, tensor: Tensor) -> None:
        if (source, role) not in self._expected:
            raise Error(f"{source}.{role} has come, but the served folder has no such tensor")
        tensor = tensor.detach().to("cpu", copy=True)  # a sender may reuse its buffer
        if not self._is_packed:
            self._folder.require_unchanged(source, role, tensor)
        self._arrived[source, role] = tensor
        if len(self._arrived) == len(self._expected):
            arrived, self._arrived = self._arrived, {}
            roles, attach = self._folder.roles, self._folder.attach
            self._finish(
                layer, {s: attach(s, {r: arrived[s, r] for r in roles(s)}) for s in self._sources}
            )

    def process_weights_after_loading(self, layer: nn.Module) -> None:
        self._require_nothing_unfinished()
        if not self._is_packed and not self._is_dummy:
            raise Error(f"vLLM's loader gave no tensor of {self._sources[0]}")
        if not self._is_packed:  # the weights that come later need blocks of the right format
            self._finish(layer, self._folder.layers)

    def _finish(self, layer: nn.Module, stored: Mapping[str, StoredLayer]) -> None:
        for source in self._sources:
            if (shape := stored[source].shape) != (served := self._folder.layers[source].shape):
                raise Error(f"{source} has come with shape {shape}, but is served as {served}")
        self._pack(layer, stored)
        self._is_packed = True

    def _require_nothing_unfinished(self) -> None:
        if self._arrived:
            source, role = min(self._expected - self._arrived.keys())
            self._arrived = {}
            raise Error(f"{source}.{role} has not come, though other tensors of its layer have")


def _with_role(load: Callable[..., Any], role: str) -> Callable[..., Any]:
    def weight_loader(param: Tensor, loaded_weight: Tensor, *args: Any, **kwargs: Any) -> Any:
        return load(role, loaded_weight, *args, **kwargs)

    return weight_loader
