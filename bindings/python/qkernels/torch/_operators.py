"""The library's calls as PyTorch operators, which autograd and torch.compile can follow."""

from typing import Any

import torch
from torch import Tensor

from ._blocks import weights_on
from ._devices import context


@torch.library.custom_op("qkernels::matmul", mutates_args=())
def matmul(x: Tensor, block: Tensor, bias: Tensor | None, columns: int, transpose: bool) -> Tensor:
    y: Tensor = weights_on(block).matmul(x, bias, transpose=transpose)
    return y


@matmul.register_fake
def _(x: Tensor, block: Tensor, bias: Tensor | None, columns: int, transpose: bool) -> Tensor:
    return x.new_empty(*x.shape[:-1], columns)


def _remember(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, block, bias, _columns, ctx.transpose = inputs
    ctx.x_columns, ctx.bias_dtype = x.shape[-1], None if bias is None else bias.dtype
    ctx.save_for_backward(block)


def _differentiate(ctx: Any, y_gradient: Tensor) -> tuple[Tensor | None, ...]:
    x_gradient = bias_gradient = None
    if ctx.needs_input_grad[0]:
        (block,) = ctx.saved_tensors
        x_gradient = matmul(y_gradient, block, None, ctx.x_columns, not ctx.transpose)
    if ctx.bias_dtype and ctx.needs_input_grad[2]:
        bias_gradient = y_gradient.reshape(-1, y_gradient.shape[-1]).sum(0, dtype=ctx.bias_dtype)
    return x_gradient, None, bias_gradient, None, None


matmul.register_autograd(_differentiate, setup_context=_remember)


@torch.library.custom_op("qkernels::dequantize", mutates_args=())
def dequantize(block: Tensor, n: int, k: int, dtype: torch.dtype) -> Tensor:
    out: Tensor = weights_on(block).dequantize(out=block.new_empty(n, k, dtype=dtype))
    return out


@dequantize.register_fake
def _(block: Tensor, n: int, k: int, dtype: torch.dtype) -> Tensor:
    return block.new_empty(n, k, dtype=dtype)


@torch.library.custom_op("qkernels::embedding_bag", mutates_args=())
def embedding_bag(
    rows: Tensor,
    indices: Tensor,
    offsets: Tensor | None,
    sample_weights: Tensor | None,
    bits: int,
    dim: int,
    mode: str,
    include_last_offset: bool,
    dtype: torch.dtype,
) -> Tensor:
    table = context(rows.device).embedding_table(rows, bits, dim=dim)
    y: Tensor = table.bag(
        indices, offsets, sample_weights, None, include_last_offset, mode, out_dtype=dtype
    )
    return y


@embedding_bag.register_fake
def _(
    rows: Tensor,
    indices: Tensor,
    offsets: Tensor | None,
    sample_weights: Tensor | None,
    bits: int,
    dim: int,
    mode: str,
    include_last_offset: bool,
    dtype: torch.dtype,
) -> Tensor:
    bags = indices.shape[0] if offsets is None else offsets.shape[0] - include_last_offset
    return indices.new_empty(bags, dim, dtype=dtype)
