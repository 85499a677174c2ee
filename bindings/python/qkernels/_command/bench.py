"""`qkernels bench`: the time of a product of any shape.

As in a model, each call meets weights that are not in a cache: copies of them take turns. A GPU
replays the calls from a CUDA graph, since Python cannot enqueue them as fast as they run.
"""

import statistics
import time
from collections.abc import Callable
from contextlib import nullcontext
from ctypes import c_void_p
from itertools import cycle, islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _abi
from .._arrays.dtypes import CODES, NUMPY_TYPES
from .._context import Context
from .._library import Handle, check, library
from .._weights import Weights
from . import driver

_BYTES_BEYOND_CACHES = 256 << 20
_MOST_COPIES = 256
_CALLS_IN_GRAPH = 32  # at least, so that its launch costs little beside them
_SAMPLES = 7
_SAMPLE_SECONDS = 0.02
_CHECKED_OUTPUTS = 64  # of each row of y


def bench(
    m: list[int], n: int, k: int, bits: int, group_size: int, dtype: str, device: str | None
) -> None:
    context = Context(device)
    context.query_sizes((n, k), bits, group_size)  # refuses a bad shape before it takes memory
    random = np.random.default_rng(0)
    weights, first_rows = _random_weights(context, random, (n, k), bits, group_size)
    runner = _Runner(context, weights)

    groups = "per channel" if group_size == -1 else f"groups of {group_size}"
    print(f"{context.device} ({context.device_name}): n = {n}, k = {k}, ", end="")
    print(f"{bits} bits, {groups}, {dtype}")
    print(f"{'m':>6} {'us':>11} {'GB/s':>8} {'TFLOP/s':>8} {'error':>8}  kernel")
    for rows in m:
        x = random.standard_normal((rows, k), np.float32).astype(NUMPY_TYPES[CODES[dtype]])
        seconds, y = runner.run(x)
        exact = x.astype(np.float64) @ first_rows.T
        difference = y[:, :_CHECKED_OUTPUTS].astype(np.float64) - exact
        error = np.linalg.norm(difference) / (np.linalg.norm(exact) or 1)
        gigabytes = (weights.nbytes + x.nbytes + y.nbytes) / 1e9
        kernel = weights.plan(rows, dtype).kernel
        print(
            f"{rows:6} {seconds * 1e6:11.2f} {gigabytes / seconds:8.1f} "
            f"{2e-12 * rows * n * k / seconds:8.3f} {error:8.1e}  {kernel}",
            flush=True,
        )


def _random_weights(
    context: Context, random: np.random.Generator, shape: tuple[int, int], bits: int, size: int
) -> tuple[Weights, NDArray[np.float64]]:
    """Packed weights in groups of `size`, and the values of their first rows."""
    n, k = shape
    group_of = np.arange(k) // (k if size == -1 else size)
    codes = random.integers(0, 2**bits, shape, np.uint8)
    scales = (random.uniform(1, 2, (n, group_of[-1] + 1)) / 2**bits).astype(np.float16)
    tensors = {"codes": codes, "scales": scales}
    steps = codes[:_CHECKED_OUTPUTS].astype(np.float64) - 2 ** (bits - 1)
    values = steps * scales[:_CHECKED_OUTPUTS, group_of]
    return context.pack_weights("plain", tensors, bits=bits, group_size=size), values


class _Runner:
    """Calls qk_gemm itself: `Weights.matmul` would copy numpy arrays to a GPU in every call."""

    def __init__(self, context: Context, weights: Weights) -> None:
        self._device = context._device
        self._on_gpu = context.device != "cpu"
        block = weights.copy_block()
        count = min(-(-_BYTES_BEYOND_CACHES // weights.nbytes), _MOST_COPIES)
        self._copies = [weights, *(context.attach(block) for _ in range(count - 1))]
        self._turns = cycle([copy._attached.handle().address for copy in self._copies])
        # A graph holds whole rounds, so that a replay never begins with what is in the cache.
        self._calls = -(-_CALLS_IN_GRAPH // count) * count if self._on_gpu else 1

        owner, stream = self._device.context, c_void_p()
        check(library.qk_create_stream(owner.address, stream))
        self._stream = Handle(stream, lambda it: library.qk_destroy_stream(owner.address, it))

    def run(self, x: NDArray[Any]) -> tuple[float, NDArray[Any]]:
        """The seconds that one product takes, and its result."""
        device, stream, weights = self._device, self._stream.address, self._copies[0]
        y = np.empty((len(x), weights.shape[0]), x.dtype)
        scratch_size = weights.plan(len(x), x.dtype).workspace_size
        source, target, scratch = map(device.allocate, (x.nbytes, y.nbytes, scratch_size))
        args = _abi.GemmArgs(CODES[x.dtype.name], m=len(x), x=source.address, y=target.address)
        args.workspace, args.workspace_size = scratch.address, scratch_size

        def enqueue() -> None:
            for handle in islice(self._turns, self._calls):
                check(library.qk_gemm(handle, args, stream))

        device.copy(source.address, x.ctypes.data, x.nbytes, stream)
        device.wait(stream)
        with driver.captured(enqueue, stream) if self._on_gpu else nullcontext(enqueue) as replay:
            seconds = _median_seconds(replay, lambda: device.wait(stream))
        device.copy(y.ctypes.data, target.address, y.nbytes, stream)
        device.wait(stream)
        return seconds / self._calls, y


def _median_seconds(enqueue: Callable[[], None], wait: Callable[[], None]) -> float:
    def sample(repeats: int) -> float:
        start = time.perf_counter()
        for _ in range(repeats):
            enqueue()
        wait()
        return (time.perf_counter() - start) / repeats

    first = sample(1)  # warms up, too
    if first > _SAMPLES * _SAMPLE_SECONDS:  # slow enough to be steady
        return sample(1)
    repeats = int(_SAMPLE_SECONDS / sample(1)) + 1
    return statistics.median(sample(repeats) for _ in range(_SAMPLES))
