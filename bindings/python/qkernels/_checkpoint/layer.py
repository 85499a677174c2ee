"""A quantized layer as it lies in a folder, and what a format must offer to find one."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, ClassVar

from numpy.typing import NDArray

from .._context import Context
from .._errors import Error
from .._parts import Part
from .._weights import Weights
from .files import Entry


@dataclass(frozen=True, eq=False)
class StoredLayer:
    """A quantized matrix of a Checkpoint, not yet read. `scheme` is for people, and may change."""

    name: str
    shape: tuple[int, int]
    scheme: str
    layout: str
    params: dict[str, Any]
    _entries: Mapping[str, Entry] = field(repr=False)

    @property
    def nbytes(self) -> int:
        """The size of its tensors."""
        return sum(entry.nbytes for entry in self._entries.values())

    def read(self) -> dict[str, NDArray[Any]]:
        """The tensors for `Context.pack_weights`, which go with `layout` and `params`."""
        return {name: entry.read() for name, entry in self._entries.items()}

    def pack(
        self, ctx: Context, rows: range | None = None, columns: range | None = None
    ) -> Weights:
        """Reads and packs the matrix, or a shard of it."""
        with naming(self.name):
            return ctx.pack_weights(self.layout, Part(self.read(), rows, columns), **self.params)


class Module:
    """The tensors whose names begin with one module's."""

    def __init__(self, name: str, entries: Mapping[str, Entry]) -> None:
        self.name = name
        self._entries = entries
        self.taken: dict[str, Entry] = {}

    def __contains__(self, tensor: object) -> bool:
        return f"{self.name}.{tensor}" in self._entries

    def take(self, tensor: str, rank: int | None = None) -> Entry:
        """Claims a tensor for the layer."""
        if tensor not in self:
            raise Error(f"the folder has no {self.name}.{tensor}, which its config calls for")
        entry = self.taken[tensor] = self._entries[f"{self.name}.{tensor}"]
        if rank is not None and (len(entry.shape) != rank or not entry.nbytes):
            raise Error(f"{entry.name} has shape {entry.shape}, but must be {rank}-D and not empty")
        return entry

    def take_any(self, *tensors: str) -> None:
        for tensor in tensors:
            if tensor in self:
                self.take(tensor)

    def take_integers(self, tensor: str, count: int) -> list[int]:
        entry = self.take(tensor)
        values = entry.read().reshape(-1)
        if len(values) != count or values.dtype.kind not in "iu":
            raise Error(
                f"{entry.name} is {entry.dtype} {entry.shape}, but must be {count} integers"
            )
        return [int(value) for value in values]

    def layer(
        self, shape: tuple[int, int], scheme: str, layout: str, /, **params: Any
    ) -> StoredLayer:
        """A layer of the tensors taken so far."""
        return StoredLayer(self.name, shape, scheme, layout, params, self.taken)


class Format(ABC):
    """A way to store layers. Making one checks the settings that hold for them all."""

    MARKER: ClassVar[str]  # the tensor that every quantized module has
    COMPANION: ClassVar[str]  # another, which without the first is what remains of a layer

    @abstractmethod
    def layer(self, module: Module) -> StoredLayer: ...


def describe(bits: int, group_size: int, symmetric: bool, act_order: bool = False) -> str:
    """A scheme of integer codes, for people to read."""
    groups = "per channel" if group_size == -1 else f"in groups of {group_size}"
    zeros = "symmetric" if symmetric else "with zero points"
    return f"{bits} bits {groups}, {zeros}" + ", activation order" * act_order


@contextmanager
def naming(layer: str) -> Iterator[None]:
    """Says which layer an error is about."""
    try:
        yield
    except Error as error:
        raise Error(f"{layer}: {error}", error.status) from None
