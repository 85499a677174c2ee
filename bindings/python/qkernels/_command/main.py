"""Reads the command line."""

import argparse
import os
import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .._errors import Error
from .._layouts import FORMATS
from .._library import VERSION
from .bench import bench
from .info import info
from .inspect import inspect
from .quantize import quantize


def main(arguments: Sequence[str] | None = None) -> int:
    options = vars(_parser().parse_args(arguments))
    command = options.pop("command")
    try:
        command(**options)
    except (Error, MemoryError) as error:
        print(f"qkernels: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:  # as after `| head`; Python would complain again when it flushes
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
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

    summary = "show the scheme and size of each layer of a Hugging Face folder or a GGUF file"
    listing = commands.add_parser("inspect", help=summary, description=summary)
    listing.set_defaults(command=inspect)
    listing.add_argument("folder", type=Path, metavar="PATH")

    summary = "round a model's linear layers, and write them as a checkpoint"
    writing = commands.add_parser("quantize", help=summary, description=summary)
    writing.set_defaults(command=quantize)
    add = writing.add_argument
    add("folder", type=Path, metavar="FOLDER", help="a Hugging Face folder of float weights")
    add("out", type=Path, metavar="OUT", help="a new or empty folder")
    codes = writing.add_mutually_exclusive_group().add_argument
    codes("--bits", type=int, choices=[4, 8], help="of a weight (4)")
    codes("--format", choices=FORMATS, help="in place of integers, for all but the head")
    add("--head-bits", type=int, choices=[4, 8], default=8, help="in the head (%(default)s)")
    add("--group-size", type=_positive, default=32, help="it must divide every K (%(default)s)")
    zeros = writing.add_mutually_exclusive_group().add_argument
    choice: dict[str, Any] = {"dest": "symmetric", "action": "store_const"}
    zeros("--zero-points", **choice, const=False, help="in every layer (only in 4-bit ones)")
    zeros("--symmetric", **choice, const=True, help="no zero points in any layer")
    add(
        "--ignore",
        nargs="+",
        action="extend",
        default=[],
        metavar="NAME",
        help="layers to leave in float, such as lm_head or '*.down_proj'",
    )
    add("--device", help="cpu or cuda:N (the GPU if there is one)")
    return parser


def _positive(text: str) -> int:
    if not text.isdecimal() or not 0 < int(text) < 2**31:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1 to 2^31 - 1")
    return int(text)


def _group_size(text: str) -> int:
    return -1 if text == "-1" else _positive(text)
