"""The JSON and safetensors files of a folder. Nothing else in it is ever opened."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Any

from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from .._errors import Error, Status

SINGLE_FILE = "model.safetensors"
INDEX_SUFFIX = ".index.json"

_SHARD = re.compile(r"(.*)-[0-9]+-of-([0-9]+)\.safetensors")
_LFS_POINTER = b"version https://git-lfs"
_TYPES = {  # what numpy can hold, with the bytes of an element
    "BOOL": ("bool", 1),
    "BF16": ("bfloat16", 2),
    **{f"F{bits}": (f"float{bits}", bits // 8) for bits in (16, 32, 64)},
    **{f"I{bits}": (f"int{bits}", bits // 8) for bits in (8, 16, 32, 64)},
    **{f"U{bits}": (f"uint{bits}", bits // 8) for bits in (8, 16, 32, 64)},
}


@dataclass(frozen=True)
class Entry:
    """What a file's header says of one tensor."""

    file: Path
    name: str
    dtype: str
    shape: tuple[int, ...]
    nbytes: int

    def read(self) -> NDArray[Any]:
        # A file that stayed open would keep every page that had been read from it resident.
        with _opened(self.file) as content:
            try:
                array: NDArray[Any] = content.get_tensor(self.name)
            except ValueError as error:  # numpy limits the rank, and the sizes of an empty array
                raise Error(f"{self.name} in {self.file} cannot be an array: {error}") from None
        return array


class LazyTensors(Mapping[str, NDArray[Any]]):
    """Reads a tensor each time that it is asked for, and keeps none."""

    def __init__(self, entries: Mapping[str, Entry]) -> None:
        self._entries = entries

    def __getitem__(self, name: str) -> NDArray[Any]:
        return self._entries[name].read()

    def __contains__(self, name: object) -> bool:
        return name in self._entries

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)


def read_json(file: Path) -> dict[str, Any]:
    try:
        content = json.loads(file.read_bytes())  # given bytes, it honours a byte-order mark
    except OSError as error:
        raise Error(f"cannot read {file}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise Error(f"{file} is not valid JSON: {error}") from None
    if not isinstance(content, dict):
        raise Error(f"{file} must hold a JSON object")
    return content


def find_tensors(folder: Path) -> dict[str, Entry]:
    """Every tensor of the folder, with layer 2 before layer 10. Only headers are read."""
    single = folder / SINGLE_FILE
    indexes = sorted(folder.glob(f"[!.]*.safetensors{INDEX_SUFFIX}"))
    if single.exists():
        entries = _entries_in(single)
    elif indexes:
        usual = folder / (SINGLE_FILE + INDEX_SUFFIX)
        entries = _indexed(usual if usual in indexes else indexes[0])
    else:
        entries = _unindexed(folder)
    return {name: entries[name] for name in sorted(entries, key=_in_natural_order)}


def _indexed(index: Path) -> dict[str, Entry]:
    places = read_json(index).get("weight_map")
    if not isinstance(places, dict) or not places:
        raise Error(f"{index} has no weight_map")
    shards: dict[str, dict[str, Entry]] = {}
    for name, place in places.items():
        # The name is judged, not where a link leads: the Hub's cache keeps files behind links.
        if not isinstance(place, str) or len(Path(place).parts) != 1 or place in ("..", "/"):
            raise Error(f"{index} puts {name} in {place!r}, but may name only files of its folder")
        if place not in shards:
            shards[place] = _entries_in(index.parent / place)
        if name not in shards[place]:
            raise Error(f"{index} puts {name} in {place}, which has no such tensor")
    return {name: shards[place][name] for name, place in places.items()}


def _unindexed(folder: Path) -> dict[str, Entry]:
    files = set(folder.glob("[!.]*.safetensors"))
    if not files:
        raise Error(
            f"{folder} has no .safetensors file; "
            "pickled weights (.bin, .pt) can run code and are never read, so convert those"
        )
    for match in filter(None, [_SHARD.fullmatch(file.name) for file in files]):
        stem, count = match.groups()
        for number in range(1, int(count) + 1):
            _require_file(folder / f"{stem}-{number:0{len(count)}}-of-{count}.safetensors")
    entries: dict[str, Entry] = {}
    for file in sorted(files):
        for name, entry in _entries_in(file).items():
            if name in entries:
                raise Error(f"{name} is in both {entries[name].file} and {file}; remove one file")
            entries[name] = entry
    return entries


def _entries_in(file: Path) -> dict[str, Entry]:
    entries = {}
    with _opened(file) as content:
        names = content.keys()
        for name in names:
            header = content.get_slice(name)
            code, shape = header.get_dtype(), tuple(header.get_shape())
            if code not in _TYPES:
                message = f"{name} in {file} has the type {code}, which is not supported"
                raise Error(message, Status.UNSUPPORTED)
            dtype, size = _TYPES[code]
            entries[name] = Entry(file, name, dtype, shape, size * prod(shape))
    return entries


@contextmanager
def _opened(file: Path) -> Iterator[Any]:
    _require_file(file)
    try:
        with file.open("rb") as start:
            if start.read(len(_LFS_POINTER)) == _LFS_POINTER:
                raise Error(f"{file} is only a pointer to the weights; run `git lfs pull`")
        with safe_open(file, framework="numpy") as content:
            yield content
    except OSError as error:
        raise Error(f"cannot read {file}: {error.strerror or error}") from None
    except SafetensorError as error:
        raise Error(f"{file} is cut short or damaged: {error}") from None


def _require_file(file: Path) -> None:
    try:
        is_there = file.is_file()
    except OSError as error:
        raise Error(f"cannot read {file}: {error.strerror}") from None
    if not is_there:
        raise Error(f"{file} is missing")


def _in_natural_order(name: str) -> str:
    return re.sub("[0-9]+", lambda number: number[0].zfill(9), name)
