"""Keeps arrays alive until the GPU has run the calls that were given them.

PyTorch and CuPy reuse memory in the order of the stream that allocated it, which their own calls
take to be the current one. So work in that stream is safe from a temporary array being dropped.
Work in another stream is not, nor is any on a DLPack array.
"""

import functools
import threading
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import byref, c_int, c_void_p

from .._driver import call, driver
from .view import View

_CAPTURE_MODE_RELAXED = 2
_EVENT_DISABLE_TIMING = 2
_NOT_READY = 600


class InFlight:
    """For each stream of one GPU, oldest first: an event after a call, and that call's arrays."""

    def __init__(self, index: int) -> None:
        self._index = index
        self._calls: defaultdict[int, deque[tuple[c_void_p, list[View]]]] = defaultdict(deque)
        self._lock = threading.Lock()

    def hold(self, views: list[View], stream: int) -> None:
        """Follows a call. The arrays of a graph are for its owner to keep, as in C."""
        capture, event = c_int(), c_void_p()
        with self._in_context():
            call("cuStreamIsCapturing", c_void_p(stream), byref(capture))
            if capture.value:
                return
            call("cuEventCreate", byref(event), _EVENT_DISABLE_TIMING)
            call("cuEventRecord", event, c_void_p(stream))
            with self._lock:
                self._calls[stream].append((event, views))
            self._pop_finished()

    def release_finished(self) -> None:
        if self._calls:
            with self._in_context():
                self._pop_finished()

    def _pop_finished(self) -> None:
        finished = []  # their destructors run once the lock is free
        with self._lock:
            for stream, calls in list(self._calls.items()):
                while calls and driver().cuEventQuery(calls[0][0]) != _NOT_READY:
                    finished.append(calls.popleft())
                if not calls:
                    del self._calls[stream]
        for event, _ in finished:
            driver().cuEventDestroy_v2(event)

    @functools.cached_property
    def _context(self) -> c_void_p:
        device, context = c_int(), c_void_p()
        call("cuDeviceGet", byref(device), self._index)
        call("cuDevicePrimaryCtxRetain", byref(context), device)
        return context

    @contextmanager
    def _in_context(self) -> Iterator[None]:
        """In any stricter mode, querying an event would spoil a capture in another stream."""
        mode = c_int(_CAPTURE_MODE_RELAXED)
        call("cuCtxPushCurrent_v2", self._context)
        driver().cuThreadExchangeStreamCaptureMode(byref(mode))
        try:
            yield
        finally:
            driver().cuThreadExchangeStreamCaptureMode(byref(mode))
            driver().cuCtxPopCurrent_v2(byref(c_void_p()))


# One for each GPU and not for each context, since enqueued work may outlive its context.
in_flight = functools.cache(InFlight)
