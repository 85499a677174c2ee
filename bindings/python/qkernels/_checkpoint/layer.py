"""A quantized layer as it lies in a checkpoint."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from .. import _abi
from .._arrays.streams import DEFAULT_STREAM
from .._arrays.view import Array
from .._context import Context
from .._errors import Error
from .._layouts import CODE_TYPES, CODEBOOKS, GGML_TYPES, ZERO_RULES, name_of
from .._library import Handle, check, library
from .._parts import Part, first_and_count
from .._weights import Weights
from .entry import Opened, copy_of, view_in_place

_FUSE_SIZES = "fuse_sizes"  # a tensor in C, and a param here


@dataclass(frozen=True, eq=False)
class StoredLayer:
    """A quantized matrix of a Checkpoint, not yet read. `scheme` is for people, and may change.

    `x_precision` is what the config asks of the layer's activations, for `Weights.matmul`.
    """

    name: str
    shape: tuple[int, int]
    scheme: str
    layout: str
    nbytes: int
    x_precision: str | None
    _opened: Opened = field(repr=False)

    @property
    def params(self) -> dict[str, Any]:
        """The arguments of `Context.pack_weights` that go with `layout` and `read()`."""
        with self._described() as (part, args):
            params = {
                "bits": args.bits,
                "ggml_type": name_of(args.ggml_type, GGML_TYPES),
                "group_size": args.group_size,
                "group_rows": args.group_rows,
                "code_type": name_of(args.code_type, CODE_TYPES),
                "zero_rule": name_of(args.zero_rule, ZERO_RULES),
                "codebook": name_of(args.codebook, CODEBOOKS),
                "resid_scale_override": args.residual_scale,
            }
            if sizes := _tensors_of(part).get(_FUSE_SIZES):
                params[_FUSE_SIZES] = tuple(copy_of(sizes, self.name).tolist())
        return {name: value for name, value in params.items() if value}

    def read(self) -> dict[str, Array]:
        """The tensors for `Context.pack_weights`."""
        given = self._opened.arrays
        with self._described() as (part, _):
            return {
                role: self._given(role) if given else copy_of(tensor, self.name)
                for role, tensor in _tensors_of(part).items()
                if role != _FUSE_SIZES
            }

    def pack(
        self, ctx: Context, rows: range | None = None, columns: range | None = None
    ) -> Weights:
        """Reads and packs the matrix, or a shard of it."""
        if self._opened.arrays:  # which may have moved, or be in a stream, since they were attached
            shard, params = Part(self.read(), rows, columns), self.params
            with naming(self.name):
                return ctx.pack_weights(self.layout, shard, **params)
        with self._described() as (part, args), naming(self.name):
            part.first_row, part.row_count = first_and_count(rows, "rows")
            part.first_column, part.column_count = first_and_count(columns, "columns")
            function = library.qk_pack_weights
            return Weights._made_by(function, ctx._device, args, None, False, DEFAULT_STREAM)

    def _given(self, role: str) -> Array:
        """One of the attached arrays. The library has renamed or sliced some."""
        given = self._opened.arrays
        if (name := f"{self.name}.{role}") in given:
            return given[name]
        if role == "weight" and self.layout == "gguf":
            return given[f"{self.name}.codes"]
        if role == "weight_scale_inv":
            return given[f"{self.name}.scale"]
        experts, expert, projection = self.name.rsplit(".", 2)
        if projection == "down_proj":
            return given[f"{experts}.down_proj_{role}"][int(expert)]
        return given[f"{experts}.gate_up_proj_{role}"][
            int(expert), int(projection == "up_proj") :: 2
        ]

    def _viewed(self) -> dict[str, Array]:
        """As `read`, but the files' tensors are not copied. They are released with the last."""
        if self._opened.arrays:
            return self.read()
        part, _ = self._describe()
        owner = Handle(ctypes.c_void_p(), lambda _: self._opened.release(self.name))
        return {role: view_in_place(tensor, owner) for role, tensor in _tensors_of(part).items()}

    @contextmanager
    def _described(self) -> Iterator[tuple[_abi.Part, _abi.PackArgs]]:
        description = self._describe()
        try:
            yield description
        finally:
            self._opened.release(self.name)

    def _describe(self) -> tuple[_abi.Part, _abi.PackArgs]:
        part, args, name = _abi.Part(), _abi.PackArgs(), ctypes.c_char_p(self.name.encode())
        check(library.qk_describe_layers(self._opened.handle.address, name, 1, part, args))
        return part, args


def _tensors_of(part: _abi.Part) -> dict[str, _abi.Tensor]:
    # A newer library's structs may be longer than ours.
    first, stride = ctypes.addressof(part.tensors.contents), part.tensors.contents.struct_size
    tensors = [_abi.Tensor.from_address(first + i * stride) for i in range(part.tensor_count)]
    return {tensor.name.decode(): tensor for tensor in tensors}


def describe(bits: int, group_size: int, symmetric: bool) -> str:
    """A scheme of integer codes, for people to read."""
    groups = "per channel" if group_size == -1 else f"in groups of {group_size}"
    return f"{bits} bits {groups}, {'symmetric' if symmetric else 'with zero points'}"


def printable(name: str) -> str:
    """With escapes for whatever could steer a terminal, or forge a line of a log."""
    if name.isprintable():
        return name
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in name)


@contextmanager
def naming(layer: str) -> Iterator[None]:
    """Says which layer an error is about."""
    try:
        yield
    except Error as error:
        raise Error(f"{printable(layer)}: {error}", error.status) from None
