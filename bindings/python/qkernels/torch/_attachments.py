"""What users and their tools attach to a module, and its replacement must have too."""

from copy import copy
from functools import partial, update_wrapper
from types import MethodType
from typing import Any, TypeVar

from torch import Tensor, nn
from torch.nn.modules.module import _WrappedHook
from torch.nn.utils.prune import BasePruningMethod

from .._errors import Error, Status
from ._module import QuantizedModule, is_offloaded

New = TypeVar("New", bound=nn.Module)

_REGISTRIES = frozenset(vars(nn.Module()))
_SIZES = ("in_features", "out_features", "num_embeddings", "embedding_dim")
# A float weight, and the attributes in which a quantized module describes its own.
_NOT_INHERITED = (
    *("weight", "weight_orig", "weight_mask"),  # the last two are pruning's
    *("dtype", "_bytes", "_device", "_pieces", "_revision", "_scheme", "_is_compact"),
    *("_float_class", "_stacks", "_rows", "_block_rows", "_bits", "x_precision"),
)


def is_conv1d(module: nn.Module) -> bool:
    """transformers' Conv1D is a linear layer whose weights are [K, N]."""
    return type(module).__name__ == "Conv1D"


def float_weight(module: Any) -> Tensor:
    """The matrix [N, K] that a float layer computes with."""
    if is_offloaded(module):
        raise Error(
            "its weights are offloaded; load the model with "
            "quantization_config=qkernels.torch.Config(), which quantizes before it offloads",
            Status.UNSUPPORTED,
        )
    if pruning := [hook for hook in module._forward_pre_hooks.values() if _prunes_weight(hook)]:
        weight: Tensor = pruning[0].apply_mask(module)  # `weight` is as old as the last call
    elif "weight" in module._parameters:
        weight = module.weight
    else:
        raise Error(
            "its weight is no parameter; it is quantized already, or first needs its "
            "parametrization or weight_norm removed",
            Status.UNSUPPORTED,
        )
    if nn.parameter.is_lazy(weight):
        raise Error("its weight is not initialized; call the model once first")
    return weight.detach().T if is_conv1d(module) else weight.detach()


def inherit(new: New, old: nn.Module) -> New:
    """Gives `new` the hooks, other tensors, children, attributes and mode of `old`."""
    attributes = vars(new)
    lost = {*_NOT_INHERITED, *(old._ENTRIES if isinstance(old, QuantizedModule) else ())}
    if isinstance(new, QuantizedModule):
        lost.update(_SIZES)  # those of a layer whose weight was sliced are out of date
        if taken := {*old._parameters, *old._buffers, *old._modules}.intersection(new._ENTRIES):
            raise Error(f"it has a {min(taken)}, which is also the name of a quantized entry")
    attributes["_parameters"].pop("bias", None)
    for name, value in vars(old).items():
        if name in ("_parameters", "_buffers"):
            attributes[name] |= {key: item for key, item in value.items() if key not in lost}
        elif name == "_non_persistent_buffers_set":
            attributes[name] |= value - lost
        elif name in _REGISTRIES:
            if value != attributes[name]:
                attributes[name] = copy(value)
        elif name not in lost:
            attributes[name] = _rebound(name, value, old, new)
    _adapt_hooks(new)
    return new


def hand_over_hooks(new: nn.Module, old: nn.Module) -> None:
    """For a module that leaves its model: the handles of its hooks now remove those of `new`."""
    for name in _REGISTRIES:
        if "hooks" in name and (own := vars(old)[name]):
            vars(new)[name], vars(old)[name] = own, copy(own)
    _adapt_hooks(new)


def _adapt_hooks(new: nn.Module) -> None:
    for key, hook in list(new._forward_pre_hooks.items()):
        if _prunes_weight(hook):
            del new._forward_pre_hooks[key]
    for key, hook in new._load_state_dict_pre_hooks.items():
        if isinstance(hook, _WrappedHook) and hook.with_module:
            new._load_state_dict_pre_hooks[key] = _WrappedHook(hook.hook, new)


def _prunes_weight(hook: object) -> bool:
    return isinstance(hook, BasePruningMethod) and hook._tensor_name == "weight"


def _rebound(name: str, value: Any, old: nn.Module, new: nn.Module) -> Any:
    """accelerate, for one, wraps `forward` in functions that hold the module."""
    if isinstance(value, MethodType) and value.__self__ is old:
        is_forward = value.__func__ is type(old).forward
        return MethodType(type(new).forward if is_forward else value.__func__, new)
    if isinstance(value, partial) and any(argument is old for argument in value.args):
        arguments = [new if argument is old else argument for argument in value.args]
        wrapper = partial(value.func, *arguments, **value.keywords)
        return update_wrapper(wrapper, MethodType(type(new).forward, new))
    if name in ("forward", "_compiled_call_impl") and value is not None:
        raise Error(
            "it is compiled or has a forward of its own, which would go on calling the old layer; "
            "do that afterwards",
            Status.UNSUPPORTED,
        )
    return value
