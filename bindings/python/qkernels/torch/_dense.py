"""The usual product of a layer, straight to qk_gemm.

Eager decoding waits for Python, and `Weights.matmul` spends most of its time on what arrays of
other kinds, places and streams need. It takes whatever does not fit here, and words the errors.
"""

import torch
from torch import Tensor

from .. import _abi
from .._arrays.frameworks import FRAMEWORKS
from .._arrays.streams import DEFAULT_STREAM
from .._library import check, library
from .._weights import Weights

_TYPES = {torch.float16: _abi.FLOAT16, torch.bfloat16: _abi.BFLOAT16, torch.float32: _abi.FLOAT32}
_current_stream = FRAMEWORKS[Tensor].current_stream


def fits(weights: Weights, x: Tensor, bias: Tensor | None, columns: int) -> bool:
    n, k = weights.shape
    return (
        columns == n
        and _is_dense(x, k)
        and (bias is None or (bias.ndim == 1 and _is_dense(bias, n)))
    )


def _is_dense(tensor: Tensor, columns: int) -> bool:
    return (
        tensor.dtype in _TYPES
        and tensor.layout is torch.strided
        and tensor.is_contiguous()
        and not tensor.is_neg()
        and tensor.ndim > 0
        and tensor.shape[-1] == columns
    )


def multiply(weights: Weights, x: Tensor, bias: Tensor | None, y: Tensor) -> Tensor:
    """For operands that fit, on the weights' device. y is new, and of x's type."""
    dtype, m = _TYPES[x.dtype], x.numel() // weights.shape[1]
    args = _abi.GemmArgs(dtype, dtype, 0, m, x.data_ptr(), 0, y.data_ptr())
    if bias is not None:
        args.bias, args.bias_type = bias.data_ptr(), _TYPES[bias.dtype]
    handle = weights._attached.handle()
    check(library.qk_gemm(handle.address, args, _current_stream(x) or DEFAULT_STREAM))
    return y
