"""The package's one exception."""

import operator
from enum import IntEnum
from typing import SupportsIndex


class Status(IntEnum):
    """The C interface's qk_status."""

    OK = 0
    INVALID_ARGUMENT = 1
    UNSUPPORTED = 2
    OUT_OF_MEMORY = 3
    DEVICE_UNAVAILABLE = 4
    CUDA_ERROR = 5
    INTERNAL_ERROR = 6
    BAD_INDEX = 7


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
