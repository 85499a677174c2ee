"""How a block holds its weights."""

from dataclasses import dataclass
from typing import NamedTuple

from . import _abi
from ._errors import Error


class Format(NamedTuple):
    """The fields of qk_weights_format. Like a block, it is good for this build only."""

    bits: int
    n: int
    k: int
    group_size: int
    groups: int
    layout: int
    scale_type: int
    zero_type: int
    offset_type: int
    codebook: int
    has_transforms: int
    residual_scale: float
    arrangement: int
    flags: int
    ggml_type: int
    row_size: int
    code_type: int
    has_row_factors: int


@dataclass(frozen=True)
class PackPlan:
    """What packing would make: the format, and the exact size of its block."""

    format: Format
    block_size: int


@dataclass(frozen=True)
class Sizes:
    """Upper bounds in bytes, and the alignment that a block and a workspace need."""

    block_size: int
    workspace_size: int
    alignment: int


def from_struct(form: _abi.WeightsFormat) -> Format:
    _size, *values = (getattr(form, field[0]) for field in form._fields_)
    return Format(*values)


def to_struct(form: Format) -> _abi.WeightsFormat:
    if not isinstance(form, Format):
        raise Error(f"format is {form!r}, but must be the format of some weights, or of a plan")
    return _abi.WeightsFormat(*form)
