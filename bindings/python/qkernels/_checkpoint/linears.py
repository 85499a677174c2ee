"""Tells a float model's linear layers from its other matrices, by the names of its tensors."""

import re
from collections.abc import Mapping
from typing import Any

from .._errors import Error, Status
from .files import Entry

HEAD = "lm_head"

_EMBEDDING = "model.embed_tokens.weight"  # in the families whose head is called HEAD
_FLOATS = ("float16", "bfloat16", "float32")
# Lookup tables, and the routers of mixtures of experts, which are small and too sensitive to round.
_NOT_LINEAR = re.compile(
    r"(.*\.)?(\w*emb(?!ed_out)\w*|wte|wpe|shared|relative_attention_bias|gate|router)(\.[0-9]+)*"
)
_TRANSPOSED_MODELS = ("gpt2", "openai-gpt", "imagegpt", "decision_transformer", "clvp")


def matrices(entries: Mapping[str, Entry]) -> dict[str, Entry]:
    """By the name of their module."""
    return {
        name.removesuffix(".weight"): entry
        for name, entry in entries.items()
        if name.endswith(".weight") and len(entry.shape) == 2 and entry.nbytes
    }


def linear_layers(config: Mapping[str, Any], entries: Mapping[str, Entry]) -> dict[str, Entry]:
    """Each layer's matrix. That of a tied head is the embedding table."""
    if (model_type := str(config.get("model_type")).lower()) in _TRANSPOSED_MODELS:
        raise Error(
            f"the layers of a {model_type} model are Conv1D, and compressed-tensors describes only "
            "Linear ones; use qkernels.torch.quantize and save_pretrained instead",
            Status.UNSUPPORTED,
        )
    layers = {
        name: entry
        for name, entry in matrices(entries).items()
        if entry.dtype in _FLOATS and not _NOT_LINEAR.fullmatch(name)
    }
    if hides_a_head(config, entries):
        layers.pop(HEAD, None)  # untying such a model may change more than its head
    elif _is_tied(config):
        layers.setdefault(HEAD, entries[_EMBEDDING])
    return layers


def hides_a_head(config: Mapping[str, Any], entries: Mapping[str, Entry]) -> bool:
    """Whether the model may have a tied layer, whose name neither its family nor a tensor tells."""
    is_causal = "ForCausalLM" in str(config.get("architectures", "ForCausalLM"))
    return _is_tied(config) and not (is_causal and _EMBEDDING in entries)


def _is_tied(config: Mapping[str, Any]) -> bool:
    return bool(config.get("tie_word_embeddings", True))
