"""What the command needs from the NVIDIA driver and the C interface does not offer."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from ctypes import byref, c_int, c_ulonglong, c_void_p

from .._driver import call, driver
from .._errors import Error

_CAPTURE_MODE_THREAD_LOCAL = 1


def device_count() -> int:
    """The GPUs that the driver shows, usable or not; none if it is missing or cannot start."""
    count = c_int()
    try:
        call("cuInit", 0)
        call("cuDeviceGetCount", byref(count))
    except (OSError, Error):
        return 0
    return count.value


@contextmanager
def captured(enqueue: Callable[[], None], stream_address: int) -> Iterator[Callable[[], None]]:
    """Records what `enqueue` puts in the stream as a graph, and gives a function to replay it."""
    stream, context, recording, graph = c_void_p(stream_address), c_void_p(), c_void_p(), c_void_p()
    with ExitStack() as cleanup:
        call("cuStreamGetCtx", stream, byref(context))
        call("cuCtxPushCurrent_v2", context)
        cleanup.callback(driver().cuCtxPopCurrent_v2, byref(context))

        call("cuStreamBeginCapture_v2", stream, _CAPTURE_MODE_THREAD_LOCAL)
        try:
            enqueue()
        finally:
            call("cuStreamEndCapture", stream, byref(recording))
            cleanup.callback(driver().cuGraphDestroy, recording)

        call("cuGraphInstantiateWithFlags", byref(graph), recording, c_ulonglong(0))
        cleanup.callback(driver().cuGraphExecDestroy, graph)
        yield lambda: call("cuGraphLaunch", graph, stream)
