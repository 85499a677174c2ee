"""Turns the arrays of some bags into the arguments of qk_embedding_bag."""

import ctypes
from collections.abc import Sequence
from contextlib import nullcontext
from ctypes import c_void_p
from dataclasses import dataclass
from math import prod
from typing import Any

from . import _abi
from ._arrays.attached import Attached
from ._arrays.dtypes import DTypeLike
from ._arrays.frameworks import view_of
from ._arrays.operands import are_dense_on, floats, integers, result
from ._arrays.streams import Stream, choose_stream
from ._arrays.transfer import Transfer
from ._arrays.view import Array, Shape, View
from ._device import Device
from ._errors import Error
from ._layouts import choice
from ._library import Handle, check, library

_MODES = {"sum": _abi.POOL_SUM, "mean": _abi.POOL_MEAN, "max": _abi.POOL_MAX}


@dataclass(slots=True)
class Pooling:
    """What the caller gave. For a `lookup`, each index of any shape is a bag of its own."""

    indices: Array
    offsets: Array | None = None
    weights: Array | None = None
    include_last_offset: bool = False
    mode: str = "sum"
    workspace: Array | None = None
    lookup: bool = False

    def stream(
        self, stream: Stream | None, features: Sequence[Attached], *others: Array | None
    ) -> int:
        """The tables have the last say, since their owner may be updating them."""
        own = self.offsets, self.weights, self.workspace
        tables = [view.array for table in features for view in table.views]
        return choose_stream(stream, self.indices, *others, *own, *tables)


def addresses(tables: Sequence[Handle]) -> "ctypes.Array[c_void_p]":
    """It does not keep the tables alive."""
    return (c_void_p * len(tables))(*[table.address for table in tables])


def pool(
    device: Device,
    features: Sequence[Attached],
    columns: int,
    given: Pooling,
    out: Array | None,
    out_dtype: DTypeLike | None,
    stream: int,
    begun: Transfer | None = None,
) -> Array:
    """Pools over one table for each feature, into `out` or a new array of the indices' kind.

    If a transfer has `begun` for this call, the result is complete only when that has ended.
    """
    mode = choice(given.mode, "mode", _MODES)
    indices = integers(given.indices, "indices", stream)
    offsets = None if given.offsets is None else integers(given.offsets, "offsets", stream)
    weights = None
    if given.weights is not None:
        weights = floats(given.weights, "per_sample_weights", indices.shape, stream, _abi.FLOAT32)
    bags = indices.shape if given.lookup else _count_bags(indices, offsets, given, len(features))

    y = result(indices, (*bags, columns), out, out_dtype, stream)
    workspace = None
    if given.workspace is not None:
        workspace = view_of(given.workspace, "workspace", stream)
        device.require_memory(workspace)

    handles = [table.handle() for table in features]

    def enqueue(
        indices: View, offsets: View | None, weights: View | None, y: View, fault: Any = None
    ) -> None:
        # In the order of the fields, since naming them takes as long as a small call.
        args = _abi.EmbeddingBagArgs(
            mode,
            addresses(handles),
            None,
            len(features),
            0,
            indices.dtype,
            offsets.dtype if offsets else 0,
            y.dtype,
            bool(offsets and given.include_last_offset),
            prod(bags),
            prod(indices.shape),
            indices.address,
            offsets and offsets.address,
            weights and weights.address,
            y.address,
            y.row_stride(),
            fault,
        )
        if workspace:
            args.workspace, args.workspace_size = workspace.address, workspace.nbytes
        check(library.qk_embedding_bag(args, stream))

    if not begun and y.writable and are_dense_on(device.location, indices, offsets, weights, y):
        enqueue(indices, offsets, weights, y)
    else:
        with nullcontext(begun) if begun else Transfer(device, stream) as transfer:
            enqueue(
                transfer.read(indices, indices.strides is None),
                offsets and transfer.read(offsets, offsets.strides is None),
                weights and transfer.read(weights, weights.strides is None),
                transfer.write(y, y.row_stride() is not None),
                transfer.fault_record(),
            )
    rows = [view for table in features for view in table.views]
    device.keep_until_run(stream, indices, offsets, weights, y, workspace, *rows)
    return y.array if out is None else out


def _count_bags(indices: View, offsets: View | None, given: Pooling, features: int) -> Shape:
    """The bags of each feature, as a shape."""
    if len(indices.shape) != (1 if offsets else 2):
        raise Error(
            f"indices has shape {indices.shape}, but must be 1-D with offsets or 2-D without"
        )
    if not offsets:
        count = indices.shape[0]
    elif len(offsets.shape) != 1 or (given.include_last_offset and not offsets.shape[0]):
        raise Error(
            f"offsets has shape {offsets.shape}, but must be 1-D, "
            "and not empty if the last offset is included"
        )
    else:
        count = offsets.shape[0] - bool(given.include_last_offset)
    if count % features:
        raise Error(f"there are {count} bags, which {features} features cannot share equally")
    return (count // features,)
