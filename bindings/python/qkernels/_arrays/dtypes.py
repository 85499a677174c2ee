"""Element types. Inside the package a type is its qk_dtype."""

from typing import Any

import ml_dtypes
import numpy as np

from .. import _abi
from .._errors import Error

# A name such as "bfloat16", anything else that numpy.dtype takes, or a PyTorch type.
DTypeLike = Any

NUMPY_TYPES: dict[int, np.dtype[Any]] = {
    _abi.FLOAT16: np.dtype(np.float16),
    _abi.BFLOAT16: np.dtype(ml_dtypes.bfloat16),
    _abi.FLOAT32: np.dtype(np.float32),
    _abi.UINT8: np.dtype(np.uint8),
    _abi.INT8: np.dtype(np.int8),
    _abi.INT32: np.dtype(np.int32),
    _abi.INT64: np.dtype(np.int64),
    _abi.FLOAT8_E4M3: np.dtype(ml_dtypes.float8_e4m3fn),
    _abi.FLOAT8_E8M0: np.dtype(ml_dtypes.float8_e8m0fnu),
}
NAMES = {code: dtype.name for code, dtype in NUMPY_TYPES.items()}
CODES = {name: code for code, name in NAMES.items()}
FLOATS = (_abi.FLOAT16, _abi.BFLOAT16, _abi.FLOAT32)


def unknown_type(name: str, dtype: object) -> Error:
    return Error(f"{name} has type {dtype}; convert it, as qkernels takes only {', '.join(CODES)}")


def not_a_float(name: str, dtype: object) -> Error:
    return Error(f"{name} has type {dtype}, but must be float16, bfloat16 or float32")


def float_type(dtype: DTypeLike, name: str) -> int:
    """The code of a floating-point type that the caller asked for."""
    spelling = str(dtype).removeprefix("torch.")
    if spelling not in CODES:
        try:
            spelling = np.dtype(dtype).name
        except (TypeError, ValueError):
            spelling = repr(dtype)
    if CODES.get(spelling) not in FLOATS:
        raise Error(f"{name} is {spelling}, but must be float16, bfloat16 or float32")
    return CODES[spelling]
