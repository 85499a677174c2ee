"""Checks a GPU against the CPU on a real model's first blocks, from one small file."""

import argparse
import json
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

import qkernels
from attention import Attention
from checkpoint import Array, Checkpoint, DemoError, Matrix, read_checkpoint
from download import default_model
from linear import FloatLinear, Linear, QuantizedLinear, Quantizer, Scheme
from model import architecture_of
from text import Text

MAX_FILE_BYTES = 30_000_000
RECORDED_TOKENS = 128
DECODE_TOKENS = (1, 8, 16)

# The library promises each device's product within 1e-3 of the exact one.
LAYER_BOUND = 2e-3
# In a block, each of four products feeds its error to the next, and attention magnifies it.
BLOCK_BOUND = 1e-2

_HEADER_BYTES = 100_000


def record(folder: Path, file: Path) -> None:
    checkpoint = read_checkpoint(folder)
    if checkpoint.layers:
        raise DemoError(f"{folder} is already quantized, but `record` needs float weights")
    architecture = architecture_of(checkpoint)
    tokens = Text(folder, checkpoint, architecture).paragraph()[:RECORDED_TOKENS]
    x = architecture.embed(tokens, 0)
    saved: dict[str, Array] = {}
    blocks = 0
    while blocks < architecture.depth:
        prefix = architecture.block_prefix(blocks)
        more = {
            name: value for name, value in checkpoint.tensors.items() if name.startswith(prefix)
        }
        more[f"input.{blocks}"] = x
        if sum(value.nbytes for value in (saved | more).values()) > MAX_FILE_BYTES - _HEADER_BYTES:
            break
        saved |= more
        x = architecture.block(blocks, FloatLinear)(x, Attention())
        blocks += 1
    if not blocks:
        raise DemoError(f"one block of this model takes more than {MAX_FILE_BYTES / 1e6:.0f} MB")
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        save_file(saved, file, metadata={"config": json.dumps(checkpoint.config)})
    except (OSError, SafetensorError) as error:
        raise DemoError(f"cannot write {file}: {error}") from None
    print(f"{file}: {blocks} blocks, {len(tokens)} tokens, {file.stat().st_size / 1e6:.1f} MB")


def read_recording(file: Path) -> Checkpoint:
    try:
        with safe_open(file, framework="numpy") as content:
            names, metadata = content.keys(), content.metadata() or {}
            if "config" not in metadata or "input.0" not in names:
                raise DemoError(f"{file} was not written by `record`")
            tensors = {name: content.get_tensor(name) for name in names}
    except (OSError, SafetensorError) as error:
        raise DemoError(f"cannot read {file}: {error}") from None
    return Checkpoint(json.loads(metadata["config"]), tensors)


def difference(actual: Array, expected: Array) -> float:
    """The worst token's relative difference: a few have norms that would hide all the others."""
    errors = np.linalg.norm(actual - expected, axis=-1) / np.linalg.norm(expected, axis=-1)
    return float(np.nan_to_num(errors, nan=np.inf, posinf=np.inf).max())


@dataclass
class Probe:
    """A layer that remembers its latest input."""

    name: str
    layer: QuantizedLinear
    x: Array = field(init=False)

    def __call__(self, x: Array, addend: Array | None = None) -> Array:
        self.x = x
        return self.layer(x, addend)


class ProbedBlock:
    """One quantized block on one device."""

    def __init__(self, checkpoint: Checkpoint, index: int, quantizer: Quantizer) -> None:
        self.probes: list[Probe] = []

        def make_linear(name: str, matrices: Sequence[Matrix], bias: Array | None) -> Linear:
            layer = quantizer(name, matrices, bias)
            assert isinstance(layer, QuantizedLinear)  # integer codes always make one product
            self.probes.append(Probe(name, layer))
            return self.probes[-1]

        self._block = architecture_of(checkpoint).block(index, make_linear)

    def update(self, x: Array, m: int) -> Array:
        """What the block adds to the last m tokens, having read the others."""
        attention = Attention()
        if m < len(x):
            self._block(x[:-m], attention)
        result: Array = self._block(x[-m:], attention) - x[-m:]
        return result


@dataclass
class Row:
    """The worst that a layer, or a whole block, does in any of the blocks."""

    bound: float
    kernel: str = ""
    difference: float = 0.0


def measure(
    pairs: Sequence[tuple[ProbedBlock, ProbedBlock]], inputs: Sequence[Array], m: int
) -> dict[str, Row]:
    rows: dict[str, Row] = {}
    whole = Row(BLOCK_BOUND)
    for (reference, tested), x in zip(pairs, inputs, strict=True):
        apart = difference(tested.update(x, m), reference.update(x, m))
        whole.difference = max(whole.difference, apart)
        for expected, actual in zip(reference.probes, tested.probes, strict=True):
            kernel = actual.layer.weights.plan(m, out_dtype="float32").kernel
            row = rows.setdefault(actual.name, Row(LAYER_BOUND, kernel))
            apart = difference(actual.layer(expected.x), expected.layer(expected.x))
            row.difference = max(row.difference, apart)
    return rows | {"whole block": whole}


def compare(file: Path, device: str) -> None:
    contexts = qkernels.Context("cpu"), qkernels.Context(device)
    checkpoint = read_recording(file)
    tensors = checkpoint.tensors
    inputs = [tensors[f"input.{i}"] for i in range(len(tensors)) if f"input.{i}" in tensors]
    tokens = len(inputs[0])
    print(f"{len(inputs)} blocks on {contexts[1].device} ({contexts[1].device_name}) and the CPU")

    failures = 0
    for scheme in (Scheme(bits=4), Scheme(bits=8)):
        cpu, other = (Quantizer(context, scheme) for context in contexts)
        pairs = [
            (ProbedBlock(checkpoint, index, cpu), ProbedBlock(checkpoint, index, other))
            for index in range(len(inputs))
        ]
        print(f"\n{scheme}\ntokens  layer        difference  kernel")
        for m in (*(m for m in DECODE_TOKENS if m < tokens), tokens):
            for name, row in measure(pairs, inputs, m).items():
                failed = row.difference > row.bound
                failures += failed
                remark = f"{row.kernel}  ABOVE {row.bound:.0e}" if failed else row.kernel
                print(f"{m:>6}  {name:<13}{row.difference:<12.1e}{remark}".rstrip())
    if failures:
        raise DemoError(f"{failures} differences are above their bounds")
    print(f"\nEvery layer is within {LAYER_BOUND:.0e}, and every block within {BLOCK_BOUND:.0e}.")


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    recorder = commands.add_parser("record", help="save the first blocks and their inputs")
    recorder.add_argument("file", type=Path)
    recorder.add_argument("--model", type=Path, metavar="FOLDER", help="default: the demo's")
    comparer = commands.add_parser("compare", help="run a saved file on two devices")
    comparer.add_argument("file", type=Path)
    comparer.add_argument("--device", default="cuda:0", help="default: %(default)s")
    options = parser.parse_args(arguments)
    try:
        if options.command == "record":
            record(options.model or default_model()[1], options.file)
        else:
            compare(options.file, options.device)
    except (DemoError, qkernels.Error) as error:
        sys.exit(f"compare_devices: {error}")


if __name__ == "__main__":
    main()
