"""A GPU skips a bad index and notes it. PyTorch would raise, so a table does at its next call."""

import atexit
import ctypes
from functools import cache

import torch
from torch import Tensor

from .._arrays.streams import choose_stream
from .._errors import Error
from ._devices import context


def report_earlier_faults(table: Tensor) -> None:
    """Never waits. On the CPU, the call that met a bad index has raised already."""
    if table.is_cuda:
        _check_at_exit(table.device)
        context(table.device).report_faults(choose_stream(None, table))


@cache
def _check_at_exit(device: torch.device) -> None:
    atexit.register(_fail_on_faults, device)


def _fail_on_faults(device: torch.device) -> None:
    torch.cuda.synchronize(device)
    try:
        context(device).report_faults()
    except Error:
        # Python prints the error, but would exit with 0. This runs after it has closed its files.
        libc = ctypes.CDLL(None)
        libc.__cxa_atexit(libc._exit, ctypes.c_void_p(1), None)
        raise
