"""The layouts that `pack_weights` takes, and where each of their params goes in the C interface."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, NamedTuple, TypeVar

import numpy as np

from . import _abi
from ._errors import Error, Status, integer
from ._parts import Part, Sources

ZERO_RULES = {
    "none": _abi.ZERO_RULE_NONE,
    "wrap": _abi.ZERO_RULE_WRAP,
    "carry": _abi.ZERO_RULE_CARRY,
    "carry3": _abi.ZERO_RULE_CARRY3,
}
CODEBOOKS = {
    "E8P12": _abi.CODEBOOK_E8P12,
    "E8P12RVQ3B": _abi.CODEBOOK_E8P12_RVQ3B,
    "E8P12RVQ4B": _abi.CODEBOOK_E8P12_RVQ4B,
}
GGML_TYPES: dict[str, int] = {
    name.removeprefix("GGML_"): value
    for name, value in vars(_abi).items()
    if name.startswith("GGML_")
}
CODE_TYPES = {
    "e4m3": _abi.CODES_E4M3,
    "e2m1": _abi.CODES_E2M1,
    "nf4": _abi.CODES_NF4,
    "fp4": _abi.CODES_FP4,
    "iq4": _abi.CODES_IQ4,
}
_N32K16_ROW_MULTIPLE = 32


class Preset(NamedTuple):
    """What a `format` of `quantize` stands for. With one-byte scales, all of it is fixed."""

    code_type: int
    bits: int
    group_size: int
    scale_type: int


FORMATS = {
    "fp8": Preset(_abi.CODES_E4M3, 8, _abi.PER_CHANNEL, _abi.FLOAT32),
    "mxfp4": Preset(_abi.CODES_E2M1, 4, 32, _abi.FLOAT8_E8M0),
    "nvfp4": Preset(_abi.CODES_E2M1, 4, 16, _abi.FLOAT8_E4M3),
    "nf4": Preset(_abi.CODES_NF4, 4, 64, _abi.FLOAT32),
}


@dataclass
class Request:
    """What the params of one call amount to: fields of qk_pack_args, and the parts to pack."""

    parts: list[Part]
    args: _abi.PackArgs

    def described_by(self, sources: Sources) -> _abi.PackArgs:
        self.args.parts = (_abi.Part * len(self.parts))(*map(sources.part, self.parts))
        self.args.part_count = len(self.parts)
        return self.args


_Value = TypeVar("_Value")


def choice(value: object, name: str, choices: Mapping[str, _Value]) -> _Value:
    """The C value of an argument that is given by name."""
    if not isinstance(value, str) or value not in choices:
        raise Error(f"{name} is {value!r}, but must be one of {', '.join(map(repr, choices))}")
    return choices[value]


def name_of(value: int, choices: Mapping[str, int]) -> str | None:
    return next((name for name, choice in choices.items() if choice == value), None)


def _set_bits(request: Request, value: Any) -> None:
    request.args.bits = integer(value, "bits", bits=32)


def _set_group_size(request: Request, value: Any) -> None:
    request.args.group_size = integer(value, "group_size")


def _set_group_rows(request: Request, value: Any) -> None:
    request.args.group_rows = integer(value, "group_rows", bits=32)


def _set_code_type(request: Request, value: Any) -> None:
    request.args.code_type = choice(value, "code_type", CODE_TYPES)


def _set_zero_rule(request: Request, value: Any) -> None:
    request.args.zero_rule = choice(value, "zero_rule", ZERO_RULES)


def _set_codebook(request: Request, value: Any) -> None:
    request.args.codebook = choice(value, "codebook", CODEBOOKS)


def _set_ggml_type(request: Request, value: Any) -> None:
    request.args.ggml_type = choice(value, "ggml_type", GGML_TYPES)


def _set_residual_scale(request: Request, value: Any) -> None:
    if not isinstance(value, Real):
        raise Error(f"resid_scale_override is {value!r}, but must be a number")
    # QuIP#'s configs say -1 for the usual value.
    request.args.residual_scale = 0 if value <= 0 else float(value)


def _add_fuse_sizes(request: Request, value: Any) -> None:
    if not np.iterable(value):
        raise Error(f"fuse_sizes is {value!r}, but must be a list of row counts")
    sizes = np.array([integer(size, "an entry of fuse_sizes") for size in value], np.int64)
    if sizes.size:
        request.parts = [
            replace(part, tensors={**part.tensors, "fuse_sizes": sizes}) for part in request.parts
        ]


def _keep_real_rows(request: Request, value: Any) -> None:
    n = integer(value, "n")
    for part in request.parts:
        shape = getattr(part.tensors.get("qweight"), "shape", ())
        if n < 1 or (shape and not 0 <= shape[0] - n < _N32K16_ROW_MULTIPLE):
            raise Error(f"n is {n}, but must round up to the rows of qweight, of shape {shape}")
        if isinstance(part.rows, range) and part.rows.stop > n:
            raise Error(f"rows is {part.rows}, but n is {n}")
    request.parts = [
        replace(part, rows=range(n)) if part.rows is None else part for part in request.parts
    ]


_SETTERS: dict[str, Callable[[Request, Any], None]] = {
    "bits": _set_bits,
    "group_size": _set_group_size,
    "group_rows": _set_group_rows,
    "code_type": _set_code_type,
    "zero_rule": _set_zero_rule,
    "codebook": _set_codebook,
    "ggml_type": _set_ggml_type,
    "resid_scale_override": _set_residual_scale,
    "fuse_sizes": _add_fuse_sizes,
    "n": _keep_real_rows,
}


@dataclass(frozen=True)
class _Layout:
    value: int
    required: tuple[str, ...] = ()
    # Where the tensors tell these two, the library checks that they agree.
    optional: tuple[str, ...] = ("bits", "group_size")


_LAYOUTS = {
    "plain": _Layout(_abi.LAYOUT_PLAIN, ("bits",), ("group_size", "code_type")),
    "vecquant": _Layout(_abi.LAYOUT_VECQUANT, ("bits",), ("group_size",)),
    "gptq": _Layout(_abi.LAYOUT_GPTQ, ("bits", "zero_rule"), ("group_size",)),
    "awq": _Layout(_abi.LAYOUT_AWQ),
    "compressed-tensors": _Layout(_abi.LAYOUT_COMPRESSED_TENSORS, ("bits",), ("group_size",)),
    "tinygemm": _Layout(_abi.LAYOUT_TINYGEMM),
    "allspark": _Layout(_abi.LAYOUT_ALLSPARK),
    "allspark-n32k16": _Layout(_abi.LAYOUT_ALLSPARK_N32K16, (), ("n", "bits", "group_size")),
    "quip": _Layout(_abi.LAYOUT_QUIP, ("codebook",), ("resid_scale_override", "fuse_sizes")),
    "gguf": _Layout(_abi.LAYOUT_GGUF, ("ggml_type",)),
    "fp8": _Layout(_abi.LAYOUT_FP8, (), ("bits", "group_size", "group_rows")),
    "int8": _Layout(_abi.LAYOUT_INT8, (), ("bits", "group_size", "group_rows")),
    "mxfp4": _Layout(_abi.LAYOUT_MXFP4),
    "nvfp4": _Layout(_abi.LAYOUT_NVFP4),
    "bnb": _Layout(_abi.LAYOUT_BITSANDBYTES),
}
LAYOUT_NAMES = {layout.value: name for name, layout in _LAYOUTS.items()}


def make_request(name: str, parts: list[Part], params: Mapping[str, Any]) -> Request:
    """Checks that the params are the layout's. One that is None counts as absent."""
    layout = _LAYOUTS.get(str(name))
    if layout is None:
        names = ", ".join(map(repr, _LAYOUTS))
        raise Error(f"layout is {name!r}, but must be one of {names}", Status.UNSUPPORTED)
    request = Request(parts, _abi.PackArgs(layout=layout.value))
    given = {key: value for key, value in params.items() if value is not None}
    known = layout.required + layout.optional
    if unknown := [key for key in given if key not in known]:
        raise Error(f"the {name!r} layout takes {', '.join(known)}, but not {unknown[0]}")
    if missing := [key for key in layout.required if key not in given]:
        raise Error(f"{missing[0]} is missing, but the {name!r} layout needs it")
    for key, value in given.items():
        _SETTERS[key](request, value)
    if "n" in known and any(part.rows is None for part in request.parts):
        raise Error(f"n is missing, but the {name!r} layout needs it, or the rows of each Part")
    return request
