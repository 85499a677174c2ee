"""Brings the arrays of a compute call to where, and how, the library needs them.

An array that is already right is used in place, and the call stays asynchronous. One with the wrong
strides goes through a dense copy of its own kind. One on the host, for a GPU, goes through a
staging buffer, and then the call waits for its stream.
"""

from ctypes import POINTER, addressof, cast, sizeof
from types import TracebackType
from typing import Any

from .. import _abi
from .._device import Device
from .._errors import Error, Status
from .._library import Handle
from .frameworks import NO_FRAMEWORK
from .view import View

_FAULT_RULES = {
    _abi.FAULT_INDEX: ("indices", "name a row, or an entry of the mapping if there is one"),
    _abi.FAULT_OFFSET: ("offsets", "lie within the indices, and not below the offset before it"),
    _abi.FAULT_MAPPING: ("mapping", "be -1 or a row of the table"),
    _abi.FAULT_EXPERT: ("ids", "be -1 or name an expert, or an entry of the map if there is one"),
    _abi.FAULT_EXPERT_MAP: ("expert_map", "be -1 or name an expert"),
}


class Transfer:
    """Surrounds one call: ask `read` and `write` for views, and give the library those.

    Their memory lasts as long as this object, so the caller may keep only their addresses.
    """

    def __init__(self, device: Device, stream: int) -> None:
        self._device = device
        self._stream = stream
        self._copies: list[View] = []
        self._borrowed: list[tuple[Handle, int]] = []
        self._fault: tuple[_abi.Fault, int] | None = None  # and its address on the device
        self._download: tuple[View, View] | None = None  # each is (destination, source)
        self._scatter: tuple[View, View] | None = None

    def __enter__(self) -> "Transfer":
        return self

    def read(self, view: View, strides_fit: bool) -> View:
        if self._needs_copy(view, strides_fit):
            view = view.dense_copy(self._stream)
            self._copies.append(view)
        if view.is_on(self._device.location):
            return view
        staged = self._stage(view)
        self._device.copy(staged.address, view.address, view.nbytes, self._stream)
        return staged

    def write(self, view: View, strides_fit: bool) -> View:
        """For the call's one output."""
        view.require_writable()
        if self._needs_copy(view, strides_fit):
            dense = view.new(view.name, view.shape, view.dtype, self._stream)
            self._scatter = view, dense
            view = dense
        if view.is_on(self._device.location):
            return view
        staged = self._stage(view)
        self._download = view, staged
        return staged

    def fault_record(self) -> Any:
        """Ask after the views. A call that waits then raises its own fault, and no other's."""
        if not self._borrowed:
            return None
        fault, address = self._fault = _abi.Fault(), self._borrow(sizeof(_abi.Fault)).address
        self._device.copy(address, addressof(fault), sizeof(fault), self._stream)
        return cast(address, POINTER(_abi.Fault))

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if self._download and error is None:
            host, staged = self._download
            self._device.copy(host.address, staged.address, host.nbytes, self._stream)
        if self._fault and error is None:
            fault, address = self._fault
            self._device.copy(addressof(fault), address, sizeof(fault), self._stream)
        if self._borrowed:
            self._device.wait(self._stream)
        while self._borrowed:
            self._device.give_back(*self._borrowed.pop())
        if self._scatter and error is None:
            self._scatter[0].framework.assign(*self._scatter, self._stream)
        if self._fault and error is None and self._fault[0].kind:
            raise _bad_index(self._fault[0])

    def _needs_copy(self, view: View, strides_fit: bool) -> bool:
        if view.is_on(self._device.location):
            return not strides_fit
        self._device.require_reachable(view)
        return view.strides is not None

    def _borrow(self, size: int) -> Handle:
        buffer = self._device.borrow(size)
        self._borrowed.append((buffer, size))
        return buffer

    def _stage(self, host: View) -> View:
        buffer = self._borrow(host.nbytes)
        place = self._device.location, buffer.address
        return View(NO_FRAMEWORK, buffer, host.name, *place, host.dtype, host.shape, None)


def _bad_index(fault: _abi.Fault) -> Error:
    array, rule = _FAULT_RULES[fault.kind]
    where = f" (feature {fault.feature})" if fault.feature >= 0 else ""
    message = f"{array}[{fault.position}] is {fault.value}, but must {rule}{where}"
    return Error(message, Status.BAD_INDEX)
