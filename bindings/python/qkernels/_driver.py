"""Calls into the NVIDIA driver, for the little that the C interface does not offer."""

import ctypes
import functools
from ctypes import byref, c_char_p

from ._errors import Error, Status


@functools.cache
def driver() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def call(name: str, *arguments: object) -> None:
    if result := getattr(driver(), name)(*arguments):
        text = c_char_p()
        driver().cuGetErrorString(result, byref(text))
        reason = text.value.decode() if text.value else f"error {result}"
        raise Error(f"{name} failed: {reason}", Status.CUDA_ERROR)
