"""A qk_context, with the buffers through which host arrays reach its device."""

import re
from collections import defaultdict
from ctypes import c_void_p

from . import _abi
from ._arrays.frameworks import NO_FRAMEWORK
from ._arrays.in_flight import in_flight
from ._arrays.view import HOST, Shape, View, location_name
from ._errors import Error, integer
from ._library import Handle, check, library

_SMALLEST_BUFFER = 1 << 16
_LARGEST_KEPT_BUFFER = 1 << 26


def _parse(device: object) -> tuple[int, int]:
    if device is None:
        return _abi.DEVICE_AUTO, 0
    if str(device) == "cpu":
        return _abi.DEVICE_CPU, 0
    match = re.fullmatch(r"cuda(?::([0-9]+))?", str(device))
    if not match:
        raise Error(f"device is {device!r}, but must be 'cpu', 'cuda', 'cuda:N' or None")
    return _abi.DEVICE_CUDA, integer(int(match[1] or 0), "the device's index", bits=32)


class Device:
    def __init__(self, device: object, options: _abi.ContextOptions) -> None:
        pointer = c_void_p()
        options.device_type, options.device_index = _parse(device)
        check(library.qk_create(options, pointer))
        self.context = Handle(pointer, library.qk_destroy)

        info = _abi.ContextInfo()
        check(library.qk_get_context_info(pointer, info))
        self.location: int = info.device_index if info.device_type == _abi.DEVICE_CUDA else HOST
        self.name: str = info.device_name.decode(errors="replace")
        self.processors: int = info.processors
        # By capacity. Freeing waits for the whole device, so buffers are kept for the next call.
        # Threads share the lists without a lock, since append and pop are atomic.
        self._idle_buffers: defaultdict[int, list[Handle]] = defaultdict(list)

    def allocate(self, size: int) -> Handle:
        context, pointer = self.context, c_void_p()
        check(library.qk_allocate(context.address, size, pointer))
        return Handle(pointer, lambda address: library.qk_free(context.address, address))

    def empty(self, name: str, dtype: int, shape: Shape) -> View:
        """Dense memory of the library's. The view's array is its Handle."""
        view = View(NO_FRAMEWORK, None, name, self.location, 0, dtype, shape, None)
        view.array = self.allocate(view.nbytes)
        view.address = view.array.address
        return view

    def copy_of(self, view: View, stream: int) -> View:
        self.require_reachable(view)
        if view.strides is not None:
            view = view.dense_copy(stream)
        copy = self.empty(view.name, view.dtype, view.shape)
        self.copy(copy.address, view.address, view.nbytes, stream)
        self.wait(stream)
        return copy

    def borrow(self, size: int) -> Handle:
        try:
            return self._idle_buffers[_capacity(size)].pop()
        except IndexError:
            return self.allocate(_capacity(size))

    def give_back(self, buffer: Handle, size: int) -> None:
        """Takes back a borrowed buffer that no enqueued work uses."""
        if size <= _LARGEST_KEPT_BUFFER:
            self._idle_buffers[_capacity(size)].append(buffer)

    def copy(self, destination: int, source: int, size: int, stream: int) -> None:
        if size:
            check(library.qk_copy(self.context.address, destination, source, size, stream))

    def wait(self, stream: int) -> None:
        """Waits for the stream. Bad indices are left for `report_faults` to raise."""
        check(library.qk_wait(self.context.address, stream))
        in_flight(self.location).release_finished()

    def report_faults(self, stream: int) -> None:
        check(library.qk_report_faults(self.context.address, stream))

    def keep_until_run(self, stream: int, *views: View | None) -> None:
        """Follows a compute call, whose caller may drop its arrays while it is only enqueued."""
        if self.location == HOST:
            return
        exposed = [
            view
            for view in views
            if view
            and view.location != HOST
            and view.framework.current_stream(view.array) != stream
            and not isinstance(view.array, Handle)  # qk_free waits for the device
        ]
        if exposed:
            in_flight(self.location).hold(exposed, stream)

    def require_reachable(self, view: View) -> None:
        if view.location != HOST and not view.is_on(self.location):
            raise self._misplaced(view, "move it")

    def require_memory(self, view: View) -> None:
        """For a block or a workspace: plain bytes that the library writes where they lie."""
        self.require_in_place(view)
        view.require_writable()

    def require_in_place(self, view: View) -> None:
        if not view.is_on(self.location):
            raise self._misplaced(view, "it is used in place")
        if view.strides is not None:
            raise Error(f"{view.name} must be contiguous, as it is used in place")

    def _misplaced(self, view: View, remark: str) -> Error:
        return Error(
            f"{view.name} is on {location_name(view.location)}, "
            f"but the context is on {location_name(self.location)}; {remark}"
        )


def _capacity(size: int) -> int:
    if size > _LARGEST_KEPT_BUFFER:
        return size
    return max(_SMALLEST_BUFFER, 1 << (size - 1).bit_length())
