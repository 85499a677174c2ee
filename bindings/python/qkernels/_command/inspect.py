"""`qkernels inspect`: the layers of a model folder or a GGUF file."""

from math import prod
from pathlib import Path

from .._checkpoint.checkpoint import Checkpoint
from .._checkpoint.layer import printable


def inspect(folder: Path) -> None:
    checkpoint = Checkpoint(folder, ignore_adapter=True)
    layers, others = checkpoint.layers.values(), checkpoint.entries.values()
    rows = [_row(layer.name, layer.shape, layer.nbytes, layer.scheme) for layer in layers]
    rows += [
        _row(entry.name, entry.shape, entry.nbytes, entry.dtype)
        for entry in others
        if len(entry.shape) > 1
    ]
    rows.insert(0, ("layer", "shape", "MB", "scheme"))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for name, shape, size, scheme in rows:
        print(f"{name:<{widths[0]}}  {shape:>{widths[1]}}  {size:>{widths[2]}}  {scheme}")

    print()
    if layers:
        nbytes = sum(layer.nbytes for layer in layers)
        bits = 8 * nbytes / max(sum(prod(layer.shape) for layer in layers), 1)
        print(f"{len(layers)} quantized layers: {nbytes / 1e6:.2f} MB, {bits:.2f} bits a weight")
    print(f"{len(others)} other tensors: {sum(entry.nbytes for entry in others) / 1e6:.2f} MB")


def _row(name: str, shape: tuple[int, ...], nbytes: int, scheme: str) -> tuple[str, str, str, str]:
    return printable(name), " x ".join(map(str, shape)), f"{nbytes / 1e6:.2f}", scheme
