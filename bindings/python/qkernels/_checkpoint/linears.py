"""Tells a float model's linear layers from its other matrices, by the model's structure."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .._errors import Error, Status
from .checkpoint import Checkpoint
from .entry import Entry
from .experts import is_expert_matrix, routers_of
from .stacked import Slice, are_computable, slices_of, swaps_experts

HEAD = "lm_head"

_TABLE = "model.embed_tokens"  # in the families whose head is called HEAD
_FLOATS = ("float16", "bfloat16", "float32")
_TRANSPOSED_MODELS = ("gpt2", "openai-gpt", "imagegpt", "decision_transformer", "clvp")
_OF_EXPERTS = re.compile(r"(\b|_)(experts?|moe)(\b|_)", re.IGNORECASE)
# Every matrix of a Llama, and of the many families that copy its blocks.
_OF_A_LLAMA = re.compile(
    rf"{HEAD}|(model\.)?(embed_tokens|layers\.[0-9]+\."
    r"(self_attn\.(q|k|v|qkv|o)|mlp\.(gate|up|gate_up|down))_proj)"
)


@dataclass(frozen=True)
class Linear:
    matrix: Entry | Slice  # a tied head's is the embedding table
    name_in_model: str  # transformers renames some layers as it loads them
    is_head: bool
    experts: str = ""  # the module of experts that it is one matrix of


@dataclass(frozen=True)
class Structure:
    """`layers` may be quantized, and go by their names in the folder. `others` may not."""

    layers: dict[str, Linear]
    others: set[str]
    has_tied_head: bool  # whether HEAD is a layer only once the model is untied
    split_experts: frozenset[str] = frozenset()  # the matrices that transformers stacks as it loads
    swaps_experts: bool = False


def is_plain_linear(kind: type) -> bool:
    """Other subclasses of nn.Linear compute something else, or are read by their parent."""
    is_pytorchs = (kind.__module__, kind.__name__) == ("torch.nn.modules.linear", "Linear")
    return is_pytorchs or kind.__name__ == "FalconLinear"


def structure_of(folder: Path, checkpoint: Checkpoint) -> Structure:
    _require_supported(checkpoint)
    weights = {
        name.removesuffix(".weight"): entry
        for name, entry in checkpoint.entries.items()
        if name.endswith(".weight") and len(entry.shape) >= 2
    }
    matrices = {
        name: entry
        for name, entry in weights.items()
        if len(entry.shape) == 2 and entry.nbytes and entry.dtype in _FLOATS
    }
    stacks = {
        name: entry
        for name, entry in checkpoint.entries.items()
        if len(entry.shape) == 3 and _OF_EXPERTS.search(name)
    }
    if stranger := next(
        (name for name in weights | stacks if not _OF_A_LLAMA.fullmatch(name)), None
    ):
        return _ask_transformers(folder, matrices, stacks, stranger)
    return _of_a_llama(checkpoint.config, matrices)


def _require_supported(checkpoint: Checkpoint) -> None:
    if (model_type := str(checkpoint.config.get("model_type")).lower()) in _TRANSPOSED_MODELS:
        raise Error(
            f"the layers of a {model_type} model are Conv1D, and compressed-tensors describes only "
            "Linear ones; use qkernels.torch.quantize and save_pretrained instead",
            Status.UNSUPPORTED,
        )


def _of_a_llama(config: Mapping[str, Any], matrices: Mapping[str, Entry]) -> Structure:
    layers = {
        name: Linear(entry, name, name == HEAD)
        for name, entry in matrices.items()
        if not name.endswith("embed_tokens")
    }
    is_causal = "ForCausalLM" in str(config.get("architectures") or "ForCausalLM")
    is_tied = is_causal and bool(config.get("tie_word_embeddings", True))
    if is_tied and _TABLE in matrices:
        layers.setdefault(HEAD, Linear(matrices[_TABLE], HEAD, True))
    elif is_tied:  # the head's floats are the token table too
        layers.pop(HEAD, None)
    return Structure(layers, {HEAD, *matrices} - layers.keys(), is_tied)


def _ask_transformers(
    folder: Path, matrices: Mapping[str, Entry], stacks: Mapping[str, Entry], stranger: str
) -> Structure:
    try:
        model, keys = _build_without_weights(
            folder, [*(f"{name}.weight" for name in matrices), *stacks]
        )
    except Exception as error:  # a model's constructor may raise anything
        reason = str(error).strip().partition("\n")[0]
        if isinstance(error, ModuleNotFoundError) and error.name in ("torch", "transformers"):
            reason += "; pip install torch transformers"
        raise Error(
            f"{folder} has {stranger}, which a Llama lacks, so only transformers can tell which "
            f"of its matrices are linear layers: {reason}",
            Status.UNSUPPORTED,
        ) from None

    modules = dict(model.named_modules(remove_duplicate=False))
    body = set(model.base_model.modules()) - {model.get_output_embeddings()}
    ties = model.all_tied_weights_keys
    # Where more is tied, untying the model would change more than its head.
    is_tied = ties == {f"{HEAD}.weight": f"{_TABLE}.weight"} and _TABLE in matrices
    if is_tied:
        matrices, ties = {HEAD: matrices[_TABLE], **matrices}, {}
    tied, routers = {*ties, *ties.values()}, routers_of(model)
    layers, split = {}, set()
    for name, entry in matrices.items():
        key, is_rearranged = keys.get(f"{name}.weight", (f"{name}.weight", False))
        in_model = key.rpartition(".")[0]
        module: Any = modules.get(in_model)
        if is_rearranged:
            if "experts" in name:
                split.add(name)
            if is_expert_matrix(name) and are_computable(module):
                layers[name] = Linear(entry, _among(in_model, name), False, in_model)
        elif (
            is_plain_linear(type(module))
            and module.weight.shape == entry.shape
            and f"{in_model}.weight" not in tied
            and module not in routers
        ):
            layers[name] = Linear(entry, in_model, module not in body)
    for name, entry in stacks.items():
        key, is_rearranged = keys[name]
        in_model, _, stack = key.rpartition(".")
        for matrix, part in slices_of(entry, modules.get(in_model), stack, is_rearranged).items():
            layers[matrix] = Linear(part, _among(in_model, matrix), False, in_model)
    others = {name for name, module in modules.items() if hasattr(module, "in_features")}
    others -= {layer.name_in_model for layer in layers.values()}
    others |= matrices.keys() - layers.keys()
    return Structure(layers, others, is_tied, frozenset(split), swaps_experts(model))


def _among(experts: str, matrix: str) -> str:
    """The name of an expert's matrix, with the model's name for those experts."""
    return ".".join([experts, *matrix.split(".")[-2:]])


def _build_without_weights(
    folder: Path, keys: Iterable[str]
) -> tuple[Any, dict[str, tuple[str, bool]]]:
    """The model, its name for each tensor of the folder, and whether it rearranges that."""
    import torch  # type: ignore[import-not-found, unused-ignore]
    import transformers
    from transformers.conversion_mapping import get_model_conversion_mapping
    from transformers.core_model_loading import WeightRenaming, rename_source_key

    config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
    with torch.device("meta"):
        if config.architectures:
            model = getattr(transformers, config.architectures[0])(config)
        else:
            model = transformers.AutoModelForCausalLM.from_config(config, trust_remote_code=False)
    steps = get_model_conversion_mapping(model)
    renamings = [step for step in steps if isinstance(step, WeightRenaming)]
    converters = [step for step in steps if not isinstance(step, WeightRenaming)]
    prefix, state = model.base_model_prefix, model.state_dict()
    keys_in_model = {}
    for key in keys:
        renamed, converter = rename_source_key(key, renamings, converters, prefix, state)
        if renamed not in state and key in state:  # it has its new name already
            renamed, converter = key, None
        keys_in_model[key] = renamed, bool(converter)
    return model, keys_in_model
