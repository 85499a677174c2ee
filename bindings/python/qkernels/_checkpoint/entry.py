"""The entries of a qk_checkpoint, and their tensors as numpy arrays."""

import ctypes
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _abi
from .._arrays.dtypes import NUMPY_TYPES
from .._arrays.view import Array
from .._errors import Error, Status
from .._library import Handle, check, library


@dataclass(frozen=True)
class Opened:
    """A qk_checkpoint, with the host's arrays if it was attached."""

    handle: Handle
    arrays: Mapping[str, Array] = field(default_factory=dict)

    def release(self, name: str) -> None:
        check(library.qk_release_entry(self.handle.address, name.encode()))


@dataclass(frozen=True, eq=False)
class Entry:
    """A tensor that is no part of a quantized layer, not yet read."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    nbytes: int
    _opened: Opened = field(repr=False)

    def read(self) -> Array:
        if self.name in self._opened.arrays:
            return self._opened.arrays[self.name]
        if self.dtype not in np.sctypeDict:
            message = f"{self.name!r} has the type {self.dtype}, which numpy cannot hold"
            raise Error(message, Status.UNSUPPORTED)
        if not self.nbytes:
            try:
                return np.empty(self.shape, self.dtype)
            except ValueError as error:
                raise Error(f"{self.name!r} cannot be an array: {error}") from None
        with self._described() as tensor:
            return copy_of(tensor, self.name).reshape(-1).view(self.dtype).reshape(self.shape)

    def read_at(self, index: int) -> NDArray[Any]:
        """One place along the first dimension, of floats in a file."""
        with self._described() as tensor:
            return np.array(view_in_place(tensor)[index])

    @contextmanager
    def _described(self) -> Iterator[_abi.Tensor]:
        tensor = _abi.Tensor()
        check(library.qk_describe_tensor(self._opened.handle.address, self.name.encode(), tensor))
        try:
            yield tensor
        finally:
            self._opened.release(self.name)


class LazyTensors(Mapping[str, NDArray[Any]]):
    """Reads a tensor each time that it is asked for, and keeps none."""

    def __init__(self, entries: Mapping[str, Entry]) -> None:
        self._entries = entries

    def __getitem__(self, name: str) -> NDArray[Any]:
        array: NDArray[Any] = self._entries[name].read()
        return array

    def __contains__(self, name: object) -> bool:
        return name in self._entries

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)


def copy_of(tensor: _abi.Tensor, name: str) -> NDArray[Any]:
    """Of a tensor in host memory."""
    shape, dtype = tensor.shape[: tensor.rank], NUMPY_TYPES[tensor.dtype]
    try:
        array = np.empty(shape, dtype)
    except MemoryError:
        message = f"out of host memory for the {prod(shape) * dtype.itemsize} bytes of {name!r}"
        raise Error(message, Status.OUT_OF_MEMORY) from None
    array[...] = view_in_place(tensor)
    return array


def view_in_place(tensor: _abi.Tensor, owner: object = None) -> NDArray[Any]:
    """Of a tensor in host memory. It keeps only `owner` alive."""
    shape, dtype = tensor.shape[: tensor.rank], NUMPY_TYPES[tensor.dtype]
    steps = tensor.strides[: tensor.rank]
    span = sum((size - 1) * step for size, step in zip(shape, steps, strict=True)) + 1
    size = (span if any(steps) else prod(shape)) * dtype.itemsize
    memory: Any = (ctypes.c_char * size).from_address(tensor.data)
    memory.owner = owner
    strides = [step * dtype.itemsize for step in steps] if any(steps) else None
    return np.ndarray(shape, dtype, memoryview(memory).toreadonly(), strides=strides)
