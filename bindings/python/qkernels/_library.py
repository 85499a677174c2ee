"""Loads the shared library, turns its statuses into exceptions and owns its handles."""

import ctypes
import os
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from . import _abi
from ._errors import Error

_BUNDLED = Path(__file__).with_name(f"libqkernels.so.{_abi.VERSION_MAJOR}")
PATH = os.environ.get("QKERNELS_LIBRARY") or str(_BUNDLED)


def _load() -> ctypes.CDLL:
    try:
        loaded = ctypes.CDLL(PATH)
        for name, (result, *parameters) in _abi.FUNCTIONS.items():
            function = getattr(loaded, name)
            function.restype = result
            function.argtypes = parameters
    except (OSError, AttributeError) as error:
        raise ImportError(
            f"cannot load the qkernels library ({error}); "
            f"install the package with pip, or set QKERNELS_LIBRARY to a build's {_BUNDLED.name}"
        ) from None
    return loaded


def _checked_version(number: int) -> str:
    major, minor, patch = number // 10000, number // 100 % 100, number % 100
    if major != _abi.VERSION_MAJOR or minor < _abi.VERSION_MINOR:
        raise ImportError(
            f"the qkernels library is version {major}.{minor}, but this package needs "
            f"{_abi.VERSION_MAJOR}.{_abi.VERSION_MINOR} or a later {_abi.VERSION_MAJOR}.x"
        )
    return f"{major}.{minor}.{patch}"


library = _load()
VERSION = _checked_version(library.qk_version())


def check(status: int) -> None:
    if status:
        raise Error(library.qk_last_error().decode(errors="replace"), status)


class Handle:
    """A pointer from the library, released when the last reference to this object goes."""

    def __init__(self, pointer: ctypes.c_void_p, release: Callable[[int], object]) -> None:
        self.address = pointer.value or 0
        # At exit the process frees everything anyway, and a daemon thread may still be in a call.
        weakref.finalize(self, release, self.address).atexit = False

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "qkernels objects cannot be pickled or deep-copied; "
            "use Weights.unpack() or EmbeddingTable.rows()"
        )
