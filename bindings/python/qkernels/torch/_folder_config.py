"""The quantization_config that says what a model's state_dict() holds."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from copy import deepcopy
from typing import Any

import torch
from torch import nn
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.core_model_loading import WeightRenaming, rename_source_key

from .._checkpoint.compressed_tensors import OURS_ALONE, Group, Scheme, config_of
from .._checkpoint.experts import is_expert_matrix
from .._checkpoint.stacked import swaps_experts
from .._checkpoint.state import can_be_compact
from ._attachments import is_conv1d
from ._experts import Experts
from ._linear import Linear
from ._matrix import QuantizedMatrix
from ._module import QuantizedModule

# Without a group, the status would go unread.
_UNUSED_GROUP = Group(Scheme(4, -1, True)), ["Linear"]


def config_for(model: Any, rehearse: bool) -> dict[str, Any]:
    """Standard compressed-tensors if that can load the model, and otherwise marked as ours alone.

    `rehearse` also builds an empty twin of the model to find that out, which takes time.
    """
    layers = {
        name: module
        for name, module in model.named_modules(remove_duplicate=False)
        if isinstance(module, nn.Linear | nn.Embedding | QuantizedModule)
    }
    groups: dict[str, Group] = {}
    for name, module in layers.items():
        if isinstance(module, Experts):
            for matrix, scheme in module._schemes().items():
                groups[f"{name}.{matrix}"] = Group(scheme, module.x_precision)
            groups[name] = Group(None)
        else:
            x_precision = module.x_precision if isinstance(module, Linear) else None
            groups[name] = Group(_compact_scheme(module), x_precision)
    groups |= {saved: groups[name] for name, saved in _saved_names(model, groups).items()}
    config = config_of(_targets(groups, model).items() or [_UNUSED_GROUP], [])
    quantized = {name: one for name, one in layers.items() if isinstance(one, QuantizedModule)}
    # The flag that would tie a quantized head again must stay if it ties other weights too.
    is_half_tied = "_tied_weights_keys" in vars(model) and model.all_tied_weights_keys
    if (
        is_half_tied
        or swaps_experts(model)
        or not all(map(_is_standard, quantized.values()))
        or (rehearse and not _can_be_rebuilt(model, quantized))
    ):
        config["quantization_status"] = OURS_ALONE
    return config


def _saved_names(model: Any, layers: Iterable[str]) -> dict[str, str]:
    """Each layer's name in the folder, since save_pretrained undoes the conversions of loading.

    If any conversion does more than rename, the model loses them all. Undoing such a one would
    join or split packed tensors as if they were floats, and compressed-tensors takes experts that
    were split to be quantized. It also loses them if they would hide an expert from the reader, as
    a renaming that is meant for another `gate_proj` does.
    """
    steps = getattr(model, "_weight_conversions", None)
    if steps is None:
        steps = get_model_conversion_mapping(model, add_legacy=False)
    if not all(isinstance(step, WeightRenaming) for step in steps):
        steps = model._weight_conversions = []
    undoing = [step.reverse_transform() for step in reversed(steps)]
    keys = {name: rename_source_key(f"{name}.weight", undoing, [])[0] for name in layers}
    names = {name: key.removesuffix(".weight") for name, key in keys.items()}
    if any(is_expert_matrix(name) and not is_expert_matrix(saved) for name, saved in names.items()):
        model._weight_conversions = []
        return {name: name for name in names}
    return names


def _can_be_rebuilt(model: Any, layers: Mapping[str, nn.Module]) -> bool:
    """The architecture must have each layer, and initialize without their weights. T5 cannot."""
    try:
        with torch.device("meta"):
            twin = type(model)(deepcopy(model.config))
        for name, layer in layers.items():
            place = twin.get_submodule(name)
            if is_conv1d(place) or _has_bias(place) != _has_bias(layer):
                return False
            del place.weight  # as compressed-tensors does
        for module in twin.modules():
            module._is_hf_initialized = False
        twin.initialize_weights()
    except Exception:  # a model's own code may raise anything
        return False
    return True


def _has_bias(module: nn.Module) -> bool:
    return getattr(module, "bias", None) is not None


def _compact_scheme(module: nn.Module) -> Scheme | None:
    if not isinstance(module, QuantizedMatrix) or not module._is_compact:
        return None
    return module._scheme if can_be_compact(module._scheme, module._shape[1]) else None


def _is_standard(module: Any) -> bool:
    scheme = _compact_scheme(module)
    if scheme is None or module._has_extra_bias or module._float_class.__name__ == "Conv1D":
        return False
    return scheme.group_size != 0 and module._shape[1] % scheme.group_size == 0


def _targets(groups: dict[str, Group], model: Any) -> dict[Group, list[str]]:
    """Readers differ in prefixes, so a layer is named by an ending that tells its group."""
    found: defaultdict[str, set[Group]] = defaultdict(set)
    for name, group in groups.items():
        for ending in _endings(name):
            found[ending].add(group)
    is_body, prefix = model.base_model is model, f"{model.base_model_prefix}."
    targets: defaultdict[Group, dict[str, None]] = defaultdict(dict)
    for name, group in groups.items():
        if group == Group(None):
            continue
        # A body may be saved with a head that is unknown here, so its endings are whole names.
        endings = _endings(name)[-1:] if is_body else _endings(name) if "." in name else []
        telling = [ending for ending in endings if len(found[ending]) == 1]
        names = [name, prefix + name if is_body else name.removeprefix(prefix)]
        targets[group] |= dict.fromkeys([rf"re:(.*\.)?{telling[0]}$"] if telling else names)
    return {group: list(names) for group, names in targets.items()}


def _endings(name: str) -> list[str]:
    """Patterns for its last word, its last two, and so on, with any numbers."""
    words = ["[0-9]+" if word.isdecimal() else re.escape(word) for word in name.split(".")]
    return [r"\.".join(words[first:]) for first in reversed(range(len(words)))]
