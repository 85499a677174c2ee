"""Writes a model folder that appears whole, or not at all."""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.numpy import save_file

from .._errors import Error
from .files import INDEX_SUFFIX, SINGLE_FILE

SHARD_BYTES = 1 << 30  # a shard is held in memory until it is written

Tensors = dict[str, NDArray[Any]]


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """A hidden folder to fill, which then takes the name `path`."""
    try:
        target = path.resolve()
        if target.exists() and (not target.is_dir() or any(target.iterdir())):
            raise Error(f"{path} already exists; remove it, or choose another name")
        target.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=f".{target.name}.", dir=target.parent) as scratch:
            draft = Path(scratch, "draft")  # unlike its parent, it has the usual permissions
            draft.mkdir()
            yield draft
            for file in [*draft.iterdir(), draft]:
                _flush(file)
            draft.rename(target)
    except (OSError, SafetensorError) as error:
        raise Error(f"cannot write {path}: {error}") from None


def write_json(file: Path, content: dict[str, Any]) -> None:
    file.write_text(json.dumps(content, indent=2) + "\n", encoding="utf-8")


def write_tensors(folder: Path, modules: Iterable[Tensors]) -> int:
    """Writes one file, or shards and their index, and returns the bytes of the tensors."""
    shards: list[list[str]] = []
    total = 0
    for shard in _in_shards(modules):
        file = folder / str(len(shards))
        save_file(shard, file, metadata={"format": "pt"})
        file.chmod(folder.stat().st_mode & 0o666)  # safetensors lets only the owner read it
        shards.append(list(shard))
        total += sum(tensor.nbytes for tensor in shard.values())
    if len(shards) == 1:
        (folder / "0").rename(folder / SINGLE_FILE)
        return total
    places: dict[str, str] = {}
    for number, names in enumerate(shards):
        place = f"model-{number + 1:05}-of-{len(shards):05}.safetensors"
        (folder / str(number)).rename(folder / place)
        places |= dict.fromkeys(names, place)
    index = {"metadata": {"total_size": total}, "weight_map": places}
    write_json(folder / (SINGLE_FILE + INDEX_SUFFIX), index)
    return total


def _in_shards(modules: Iterable[Tensors]) -> Iterator[Tensors]:
    """Keeps each module's tensors together. A shard is emptied when the next is asked for."""
    shard: Tensors = {}
    for tensors in modules:
        size = sum(tensor.nbytes for tensor in [*shard.values(), *tensors.values()])
        if shard and size > SHARD_BYTES:
            yield shard
            shard.clear()
        shard |= {name: np.asarray(tensor, order="C") for name, tensor in tensors.items()}
    yield shard


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
