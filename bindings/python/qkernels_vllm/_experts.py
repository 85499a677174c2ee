"""The routed experts of a layer. vLLM routes, runs any shared experts, and adds up the ranks."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from vllm.model_executor.layers.fused_moe import FusedMoEMethodBase

from qkernels import Error, Part, Status, StoredLayer
from qkernels._checkpoint.experts import MIXTRAL_PROJECTIONS, PROJECTIONS, Source, keywords_of
from qkernels._checkpoint.layer import naming
from qkernels.torch import context
from qkernels.torch._blocks import adopt
from qkernels.torch._moe import pack_experts

from ._folder import Folder
from ._loading import Loading

_ROLES = {"w1": "gate", "w3": "up", "w2": "down"}  # by vLLM's shard id
_ACTIVATIONS = ("silu", "gelu", "gelu_tanh", "relu2")


def sources_of(folder: Folder, layer: Any, prefix: str) -> dict[tuple[int, str], str]:
    """The folder's layer for each expert and shard id, or nothing if they are floats."""
    names = layer.ckpt_gate_proj_name, layer.ckpt_up_proj_name, layer.ckpt_down_proj_name
    for known in (PROJECTIONS, MIXTRAL_PROJECTIONS):  # vLLM skips names that it does not expect
        if folder.find(f"{prefix}.0.{known['gate']}") and not folder.find(f"{prefix}.0.{names[0]}"):
            names = known["gate"], known["up"], known["down"]
            layer.ckpt_gate_proj_name, layer.ckpt_up_proj_name, layer.ckpt_down_proj_name = names
    wanted = {
        (expert, shard_id): f"{prefix}.{expert}.{name}"
        for expert in range(layer.global_num_experts)
        for shard_id, name in zip(_ROLES, names, strict=True)
        if name is not None
    }
    found = {key: source for key, name in wanted.items() if (source := folder.find(name))}
    if found and (missing := wanted.keys() - found.keys()):
        raise Error(f"{wanted[min(missing)]} is not quantized, unlike others", Status.UNSUPPORTED)
    if not found and (stranger := folder.first_under(prefix)):
        raise Error(f"{stranger} is quantized, but is no expert's projection", Status.UNSUPPORTED)
    return found


class QkernelsMoEMethod(Loading, FusedMoEMethodBase):  # type: ignore[misc]
    def __init__(self, folder: Folder, sources: Mapping[tuple[int, str], str], layer: Any) -> None:
        FusedMoEMethodBase.__init__(self, layer.moe_config)
        place = layer.expert_map_manager.map_global_to_local
        own = sorted((key for key in sources if place(key[0]) >= 0), key=lambda key: place(key[0]))
        self._own = {key: sources[key] for key in own}
        self._all = list(sources.values())
        self._start(folder, list(self._own.values()), layer)
        with naming(layer.layer_name):
            self._settings = _settings_of(layer, folder.roles(self._sources[0]))

    def create_weights(self, layer: Any, intermediate_size_per_partition: int, **_: Any) -> None:
        hidden, parallel = layer.hidden_size, self.moe.moe_parallel_config
        width = intermediate_size_per_partition
        self._shard = range(parallel.tp_rank * width, (parallel.tp_rank + 1) * width)
        for (_expert, shard_id), source in self._own.items():
            wanted = (width * parallel.tp_size, hidden)[:: -1 if shard_id == "w2" else 1]
            if (shape := self._folder.layers[source].shape) != wanted:
                raise Error(f"{source} has shape {shape}, but config.json implies {wanted}")
        for prefix in ("w13_", "w2_"):
            self._add_receivers(layer, prefix, self._all, partial(self._load, layer))

    def get_fused_moe_quant_config(self, layer: nn.Module) -> None:
        """Only vLLM's own kernels need one."""

    def apply(
        self, layer: Any, x: Tensor, topk_weights: Tensor, topk_ids: Tensor, *_: Any, **__: Any
    ) -> Any:
        return torch.ops.qkernels.moe(
            x, topk_ids, topk_weights, layer.block, layer.expert_map, **self._options
        )

    def _load(
        self,
        layer: nn.Module,
        role: str,
        tensor: Tensor,
        weight_name: str,
        shard_id: str,
        expert_id: int,
        return_success: bool = False,
    ) -> bool:
        if source := self._own.get((expert_id, shard_id)):
            self._receive(layer, source, role, tensor)
        return source is not None

    def _pack(self, layer: Any, stored: Mapping[str, StoredLayer]) -> None:
        matrices: dict[str, list[Source]] = {}
        for (_, shard_id), source in self._own.items():
            one, is_down = stored[source], shard_id == "w2"
            part = Part(one.read(), *((None, self._shard) if is_down else (self._shard, None)))
            role = _ROLES[shard_id] if self.moe.is_act_and_mul or is_down else "up"
            matrices.setdefault(role, []).append((one.layout, part, one.params))
        with naming(layer.layer_name):
            layout, keywords = keywords_of(matrices)
            keywords |= self._settings
            if (old := getattr(layer, "block", None)) is None:
                layer.block = nn.Parameter(pack_experts(self._device, layout, keywords), False)
            else:
                adopt(context(self._device).pack_experts(layout, **keywords), old)


def _settings_of(layer: Any, roles: list[str]) -> dict[str, Any]:
    moe = layer.moe_config
    activation = moe.activation.value.removesuffix("_no_mul")
    if activation not in _ACTIVATIONS or (moe.swiglu_alpha, moe.swiglu_beta) != (None, None):
        raise Error(f"the plugin lacks this activation, {activation}", Status.UNSUPPORTED)
    if moe.has_bias or not roles:
        raise Error("the plugin lacks experts with biases or joint tensors", Status.UNSUPPORTED)
    weight_on = "input" if layer.apply_router_weight_on_input else "output"
    return {"activation": activation, "limit": moe.swiglu_limit, "weight_on": weight_on}
