"""Times the CPU backend against ONNX Runtime's MatMulNBits or numpy's float32 product.

Each side rotates over enough copies of its weights that none stays in the cache, and the sides take
turns in rounds, so that a busy machine slows all. Each figure is the median of all calls.
"""

import argparse
import itertools
import math
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

import qkernels

TYPES = {
    np.dtype(kind).name: np.dtype(kind) for kind in (np.float16, ml_dtypes.bfloat16, np.float32)
}
CODEBOOK_BITS = {"E8P12": 2, "E8P12RVQ3B": 3, "E8P12RVQ4B": 4}
ERROR_BOUNDS = {"float16": 1e-3, "bfloat16": 5e-3, "float32": 1e-5}
INT8_ERROR_BOUND = 1e-2
ACCURACY_LEVELS = {None: 1, "int8": 4}  # ONNX Runtime's, for each x_precision
REST_SECONDS = {"onnxruntime": 0.03, "numpy": 0.15}  # longer than the peer's threads spin

Array = NDArray[Any]
Call = Callable[[], object]
Peer = Callable[[Array, Array], list[Call]]  # from x and y, a call for each copy of the weights


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("-n", type=int, default=4096, help="rows of W")
    add("-k", type=int, default=4096, help="columns of W")
    add("-m", type=int, nargs="+", default=[1, 16, 256], help="rows of x")
    add("--peer", choices=REST_SECONDS, default="onnxruntime", help="numpy takes any weights")
    add("--threads", type=int, default=0, help="0: all; numpy reads OMP_NUM_THREADS instead")
    add("--bits", type=int, default=4, help="width of a code")
    add("--group-size", type=int, default=128, help="-1: per channel")
    add("--asymmetric", action="store_true", help="with zero points")
    add("--codebook", choices=CODEBOOK_BITS, help="in place of those three: its bare matrix")
    add("--transpose", action="store_true", help="x times W")
    add("--dtype", choices=TYPES, default="float32", help="of our x and y; a peer's are float32")
    add("--rotate-mib", type=int, default=256, help="size of each side's copies together")
    add("--rounds", type=int, default=9, help="turns for each side")
    add("--turn-seconds", type=float, default=0.1, help="a turn has at least one call")
    args = parser.parse_args()
    is_plain = args.bits == 4 and args.group_size in (16, 32, 64, 128, 256)
    if args.peer != "numpy" and (
        args.asymmetric or args.codebook or args.transpose or not is_plain
    ):
        parser.error("ONNX Runtime is given only symmetric groups of 4 bits; use --peer numpy")
    return args


@dataclass(frozen=True)
class Method:
    rotate_mib: int
    rounds: int
    turn_seconds: float
    rest_seconds: float

    def copies(self, nbytes: int) -> range:
        return range(max(1, math.ceil(self.rotate_mib * 2**20 / nbytes)))

    def time_turn(self, calls: Iterator[Call]) -> list[float]:
        """The seconds that each call takes, during one turn."""
        time.sleep(self.rest_seconds)
        seconds: list[float] = []
        while sum(seconds) < self.turn_seconds:
            call = next(calls)
            start = time.perf_counter()
            call()
            seconds.append(time.perf_counter() - start)
        return seconds[1:] or seconds  # the first wakes the threads

    def median_seconds(self, sides: Sequence[Sequence[Call]]) -> list[float]:
        rotations = [itertools.cycle(calls) for calls in sides]
        samples: list[list[float]] = [[] for _ in sides]
        for _ in range(self.rounds):
            for rotation, seconds in zip(rotations, samples, strict=True):
                seconds += self.time_turn(rotation)
        return [statistics.median(seconds) for seconds in samples]


def numpy_peer(matrix: Array, method: Method) -> Peer:
    copies = [matrix.copy(order="K") for _ in method.copies(matrix.nbytes)]
    return lambda x, y: [partial(np.matmul, x, copy, out=y) for copy in copies]


