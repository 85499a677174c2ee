"""Embedding tables, and what can be done with one."""

from contextlib import suppress
from ctypes import c_int64, c_void_p, pointer
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from . import _abi
from ._arrays.attached import Attached
from ._arrays.dtypes import NUMPY_TYPES, DTypeLike
from ._arrays.frameworks import view_of
from ._arrays.streams import Stream, choose_stream
from ._arrays.transfer import Transfer
from ._arrays.view import MANAGED, Array, View, location_name
from ._bags import Pooling, addresses, pool
from ._dequantize import dequantize
from ._device import Device
from ._errors import Error, integer
from ._layouts import choice
from ._library import Handle, check, library
from ._parts import Sources

_LAYOUTS = {"fused": _abi.ROWS_FUSED, "tbe": _abi.ROWS_TBE}
_PIECE_BYTES = 1 << 22


@dataclass(frozen=True)
class _Format:
    layout: str
    bits: int
    dim: int

    @property
    def row_bytes(self) -> int:
        affine_bytes = {8: 8 if self.layout == "fused" else 4, 16: 0}.get(self.bits, 4)
        return self.dim * self.bits // 8 + affine_bytes

    def args(self, rows: View, mapping: View | None = None) -> _abi.EmbeddingArgs:
        tensors = (view and pointer(view.as_tensor()) for view in (rows, mapping))
        return _abi.EmbeddingArgs(_LAYOUTS[self.layout], self.bits, self.dim, *tensors)

    def attach(self, device: Device, rows: View, mapping: View | None) -> Attached:
        def make_handle() -> Handle:
            args, table = self.args(rows, mapping), c_void_p()
            check(library.qk_attach_embedding(device.context.address, args, table))
            return Handle(table, library.qk_destroy_embedding)

        return Attached(make_handle, rows, mapping)


