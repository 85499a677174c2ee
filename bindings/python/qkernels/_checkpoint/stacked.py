"""Cuts a folder's stacks of float experts into a matrix for each expert and projection."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from .._arrays.view import Array, Shape
from .._errors import Error, Status
from .entry import Entry
from .experts import MIXTRAL_PROJECTIONS, PROJECTIONS


@dataclass(frozen=True)
class Slice:
    """Stands in for the Entry of one matrix."""

    stack: str
    shape: Shape
    read: Callable[[], Array]


def are_computable(experts: Any) -> bool:
    return _stacks_of(experts) is not None


def swaps_experts(model: Any) -> bool:
    """Whether transformers, for a quantized folder, puts lists of layers in place of its stacks."""
    from transformers.quantizers.base import MODULES_TO_PATCH_FOR_QUANTIZATION

    return any(type(one).__name__ in MODULES_TO_PATCH_FOR_QUANTIZATION for one in model.modules())


def slices_of(entry: Entry, experts: Any, stack: str, is_rearranged: bool) -> dict[str, Slice]:
    """By their names in a quantized folder. `stack` is its name in the module `experts`."""
    stacks = _stacks_of(experts)
    shape = stacks and stacks.parameter_shapes().get(stack)
    # All that transformers does to a stack is to transpose it, where its shape says so.
    is_turned = is_rearranged and entry.shape != shape
    if not shape or entry.shape != ((shape[0], shape[2], shape[1]) if is_turned else shape):
        raise Error(
            f"{entry.name} is part of a mixture of experts of a kind that cannot be quantized",
            Status.UNSUPPORTED,
        )

    def read(role: str, index: int) -> Array:
        one = entry.read_at(index)[None]
        return stacks.split(stack, one.swapaxes(1, 2) if is_turned else one)[role][0]

    # Granite's are "input_linear.weight", and vLLM knows its single matrices by Mixtral's names.
    is_granite = entry.name.endswith("_linear.weight")
    prefix = (
        entry.name.rsplit(".", 2)[0] + ".experts" if is_granite else entry.name.rpartition(".")[0]
    )
    names = MIXTRAL_PROJECTIONS if is_granite else PROJECTIONS
    return {
        f"{prefix}.{index}.{names[role]}": Slice(entry.name, matrix, partial(read, role, index))
        for index in range(stacks.count)
        for role, matrix in stacks.shapes.items()
        if (role == "down") == (stack == "down_proj")
    }


def _stacks_of(experts: Any) -> Any:
    from ..torch._stacks import stacks_of  # a caller who has such a module has PyTorch

    return stacks_of(experts)
