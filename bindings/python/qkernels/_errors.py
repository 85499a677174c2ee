"""The package's one exception."""

import operator
from enum import IntEnum
from numbers import Real
from typing import SupportsIndex

from . import _abi


class Status(IntEnum):
    """The C interface's qk_status."""

    OK = _abi.OK
    INVALID_ARGUMENT = _abi.INVALID_ARGUMENT
    UNSUPPORTED = _abi.UNSUPPORTED
    OUT_OF_MEMORY = _abi.OUT_OF_MEMORY
    DEVICE_UNAVAILABLE = _abi.DEVICE_UNAVAILABLE
    CUDA_ERROR = _abi.CUDA_ERROR
    INTERNAL_ERROR = _abi.INTERNAL_ERROR
    BAD_INDEX = _abi.BAD_INDEX


class Error(Exception):
    """A refusal or a failure. `status` is the C status: a Status, unless the library is newer."""

    def __init__(self, message: str, status: int = Status.INVALID_ARGUMENT) -> None:
        super().__init__(message)
        self.status: int = next((known for known in Status if known == status), status)


def integer(value: SupportsIndex, name: str, bits: int = 64) -> int:
    """Checks a value for a signed C field, where ctypes would silently drop its high bits."""
    try:
        number = operator.index(value)
    except TypeError:
        raise Error(f"{name} is {value!r}, but must be an integer") from None
    if number.bit_length() >= bits:
        raise Error(f"{name} is {number}, which is out of range")
    return number


def positive(value: object, name: str) -> float:
    """Checks a value for a C field in which 0 would ask for the default."""
    if isinstance(value, bool) or not isinstance(value, Real) or not float(value) > 0:
        raise Error(f"{name} is {value!r}, but must be a positive number")
    return float(value)