class EmbeddingTable:
    """Quantized rows on one device. A Context makes it."""

    def __init__(self, device: Device, form: _Format, rows: View, mapping: View | None) -> None:
        self._device = device
        self._format = form
        self._rows = rows
        self._attached = form.attach(device, rows, mapping)

    @property
    def shape(self) -> tuple[int, int]:
        """(stored rows, dim)."""
        return self._rows.shape[0], self._format.dim

    @property
    def device(self) -> str:
        """The device of the context that made it."""
        return location_name(self._device.location)

    def __repr__(self) -> str:
        return f"<qkernels.EmbeddingTable {self.shape}, {self._format.bits} bits, on {self.device}>"

    def bag(
        self,
        indices: Array,
        offsets: Array | None = None,
        per_sample_weights: Array | None = None,
        compressed_indices_mapping: Array | None = None,
        include_last_offset: bool = False,
        mode: str = "sum",
        out: Array | None = None,
        stream: Stream | None = None,
        *,
        out_dtype: DTypeLike | None = None,
        workspace: Array | None = None,
    ) -> Array:
        """The "sum", "mean" or "max" of the rows of each bag: [bags, dim], float32 by default.

        Bags begin at `offsets` in 1-D indices, or are the rows of 2-D ones. A mapping given here
        replaces the table's own. A bad index or offset raises Error: from this call if it waits,
        as on the CPU or with host arrays, and otherwise from `Context.synchronize`.
        """
        pooling = Pooling(
            indices, offsets, per_sample_weights, include_last_offset, mode, workspace
        )
        chosen = pooling.stream(stream, [self._attached], out, compressed_indices_mapping)
        device, dim = self._device, self._format.dim
        if compressed_indices_mapping is None:
            return pool(device, [self._attached], dim, pooling, out, out_dtype, chosen)
        mapping = view_of(compressed_indices_mapping, "compressed_indices_mapping", chosen)
        self._attached.handle()  # finds the rows, if they have moved
        with Transfer(device, chosen) as transfer:
            placed = transfer.read(mapping, mapping.strides is None)
            pruned = self._format.attach(device, self._rows, placed)
            y = pool(device, [pruned], dim, pooling, out, out_dtype, chosen, transfer)
        device.keep_until_run(chosen, mapping)
        return y

    def lookup(
        self,
        indices: Array,
        out: Array | None = None,
        stream: Stream | None = None,
        *,
        out_dtype: DTypeLike | None = None,
    ) -> Array:
        """The row of each index, without pooling: [*indices.shape, dim], float32 by default."""
        pooling = Pooling(indices, lookup=True)
        features, dim = [self._attached], self._format.dim
        chosen = pooling.stream(stream, features, out)
        return pool(self._device, features, dim, pooling, out, out_dtype, chosen)

    def workspace_size(self, index_count: int) -> int:
        """Bytes that are enough for up to this many indices, in tables no wider than this one."""
        count, size = integer(index_count, "index_count"), c_int64()
        handles = [self._attached.handle()]
        args = _abi.EmbeddingBagArgs(tables=addresses(handles), table_count=1, index_count=count)
        check(library.qk_query_bag_workspace(args, size))
        return size.value

    def dequantize(
        self, dtype: DTypeLike | None = None, out: Array | None = None, stream: Stream | None = None
    ) -> Array:
        """The stored rows as floats: in `out`, or in a new numpy array, float32 by default."""
        function, table = library.qk_dequantize_embedding, self._attached
        chosen = choose_stream(stream, out, self._rows.array)
        return dequantize(
            function, self._device, table, self.shape, dtype, out, chosen, any_strides=False
        )

    def rows(self, stream: Stream | None = None) -> NDArray[np.uint8]:
        """A copy of the bytes, which `Context.embedding_table` takes back."""
        self._attached.handle()  # finds the rows, if they have moved
        rows, chosen = self._rows, choose_stream(stream, self._rows.array)
        count, width = rows.shape[0], _row_bytes(rows)
        stride = (rows.row_stride() or rows.shape[1]) * width // rows.shape[1]
        copy = np.empty((count, width), np.uint8)
        if stride == width:
            self._device.copy(copy.ctypes.data, rows.address, copy.nbytes, chosen)
            self._device.wait(chosen)
            return copy
        # A copy includes the gaps between rows, which may be far larger than the table.
        step = max(1, _PIECE_BYTES // stride)
        piece = np.empty((step, stride), np.uint8)
        for first in range(0, count, step):
            taken = min(step, count - first)
            size = (taken - 1) * stride + width
            self._device.copy(piece.ctypes.data, rows.address + first * stride, size, chosen)
            self._device.wait(chosen)
            copy[first : first + taken] = piece[:taken, :width]
        return copy


def attach_table(
    device: Device,
    packed: Array,
    bits: int,
    layout: str,
    dim: int | None,
    mapping: Array | None,
    stream: int,
) -> EmbeddingTable:
    rows = _matrix(packed, "packed", stream)
    form = row_format(layout, bits, 0 if dim is None else dim)
    if dim is None:
        if layout == "tbe":
            raise Error("dim is None, but padding hides the width of 'tbe' rows")
        code_bytes = _row_bytes(rows) - form.row_bytes
        form = replace(form, dim=code_bytes * 8 // form.bits)
    entries = None
    if mapping is not None:
        entries = view_of(mapping, "mapping", stream)
        if not entries.is_on(device.location) or entries.strides is not None:
            entries = device.copy_of(entries, stream)
    device.require_reachable(rows)
    if rows.row_stride() is not None:
        if rows.is_on(device.location):
            return EmbeddingTable(device, form, rows, entries)
        with suppress(Error):  # only the library can tell whether host memory is pinned
            table = EmbeddingTable(device, form, rows, entries)
            rows.location = MANAGED  # likewise read in place, so enqueued calls must keep it alive
            return table
    return EmbeddingTable(device, form, device.copy_of(rows, stream), entries)


def quantize_table(
    device: Device, weight: Array, bits: int, layout: str, out: Array | None, stream: int
) -> EmbeddingTable:
    source = _matrix(weight, "weight", stream)
    count, dim = source.shape
    form = row_format(layout, bits, dim)
    if out is None:
        rows = device.empty("rows", _abi.UINT8, (count, form.row_bytes))
    else:
        rows = _matrix(out, "out", stream)
        rows.require_writable()
        if rows.row_stride() is None:
            raise Error("out must have contiguous rows that do not overlap")
        rows.note_write()
    sources = Sources(device, stream)
    floats = sources.tensor(weight, "weight")
    check(library.qk_quantize_embedding(device.context.address, form.args(rows), floats, stream))
    if out is None:
        return EmbeddingTable(device, form, rows, None)
    return attach_table(device, out, bits, layout, dim, None, stream)


def row_format(layout: str, bits: int, dim: int) -> _Format:
    choice(layout, "layout", _LAYOUTS)
    if integer(bits, "bits") not in (2, 4, 8, 16):
        raise Error(f"bits is {bits}, but must be 2, 4, 8 or 16")
    return _Format(layout, int(bits), integer(dim, "dim"))


def _matrix(array: Array, name: str, stream: int) -> View:
    view = view_of(array, name, stream)
    if len(view.shape) != 2 or not view.shape[1]:
        raise Error(f"{name} has shape {view.shape}, but must be a matrix with at least one column")
    return view


def _row_bytes(rows: View) -> int:
    return rows.shape[1] * NUMPY_TYPES[rows.dtype].itemsize
