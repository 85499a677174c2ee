"""Turns the arrays of a call on experts into the arguments of qk_moe."""

from math import prod

from .. import _abi
from .._arrays.attached import Attached
from .._arrays.dtypes import NAMES, DTypeLike
from .._arrays.frameworks import view_of
from .._arrays.operands import floats, integers, overwrites, result
from .._arrays.transfer import Transfer
from .._arrays.view import Array, View
from .._device import Device
from .._errors import Error
from .._library import check, library


class Call:
    """The operands of one call, checked against each other and against the hidden size."""

    def __init__(
        self, hidden: int, x: Array, ids: Array, weights: Array | None, summed: bool, stream: int
    ) -> None:
        self._stream = stream
        self._ids = integers(ids, "ids", stream)
        if not self._ids.shape:
            raise Error("ids has no dimensions, but must be [..., top k]")
        self._x = floats(x, "x", (*self._ids.shape[:-1], hidden), stream)
        self._weights = None
        if weights is not None:
            self._weights = floats(weights, "weights", self._ids.shape, stream)
        self._y_shape = self._x.shape if summed else (*self._ids.shape, hidden)
        self._flags = 0 if summed else _abi.MOE_UNSUMMED
        self._addend: View | None = None
        self._map: View | None = None
        self._workspace: View | None = None
        self.x_precision = 0

    def add(self, addend: Array) -> None:
        self._addend = floats(addend, "addend", self._y_shape, self._stream)

    def map_ids(self, expert_map: Array) -> None:
        self._map = view = view_of(expert_map, "expert_map", self._stream)
        if view.dtype != _abi.INT32 or len(view.shape) != 1 or not view.shape[0]:
            raise Error(
                f"expert_map is {NAMES[view.dtype]} of shape {view.shape}, "
                "but must be int32 with an entry for each id"
            )

    def work_in(self, device: Device, workspace: Array) -> None:
        self._workspace = view_of(workspace, "workspace", self._stream)
        device.require_memory(self._workspace)

    def run(
        self, device: Device, experts: Attached, out: Array | None, out_dtype: DTypeLike | None
    ) -> Array:
        y = result(self._x, self._y_shape, out, out_dtype, self._stream, self._addend)
        handle = experts.handle()
        with Transfer(device, self._stream) as transfer:
            args = self._arguments(transfer, y)
            check(library.qk_moe(handle.address, args, self._stream))
        used = self._x, self._ids, self._weights, self._addend, self._map, self._workspace
        device.keep_until_run(self._stream, y, *used, *experts.views)
        return y.array if out is None else out

    def _arguments(self, transfer: Transfer, y: View) -> _abi.MoeArgs:
        x = transfer.read(self._x, self._x.row_stride() is not None)
        ids = transfer.read(self._ids, self._ids.strides is None)
        is_apart = not overwrites(y, self._x, self._weights, self._addend)
        y = transfer.write(y, y.row_stride() is not None and is_apart)
        args = _abi.MoeArgs(
            x_type=x.dtype,
            y_type=y.dtype,
            id_type=ids.dtype,
            top_k=min(ids.shape[-1], 2**31 - 1),
            tokens=prod(ids.shape[:-1]),
            x=x.address,
            x_stride=x.row_stride(),
            ids=ids.address,
            y=y.address,
            y_stride=y.row_stride(),
            flags=self._flags,
        )
        if self._weights:
            weights = transfer.read(self._weights, self._weights.strides is None)
            args.weights, args.weight_type = weights.address, weights.dtype
        if self._addend:
            addend = transfer.read(self._addend, self._addend.row_stride() is not None)
            args.addend, args.addend_stride = addend.address, addend.row_stride()
        if self._map:
            places = transfer.read(self._map, self._map.strides is None)
            args.expert_map, args.map_length = places.address, places.shape[0]
        if self._workspace:
            args.workspace, args.workspace_size = self._workspace.address, self._workspace.nbytes
        args.x_precision = self.x_precision
        args.fault = transfer.fault_record()
        return args
