"""Arrays of any other library, read through DLPack.

The capsule is kept rather than consumed, so its own destructor gives the memory back.
"""

import ctypes
from ctypes import POINTER, Structure, c_int32, c_int64, c_uint8, c_uint16, c_uint32, c_uint64
from math import prod
from typing import NoReturn

from .._errors import Error, Status
from .dtypes import CODES, unknown_type
from .view import HOST, MANAGED, Array, Framework, Shape, View

_CUDA = 2
_OTHER_DEVICES = {1: HOST, 3: HOST, 13: MANAGED}  # kDLCPU, kDLCUDAHost, kDLCUDAManaged: no index
_MAJOR_VERSION = 1
_TYPE_FAMILIES = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex", 6: "bool"}
_FLOAT8_TYPES = {10: "float8_e4m3fn", 14: "float8_e8m0fnu"}
_READ_ONLY_OR_A_COPY = 0b11
_DEFAULT_STREAM = 1  # DLPack forbids 0


class _Tensor(Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("ndim", c_int32),
        ("type_family", c_uint8),
        ("type_bits", c_uint8),
        ("type_lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


class _VersionedTensor(Structure):
    _fields_ = (
        ("major", c_uint32),
        ("minor", c_uint32),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", c_uint64),
        ("tensor", _Tensor),
    )


# Private prototypes: the attributes of ctypes.pythonapi are shared with every other package.
_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _location(array: Array, name: str) -> int:
    if not hasattr(array, "__dlpack_device__"):
        kind = type(array).__name__
        raise Error(f"{name} is a {kind}, but must be a numpy, PyTorch, CuPy or DLPack array")
    device_type, index = array.__dlpack_device__()
    if device_type not in (_CUDA, *_OTHER_DEVICES):
        raise Error(f"{name} is on DLPack device type {device_type}, which is not the CPU or CUDA")
    return _OTHER_DEVICES.get(device_type, int(index))


def _export(array: Array, name: str, stream: int | None) -> object:
    try:
        try:
            return array.__dlpack__(stream=stream, max_version=(_MAJOR_VERSION, 0))
        except TypeError:  # a producer from before DLPack 1.0
            return array.__dlpack__(stream=stream)
    except BufferError as error:
        raise Error(f"{name} cannot be shared through DLPack: {error}") from error


def _open(capsule: object, name: str) -> tuple[_Tensor, bool]:
    """The tensor in a capsule, and whether writing to it changes the caller's array."""
    label = _capsule_name(capsule)
    address = _capsule_pointer(capsule, label)
    if label == b"dltensor":
        return _Tensor.from_address(address), True
    versioned = _VersionedTensor.from_address(address)
    if versioned.major != _MAJOR_VERSION:  # the other fields may lie elsewhere
        raise Error(
            f"{name} came as DLPack {versioned.major}.{versioned.minor}, "
            f"but only version {_MAJOR_VERSION} can be read",
            Status.UNSUPPORTED,
        )
    return versioned.tensor, not versioned.flags & _READ_ONLY_OR_A_COPY


def _is_dense(shape: Shape, strides: Shape) -> bool:
    return 0 in shape or all(
        size == 1 or strides[axis] == prod(shape[axis + 1 :]) for axis, size in enumerate(shape)
    )


class DLPack(Framework):
    def view(self, array: Array, name: str, stream: int) -> View:
        location = _location(array, name)
        capsule = _export(array, name, None if location == HOST else stream or _DEFAULT_STREAM)
        tensor, writable = _open(capsule, name)

        spelling = f"{_TYPE_FAMILIES.get(tensor.type_family, 'opaque')}{tensor.type_bits}"
        spelling = _FLOAT8_TYPES.get(tensor.type_family, spelling)
        if tensor.type_lanes != 1:
            spelling += f"x{tensor.type_lanes}"
        if spelling not in CODES:
            raise unknown_type(name, spelling)
        shape = tuple(tensor.shape[: tensor.ndim])
        strides = tuple(tensor.strides[: tensor.ndim]) if tensor.strides else None
        if strides is not None and _is_dense(shape, strides):
            strides = None
        address = (tensor.data or 0) + tensor.byte_offset
        dtype = CODES[spelling]
        return View(self, capsule, name, location, address, dtype, shape, strides, writable)

    def empty(self, like: View, shape: Shape, dtype: int, stream: int) -> NoReturn:
        raise Error(
            f"{like.name} is a DLPack array, and qkernels cannot make another of its kind; "
            "pass contiguous arrays, and give `out`"
        )
