"""numpy, PyTorch and CuPy arrays. The last two are used only once the caller has imported them."""

import sys
from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from types import ModuleType
from typing import Any

import numpy as np

from .._errors import Error
from .dlpack import DLPack
from .dtypes import CODES, NAMES, NUMPY_TYPES, unknown_type
from .view import HOST, Array, Framework, Shape, View

_NUMPY_CODES = {dtype: code for code, dtype in NUMPY_TYPES.items()}


def _element_strides(array: Array) -> Shape | None:
    if array.flags.c_contiguous:
        return None
    return tuple(stride // array.itemsize for stride in array.strides)


class NumPy(Framework):
    def view(self, array: Array, name: str, stream: int) -> View:
        flags = array.flags
        dtype = _NUMPY_CODES.get(array.dtype)
        strides = _element_strides(array) if dtype and flags.aligned else ()
        dtype = dtype or CODES.get(array.dtype.name)  # the name ignores the byte order
        if dtype is None:
            raise unknown_type(name, array.dtype)
        address = array.ctypes.data
        return View(self, array, name, HOST, address, dtype, array.shape, strides, flags.writeable)

    def empty(self, like: View, shape: Shape, dtype: int, stream: int) -> Array:
        return np.empty(shape, NUMPY_TYPES[dtype])


class _StreamOrdered(Framework):
    """A framework whose allocator and copies follow its current stream."""

    def assign(self, destination: View, source: View, stream: int) -> None:
        with self.working_in(stream, destination):
            super().assign(destination, source, stream)

    def working_in(self, stream: int, view: View) -> AbstractContextManager[object]:
        # Memory from another stream's pool may still be in use by work in that stream.
        if self.current_stream(view.array) in (None, stream):
            return nullcontext()
        return self.switch_to(stream, view.location)

    @abstractmethod
    def switch_to(self, stream: int, location: int) -> AbstractContextManager[object]: ...


class PyTorch(_StreamOrdered):
    def __init__(self, torch: ModuleType) -> None:
        self._torch = torch
        self._types = {
            code: getattr(torch, name) for code, name in NAMES.items() if hasattr(torch, name)
        }
        self._codes = {dtype: code for code, dtype in self._types.items()}
        # The public call builds a Stream object, which takes longer than a kernel launch.
        self._raw_stream = getattr(
            torch._C,
            "_cuda_getCurrentRawStream",
            lambda index: torch.cuda.current_stream(index).cuda_stream,
        )

    def view(self, array: Array, name: str, stream: int) -> View:
        dtype = self._codes.get(array.dtype)
        if dtype is None:
            raise unknown_type(name, array.dtype)
        if not (array.is_cuda or array.is_cpu) or array.layout is not self._torch.strided:
            raise Error(
                f"{name} is a {array.layout} tensor on {array.device}, "
                "but must be a strided one on the CPU or a CUDA device"
            )
        # The memory of a lazily negated view has the other sign, so it goes through a copy.
        strides = () if array.is_neg() else None if array.is_contiguous() else array.stride()
        location = array.get_device()  # HOST on the CPU
        shape = tuple(array.shape)  # a torch.Size is slow to slice
        return View(self, array, name, location, array.data_ptr(), dtype, shape, strides)

    def empty(self, like: View, shape: Shape, dtype: int, stream: int) -> Array:
        if like.location == HOST:
            return like.array.new_empty(size=shape, dtype=self._types[dtype])
        with self.working_in(stream, like):
            return self._torch.empty(shape, dtype=self._types[dtype], device=like.array.device)

    def assign(self, destination: View, source: View, stream: int) -> None:
        with self._torch.no_grad():
            super().assign(destination, source, stream)

    def note_write(self, array: Array) -> None:
        # Autograd then raises if it has saved the old values, instead of using the new ones.
        self._torch.autograd.graph.increment_version(array)

    def current_stream(self, array: Array) -> int | None:
        return self._raw_stream(array.get_device()) if array.is_cuda else None

    def tracker(self, view: View) -> Callable[[], int]:
        # set_() gives a tensor another storage, and share_memory_() a storage other memory.
        storage, name = view.array.untyped_storage(), view.name
        size, offset = storage.nbytes(), view.address - storage.data_ptr()

        def address() -> int:
            if storage.nbytes() < size:
                raise Error(f"{name} is in use, but its storage has shrunk from {size} bytes")
            return int(storage.data_ptr() + offset)

        return address

    def switch_to(self, stream: int, location: int) -> Any:
        cuda = self._torch.cuda
        return cuda.stream(
            cuda.ExternalStream(stream, location) if stream else cuda.default_stream(location)
        )


class CuPy(_StreamOrdered):
    def __init__(self, cupy: ModuleType) -> None:
        self._cupy = cupy

    def view(self, array: Array, name: str, stream: int) -> View:
        dtype = _NUMPY_CODES.get(array.dtype)
        if dtype is None:
            raise unknown_type(name, array.dtype)
        data, strides = array.data, _element_strides(array)
        return View(self, array, name, data.device_id, data.ptr, dtype, array.shape, strides)

    def empty(self, like: View, shape: Shape, dtype: int, stream: int) -> Array:
        with like.array.device, self.working_in(stream, like):
            return self._cupy.empty(shape, NUMPY_TYPES[dtype])

    def assign(self, destination: View, source: View, stream: int) -> None:
        with destination.array.device:
            super().assign(destination, source, stream)

    def current_stream(self, array: Array) -> int:
        return int(self._cupy.cuda.get_current_stream(array.data.device_id).ptr)

    @contextmanager
    def switch_to(self, stream: int, location: int) -> Iterator[None]:
        cuda = self._cupy.cuda
        previous = cuda.get_current_stream(location)
        # A Stream.from_external may destroy the stream when it is collected, and leaving a `with`
        # would forget a stream that the caller chose by use().
        cuda.ExternalStream(stream, location).use()
        try:
            yield
        finally:
            previous.use()


class _FrameworksByType(dict[type, Framework]):
    def __missing__(self, kind: type) -> Framework:
        torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
        framework: Framework
        if issubclass(kind, np.ndarray):
            framework = NumPy()
        elif torch and issubclass(kind, torch.Tensor):
            framework = PyTorch(torch)
        elif cupy and issubclass(kind, cupy.ndarray):
            framework = CuPy(cupy)
        else:
            framework = DLPack()
        self[kind] = framework
        return framework


FRAMEWORKS = _FrameworksByType()
NO_FRAMEWORK = DLPack()  # for the library's memory, which neither moves nor has a stream


def view_of(array: Array, name: str, stream: int) -> View:
    return FRAMEWORKS[type(array)].view(array, name, stream)
