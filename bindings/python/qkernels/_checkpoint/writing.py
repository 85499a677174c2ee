"""Writes a model's tensors and settings into a folder."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import save_file

SINGLE_FILE = "model.safetensors"
INDEX_SUFFIX = ".index.json"
SHARD_BYTES = 1 << 30  # a shard is held in memory until it is written

Tensors = dict[str, NDArray[Any]]


def write_json(file: Path, content: dict[str, Any]) -> None:
    file.write_text(json.dumps(content, indent=2) + "\n", encoding="utf-8")


def write_tensors(folder: Path, modules: Iterable[Tensors]) -> int:
    """Writes one file, or shards and their index, and returns the bytes of the tensors."""
    shards: list[list[str]] = []
    total = 0
    for shard in _in_shards(modules):
        file = folder / f"model-{len(shards)}.safetensors"
        save_file(shard, file, metadata={"format": "pt"})
        file.chmod(folder.stat().st_mode & 0o666)  # safetensors lets only the owner read it
        shards.append(list(shard))
        total += sum(tensor.nbytes for tensor in shard.values())
    if len(shards) == 1:
        file.rename(folder / SINGLE_FILE)
        return total
    places: dict[str, str] = {}
    for number, names in enumerate(shards):
        place = f"model-{number + 1:05}-of-{len(shards):05}.safetensors"
        (folder / f"model-{number}.safetensors").rename(folder / place)
        places |= dict.fromkeys(names, place)
    index = {"metadata": {"total_size": total}, "weight_map": places}
    write_json(folder / (SINGLE_FILE + INDEX_SUFFIX), index)
    return total


def _in_shards(modules: Iterable[Tensors]) -> Iterator[Tensors]:
    """Keeps each module's tensors together. A shard is emptied when the next is asked for."""
    shard: Tensors = {}
    filled = 0
    for tensors in modules:
        size = sum(tensor.nbytes for tensor in tensors.values())
        if shard and filled + size > SHARD_BYTES:
            yield shard
            shard.clear()
            filled = 0
        filled += size
        shard |= {name: np.asarray(tensor, order="C") for name, tensor in tensors.items()}
    yield shard
