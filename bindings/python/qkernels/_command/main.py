"""Reads the command line."""

import argparse
import sys
from collections.abc import Sequence

from .._errors import Error
from .._library import VERSION
from .bench import bench
from .info import info


def main(arguments: Sequence[str] | None = None) -> int:
    options = vars(_parser().parse_args(arguments))
    command = options.pop("command")
    try:
        command(**options)
    except (Error, MemoryError) as error:
        print(f"qkernels: {error}", file=sys.stderr)
        return 1
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("qkernels", description="Products with quantized weights.")
    parser.add_argument("--version", action="version", version=f"qkernels {VERSION}")
    commands = parser.add_subparsers(required=True)

    summary = "show the version, the devices and their kernels, or why a GPU is not usable"
    commands.add_parser("info", help=summary, description=summary).set_defaults(command=info)

    summary = "time y[m, n] = x[m, k] @ W[n, k].T on random weights"
    timing = commands.add_parser("bench", help=summary, description=summary)
    timing.set_defaults(command=bench)
    add = timing.add_argument
    add("-m", type=_positive, nargs="+", default=[1, 16, 64], help="rows of x (1 16 64)")
    add("-n", type=_positive, default=4096, help="outputs (%(default)s)")
    add("-k", type=_positive, default=4096, help="inputs (%(default)s)")
    add("--bits", type=int, choices=[4, 8], default=4, help="of a weight (%(default)s)")
    add("--group-size", type=_group_size, default=128, help="-1 for per channel (%(default)s)")
    add("--dtype", choices=["float16", "bfloat16"], default="float16", help="of x (%(default)s)")
    add("--device", help="cpu or cuda:N (the GPU if there is one)")
    return parser


def _positive(text: str) -> int:
    if not text.isdecimal() or not 0 < int(text) < 2**31:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1 to 2^31 - 1")
    return int(text)


def _group_size(text: str) -> int:
    return -1 if text == "-1" else _positive(text)
