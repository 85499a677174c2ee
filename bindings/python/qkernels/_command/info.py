"""`qkernels info`: what is installed, and what it can run on."""

import numpy as np

from .._context import Context
from .._errors import Error
from .._library import PATH, VERSION
from . import driver

_SIDE = 4096
_GROUP_SIZE = 128
_ROWS = (1, 16, 64, 1024)


def info() -> None:
    print(f"qkernels {VERSION}\nlibrary: {PATH}")
    _describe("cpu")
    # Where the driver shows no GPU, the library's refusal of the first one tells why.
    for index in range(max(driver.device_count(), 1)):
        try:
            _describe(f"cuda:{index}")
        except Error as error:
            print(f"\ncuda:{index} is not usable: {str(error).removeprefix('qk_create: ')}")


def _describe(device: str) -> None:
    context = Context(device)
    unit = "threads" if device == "cpu" else "multiprocessors"
    print(f"\n{device}: {context.device_name}, {context.processors} {unit}")
    print(f"  kernels for {_SIDE} x {_SIDE} weights in groups of {_GROUP_SIZE}, and float16 x:")
    tensors = {
        "codes": np.zeros((_SIDE, _SIDE), np.uint8),
        "scales": np.ones((_SIDE, _SIDE // _GROUP_SIZE), np.float16),
    }
    for bits in (4, 8):
        weights = context.pack_weights("plain", tensors, bits=bits, group_size=_GROUP_SIZE)
        for m in _ROWS:
            print(f"  {bits} bits, m = {m:<4}  {weights.plan(m).kernel}")
