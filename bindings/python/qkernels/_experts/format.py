"""How a block holds a layer's experts."""

from ctypes import pointer
from typing import NamedTuple

from .. import _abi
from .._activations import ACTIVATIONS, activation_fields
from .._errors import Error, integer
from .._format import Format, to_struct
from .._layouts import choice

_WEIGHT_PLACES = {"output": 0, "input": _abi.EXPERTS_WEIGHT_ON_INPUT}


class ExpertsFormat(NamedTuple):
    """All but the experts' values. Like a Format, it is good for this build only."""

    experts: int
    up: Format
    down: Format
    activation: str = "silu"
    alpha: float | None = None
    limit: float | None = None
    weight_on: str = "output"
    has_biases: bool = False


def settings(
    experts: int, activation: str, alpha: float | None, limit: float | None, weight_on: str
) -> _abi.ExpertsArgs:
    args = _abi.ExpertsArgs(
        count=integer(experts, "the number of experts", bits=32),
        flags=choice(weight_on, "weight_on", _WEIGHT_PLACES),
    )
    args.activation, args.alpha, args.limit = activation_fields(activation, alpha, limit)
    return args


def declaration(form: ExpertsFormat) -> _abi.ExpertsArgs:
    if not isinstance(form, ExpertsFormat):
        raise Error(f"format is {form!r}, but must be an ExpertsFormat")
    args = settings(form.experts, form.activation, form.alpha, form.limit, form.weight_on)
    args.flags |= _abi.EXPERTS_BIASES if form.has_biases else 0
    args.up_format, args.down_format = pointer(to_struct(form.up)), pointer(to_struct(form.down))
    return args


def format_of(told: _abi.ExpertsArgs | _abi.ExpertsInfo, up: Format, down: Format) -> ExpertsFormat:
    return ExpertsFormat(
        told.count,
        up,
        down,
        next(name for name, value in ACTIVATIONS.items() if value == told.activation),
        told.alpha or None,
        told.limit or None,
        "input" if told.flags & _abi.EXPERTS_WEIGHT_ON_INPUT else "output",
        bool(told.flags & _abi.EXPERTS_BIASES),
    )
