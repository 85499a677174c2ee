"""Times the CPU backend against numpy's float32 product, on the same cores.

Each side rotates over enough copies of its weights that none stays in the cache, and the sides take
turns in rounds, so that a busy machine slows both. Each figure is the median of all calls.
"""

import argparse
import itertools
import math
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

import qkernels

TYPES = {
    np.dtype(kind).name: np.dtype(kind) for kind in (np.float16, ml_dtypes.bfloat16, np.float32)
}
ERROR_BOUNDS = {"float16": 1e-3, "bfloat16": 5e-3, "float32": 1e-5}
TURN_SECONDS = 0.1
REST_SECONDS = 0.15  # OpenBLAS's threads spin for about 0.1 s after a call

Call = Callable[[], object]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("-n", type=int, default=4096, help="rows of W")
    add("-k", type=int, default=4096, help="columns of W")
    add("-m", type=int, nargs="+", default=[1, 2, 4, 8, 16, 32, 64, 256], help="rows of x")
    add("--bits", type=int, default=4, help="width of a code")
    add("--group-size", type=int, default=128, help="-1: per channel")
    add("--asymmetric", action="store_true", help="with zero points")
    add("--codebook", help="such as E8P12, in place of those three: its bare matrix")
    add("--transpose", action="store_true", help="x times W")
    add("--dtype", choices=TYPES, default="float16", help="of x, y and the scales")
    add("--rotate-mib", type=int, default=256, help="size of each side's copies together")
    add("--rounds", type=int, default=9, help="turns for each side")
    return parser.parse_args()


def time_turn(calls: Iterator[Call]) -> list[float]:
    """The seconds that each call takes, during one turn."""
    time.sleep(REST_SECONDS)
    next(calls)()  # wakes the threads
    seconds: list[float] = []
    deadline = time.perf_counter() + TURN_SECONDS
    while time.perf_counter() < deadline:
        call = next(calls)
        start = time.perf_counter()
        call()
        seconds.append(time.perf_counter() - start)
    return seconds


def median_seconds(sides: Sequence[Sequence[Call]], rounds: int) -> list[float]:
    rotations = [itertools.cycle(calls) for calls in sides]
    samples: list[list[float]] = [[] for _ in sides]
    for _ in range(rounds):
        for rotation, seconds in zip(rotations, samples, strict=True):
            seconds += time_turn(rotation)
    return [statistics.median(seconds) for seconds in samples]


def relative_error(y: NDArray[np.generic], reference: NDArray[np.float32]) -> float:
    return float(np.linalg.norm(y.astype(np.float32) - reference) / np.linalg.norm(reference))


def main() -> None:
    args = parse_arguments()
    dtype = TYPES[args.dtype]
    random = np.random.default_rng(0)
    context = qkernels.Context("cpu")
    floats = random.standard_normal((args.n, args.k), np.float32).astype(dtype)
    start = time.perf_counter()
    if args.codebook:
        weights = context.quantize(floats, codebook=args.codebook)
    else:
        weights = context.quantize(floats, args.bits, args.group_size, not args.asymmetric)
    quantize_seconds = time.perf_counter() - start

    def copies(nbytes: int) -> range:
        return range(max(1, math.ceil(args.rotate_mib * 2**20 / nbytes)))

    layout, tensors, params = weights.unpack()
    if args.codebook:
        tensors = {name: tensors[name] for name in tensors.keys() & {"Qidxs", "codes"}}
    packed = [context.pack_weights(layout, tensors, **params) for _ in copies(weights.nbytes)]
    decoded = packed[0].dequantize()
    dense = [decoded.copy() for _ in copies(decoded.nbytes)]

    print(f"{context.device_name}, {context.processors} threads; numpy {np.__version__}")
    print(f"{weights}, quantized in {quantize_seconds:.2f} s")
    print("    m  qkernels ms   numpy ms  speed-up  GFLOP/s    error  kernel")
    inputs, outputs = (args.n, args.k) if args.transpose else (args.k, args.n)
    for m in args.m:
        x = random.standard_normal((m, inputs), np.float32).astype(dtype)
        x_float32 = x.astype(np.float32)
        y, reference = np.empty((m, outputs), dtype), np.empty((m, outputs), np.float32)
        ours, theirs = median_seconds(
            [
                [partial(w.matmul, x, out=y, transpose=args.transpose) for w in packed],
                [
                    partial(np.matmul, x_float32, w if args.transpose else w.T, out=reference)
                    for w in dense
                ],
            ],
            args.rounds,
        )
        error = relative_error(y, reference)
        if not error <= ERROR_BOUNDS[args.dtype]:
            raise SystemExit(f"m = {m}: the result differs from numpy's by {error:.1e}")
        plan = packed[0].plan(m, dtype, transpose=args.transpose)
        gflops = 2e-9 * m * args.n * args.k / ours
        print(
            f"{m:5} {ours * 1e3:12.3f} {theirs * 1e3:10.3f} {theirs / ours:8.2f}x "
            f"{gflops:8.1f} {error:8.1e}  {plan.kernel}"
        )


if __name__ == "__main__":
    main()
