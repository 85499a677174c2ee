"""Times GGUF's Q4_0 and Q4_K on the CPU, beside the library's own 4 bits in groups of 32.

The method is that of cpu.py.
"""

import argparse
import itertools
from functools import partial

import numpy as np
from cpu import Method

import qkernels

# Columns and bytes of a block, and the float16 at its start.
BLOCKS = {"Q4_0": (32, 18, 1), "Q4_K": (256, 144, 2)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-n", type=int, default=4096, help="rows of W")
    parser.add_argument("-k", type=int, default=4096, help="columns of W")
    parser.add_argument("--threads", type=int, default=0, help="0: all")
    args = parser.parse_args()
    method = Method(rotate_mib=256, rounds=7, turn_seconds=0.05, rest_seconds=0)
    context, random = qkernels.Context("cpu", threads=args.threads), np.random.default_rng(0)

    floats = random.standard_normal((args.n, args.k), np.float32)
    packed = [context.quantize(floats, 4, 32, scale_dtype="float16")]
    for name, (columns, size, scales) in BLOCKS.items():
        blocks = random.integers(0, 256, (args.n, args.k // columns, size), np.uint8)
        blocks.view(np.float16)[..., :scales] = 2**-10
        tensors = {"weight": blocks.reshape(args.n, -1)}
        packed.append(context.pack_weights("gguf", tensors, ggml_type=name))
    copies = [[context.attach(w.copy_block()) for _ in method.copies(w.nbytes)] for w in packed]

    print(f"{context.device_name}, {context.processors} threads")
    print("x_precision     m   4 bits, ms" + "".join(f"{name:>8}" for name in BLOCKS))
    for precision, m in itertools.product((None, "int8"), (1, 16, 256)):
        x, y = random.standard_normal((m, args.k), np.float32), np.empty((m, args.n), np.float32)
        own, *others = method.median_seconds(
            [[partial(w.matmul, x, out=y, x_precision=precision) for w in each] for each in copies]
        )
        ratios = "".join(f"{seconds / own:7.2f}x" for seconds in others)
        print(f"{precision!s:11} {m:5} {own * 1e3:12.3f}{ratios}")


if __name__ == "__main__":
    main()
