"""Brings the arrays of a compute call to where, and how, the library needs them.

An array that is already right is used in place, and the call stays asynchronous. One with the wrong
strides goes through a dense copy of its own kind. One on the host, for a GPU, goes through a
staging buffer, and then the call waits for its stream.
"""

from types import TracebackType

from .._device import Device
from .._library import Handle
from .frameworks import NO_FRAMEWORK
from .view import View


class Transfer:
    """Surrounds one call: ask `read` and `write` for views, and give the library those."""

    def __init__(self, device: Device, stream: int) -> None:
        self._device = device
        self._stream = stream
        self._borrowed: list[tuple[Handle, View]] = []
        self._download: tuple[View, View] | None = None  # each is (destination, source)
        self._scatter: tuple[View, View] | None = None

    def __enter__(self) -> "Transfer":
        return self

    def read(self, view: View, strides_fit: bool) -> View:
        if self._needs_copy(view, strides_fit):
            view = view.dense_copy(self._stream)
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

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if self._download and error is None:
            host, staged = self._download
            self._device.copy(host.address, staged.address, host.nbytes, self._stream)
        if self._borrowed:
            self._device.synchronize(self._stream)
        while self._borrowed:
            buffer, host = self._borrowed.pop()
            self._device.give_back(buffer, host.nbytes)
        if self._scatter and error is None:
            self._scatter[0].framework.assign(*self._scatter, self._stream)

    def _needs_copy(self, view: View, strides_fit: bool) -> bool:
        if view.is_on(self._device.location):
            return not strides_fit
        self._device.require_reachable(view)
        return view.strides is not None

    def _stage(self, host: View) -> View:
        buffer = self._device.borrow(host.nbytes)
        self._borrowed.append((buffer, host))
        place = self._device.location, buffer.address
        return View(NO_FRAMEWORK, buffer, host.name, *place, host.dtype, host.shape, None)
