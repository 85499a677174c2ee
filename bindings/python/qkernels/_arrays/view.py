"""One description for every kind of array, and what each kind must offer."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from itertools import pairwise
from math import prod
from typing import Any

from .. import _abi
from .._errors import Error
from .dtypes import NUMPY_TYPES

# A numpy, PyTorch or CuPy array, or any object with __dlpack__.
Array = Any
Shape = tuple[int, ...]

# A location is a CUDA ordinal, or one of these.
HOST = -1
MANAGED = -2  # every GPU can use it in place
_MAX_RANK = 4


def location_name(location: int) -> str:
    return {HOST: "cpu", MANAGED: "CUDA's managed memory"}.get(location, f"cuda:{location}")


class View:
    """Where the elements of an array lie. It keeps them alive."""

    __slots__ = (
        "address",
        "array",
        "dtype",
        "framework",
        "location",
        "name",
        "shape",
        "strides",
        "writable",
    )

    def __init__(
        self,
        framework: "Framework",
        array: Array,
        name: str,
        location: int,
        address: int,
        dtype: int,
        shape: Shape,
        strides: Shape | None,
        writable: bool = True,
    ) -> None:
        self.framework = framework
        self.array = array
        self.name = name  # of the argument, for messages
        self.location = location
        self.address = address
        self.dtype = dtype
        self.shape = shape
        # In elements. None: dense. (): no strides describe it, as with swapped or unaligned bytes.
        self.strides = strides
        self.writable = writable

    @property
    def nbytes(self) -> int:
        return prod(self.shape) * NUMPY_TYPES[self.dtype].itemsize

    def is_on(self, location: int) -> bool:
        return self.location == location or (self.location == MANAGED and location != HOST)

    def row_stride(self) -> int | None:
        """The stride for qk_gemm, or None unless rows are contiguous, evenly spaced and apart."""
        if self.strides is None:
            return 0
        if not self.strides or (self.shape[-1] > 1 and self.strides[-1] != 1):
            return None
        axes = zip(self.shape[:-1], self.strides[:-1], strict=True)
        leading = [(size, stride) for size, stride in axes if size > 1]
        if not leading:
            return 0
        even = all(outer == size * inner for (_, outer), (size, inner) in pairwise(leading))
        stride = leading[-1][1]
        return stride if even and stride >= self.shape[-1] else None

    def is_tensor(self) -> bool:
        """Whether a qk_tensor can describe it: there, zero strides do not mean a broadcast."""
        return self.strides is None or min(self.strides, default=0) > 0

    def as_tensor(self) -> _abi.Tensor:
        rank = len(self.shape)
        if rank > _MAX_RANK:
            raise Error(f"{self.name} has {rank} dimensions, but may have at most {_MAX_RANK}")
        return _abi.Tensor(
            dtype=self.dtype,
            name=self.name.encode(),
            data=self.address,
            rank=rank,
            shape=self.shape,
            strides=self.strides or (),
        )

    def require_shape(self, shape: Shape) -> None:
        if self.shape != shape:
            raise Error(f"{self.name} has shape {self.shape}, but must have shape {shape}")

    def require_writable(self) -> None:
        if not self.writable:
            raise Error(f"{self.name} is read-only")

    def note_write(self) -> None:
        """Tells the framework that the library is about to write a caller's array."""
        self.framework.note_write(self.array)

    def new(self, name: str, shape: Shape, dtype: int, stream: int) -> "View":
        """A dense, uninitialized array of the same kind, in the same place."""
        array = self.framework.empty(self, shape, dtype, stream)
        return self.framework.view(array, name, stream)

    def dense_copy(self, stream: int) -> "View":
        copy = self.new(self.name, self.shape, self.dtype, stream)
        self.framework.assign(copy, self, stream)
        return copy


class Framework(ABC):
    """A library of arrays. Whatever it does to device memory is ordered in the stream given."""

    @abstractmethod
    def view(self, array: Array, name: str, stream: int) -> View: ...

    @abstractmethod
    def empty(self, like: View, shape: Shape, dtype: int, stream: int) -> Array: ...

    def assign(self, destination: View, source: View, stream: int) -> None:
        destination.array[...] = source.array

    def note_write(self, array: Array) -> None:
        return None

    def current_stream(self, array: Array) -> int | None:
        """The stream in which the framework would now work on this array, if it has one."""
        return None

    def tracker(self, view: View) -> Callable[[], int] | None:
        """If the elements can move while the array lives, a function that tells their address."""
        return None