def onnxruntime_peer(tensors: dict[str, Array], group_size: int, level: int, copies: range) -> Peer:
    """A session for each copy. They share the threads that main() has set."""
    import onnxruntime
    from onnx import TensorProto, helper, numpy_helper

    n, k = tensors["codes"].shape
    codes = np.pad(tensors["codes"], ((0, 0), (0, -k % group_size)))
    constants = {
        "codes": (codes[:, 0::2] | codes[:, 1::2] << 4).reshape(n, -1, group_size // 2),
        "scales": tensors["scales"].astype(np.float32),
    }
    settings: dict[str, Any] = {"N": n, "K": k, "block_size": group_size, "accuracy_level": level}
    graph = helper.make_graph(
        [
            helper.make_node(
                "MatMulNBits", ["x", *constants], ["y"], domain="com.microsoft", bits=4, **settings
            )
        ],
        "product",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, ["m", k])],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, ["m", n])],
        [numpy_helper.from_array(array, name) for name, array in constants.items()],
    )
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString()
    options = onnxruntime.SessionOptions()
    options.use_per_session_threads = False
    sessions = [onnxruntime.InferenceSession(model, options) for _ in copies]

    def call_of(session: Any, x: Array, y: Array) -> Call:
        binding = session.io_binding()
        binding.bind_cpu_input("x", x)
        binding.bind_output("y", "cpu", 0, np.float32, y.shape, y.ctypes.data)
        return partial(session.run_with_iobinding, binding)

    return lambda x, y: [call_of(session, x, y) for session in sessions]


def relative_error(y: Array, reference: Array) -> float:
    return math.sqrt(np.square(y.astype(np.float64) - reference).sum() / np.square(reference).sum())


def make_copies(
    args: argparse.Namespace, context: qkernels.Context, method: Method
) -> list[qkernels.Weights]:
    random = np.random.default_rng(0)
    if args.codebook:
        shape = args.n, args.k * CODEBOOK_BITS[args.codebook] // 64
        codes = random.integers(-(2**63), 2**63, shape)
        weights = context.pack_weights("quip", {"Qidxs": codes}, codebook=args.codebook)
    else:
        floats = random.standard_normal((args.n, args.k), np.float32)
        weights = context.quantize(
            floats, args.bits, args.group_size, not args.asymmetric, scale_dtype="float16"
        )
    return [context.attach(weights.copy_block()) for _ in method.copies(weights.nbytes)]


def main() -> None:
    args = parse_arguments()
    method = Method(args.rotate_mib, args.rounds, args.turn_seconds, REST_SECONDS[args.peer])
    context = qkernels.Context("cpu", threads=args.threads)
    packed = make_copies(args, context, method)
    matrix = packed[0].dequantize() if args.transpose else packed[0].dequantize().T

    peers: dict[str | None, Peer]
    if args.peer == "numpy":
        version, peers = np.__version__, {None: numpy_peer(matrix, method)}
    else:
        import onnxruntime

        onnxruntime.set_global_thread_pool_sizes(context.processors, 1)
        tensors, copies = packed[0].unpack()[1], range(len(packed))
        version = onnxruntime.__version__
        peers = {
            precision: onnxruntime_peer(tensors, args.group_size, level, copies)
            for precision, level in ACCURACY_LEVELS.items()
        }

    print(f"{context.device_name}, {context.processors} threads; {args.peer} {version}")
    print(f"{packed[0]}, groups of {packed[0].format.group_size}")
    print("    m  qkernels ms    peer ms  speed-up    error  peer's error  kernel")
    random, dtype = np.random.default_rng(1), TYPES[args.dtype]
    for (precision, peer), m in itertools.product(peers.items(), args.m):
        x = random.standard_normal((m, len(matrix)), np.float32).astype(dtype)
        peers_x = x.astype(np.float32)
        y, peers_y = (np.empty((m, matrix.shape[1]), kind) for kind in (dtype, np.float32))
        options: dict[str, Any] = {"transpose": args.transpose, "x_precision": precision}
        ours, theirs = method.median_seconds(
            [[partial(w.matmul, x, out=y, **options) for w in packed], peer(peers_x, peers_y)]
        )
        # Without BLAS, whose threads would go on spinning.
        reference = np.einsum("k,kn->n", peers_x[-1], matrix, dtype=np.float64)
        error, peers_error = (relative_error(each[-1], reference) for each in (y, peers_y))
        if not error <= (INT8_ERROR_BOUND if precision else ERROR_BOUNDS[args.dtype]):
            raise SystemExit(f"m = {m}: the last row is off by {error:.1e}")
        print(
            f"{m:5} {ours * 1e3:12.3f} {theirs * 1e3:10.3f} {theirs / ours:8.2f}x {error:8.1e} "
            f"{peers_error:13.1e}  {packed[0].plan(m, dtype, **options).kernel}"
        )


if __name__ == "__main__":
    main()
