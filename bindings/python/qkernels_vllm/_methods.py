"""Chooses what computes each layer that vLLM builds."""

from typing import Any

from torch import nn
from vllm.config import get_current_vllm_config
from vllm.model_executor.layers.attention import Attention
from vllm.model_executor.layers.fused_moe import RoutedExperts
from vllm.model_executor.layers.linear import LinearBase, UnquantizedLinearMethod
from vllm.model_executor.layers.quantization.kv_cache import BaseKVCacheMethod
from vllm.model_executor.layers.vocab_parallel_embedding import (
    ParallelLMHead,
    VocabParallelEmbedding,
)

from qkernels import Error, Status

from ._experts import QkernelsMoEMethod, sources_of
from ._folder import Folder, rearranged
from ._linear import QkernelsLinearMethod, TiedHeadMethod


def method_for(config: Any, folder: Folder, layer: nn.Module, prefix: str) -> Any:
    """None stands for vLLM's own, for floats."""
    if isinstance(layer, Attention):
        return BaseKVCacheMethod(config)  # which takes any scales of the cache
    if isinstance(layer, LinearBase):
        sources = _sources(config, folder, prefix)
        if not sources:
            return UnquantizedLinearMethod()
        # It reorders them for the rotary embedding, but only under the names that it knows.
        if (
            _text_config().model_type == "llama4_text"
            and prefix.endswith("qkv_proj")
            and "vision" not in prefix
        ):
            raise rearranged(sources[0])
        return QkernelsLinearMethod(folder, sources, layer)
    if isinstance(layer, RoutedExperts):
        experts = sources_of(folder, layer, prefix)
        return QkernelsMoEMethod(folder, experts, layer) if experts else None
    if isinstance(layer, VocabParallelEmbedding):
        is_head = isinstance(layer, ParallelLMHead)
        if source := folder.find(prefix or ("lm_head" if is_head else "model.embed_tokens")):
            return QkernelsLinearMethod(folder, [source], layer)
        table = prefix.replace("lm_head", "model.embed_tokens")
        if is_head and _text_config().tie_word_embeddings and folder.find(table):
            return TiedHeadMethod()
    return None


def _sources(config: Any, folder: Folder, prefix: str) -> list[str]:
    """The folder's layers that vLLM stacks in this one, or none if they are floats."""
    if whole := folder.find(prefix):
        return [whole]
    last = prefix.rpartition(".")[2]
    names = [
        prefix.removesuffix(last) + part for part in config.packed_modules_mapping.get(last, ())
    ]
    sources = [source for name in names if (source := folder.find(name))]
    if sources and len(sources) < len(names):
        raise Error(
            f"vLLM makes one layer of {', '.join(names)}, but only some are quantized",
            Status.UNSUPPORTED,
        )
    return sources


def _text_config() -> Any:
    return get_current_vllm_config().model_config.hf_text_config
