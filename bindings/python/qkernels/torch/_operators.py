"""The operators in torch.ops.qkernels that have no derivatives."""

import torch
from torch import Tensor

from .._errors import Error
from ._blocks import note_capture, weights_on
from ._devices import context
from ._faults import report_earlier_faults

ops = torch.ops.qkernels


@torch.library.custom_op("qkernels::dequantize", mutates_args=())
def _dequantize(block: Tensor, n: int, k: int, dtype: torch.dtype) -> Tensor:
    out: Tensor = weights_on(block).dequantize(out=_new_matrix(block, n, k, dtype))
    return out


def _new_matrix(block: Tensor, n: int, k: int, dtype: torch.dtype) -> Tensor:
    return block.new_empty(n, k, dtype=dtype)


@torch.library.custom_op("qkernels::gather_rows", mutates_args=())
def _gather_rows(ids: Tensor, block: Tensor, k: int, dtype: torch.dtype) -> Tensor:
    report_earlier_faults(block)
    out: Tensor = weights_on(block).gather_rows(ids, _new_rows(ids, block, k, dtype))
    return out


def _new_rows(ids: Tensor, block: Tensor, k: int, dtype: torch.dtype) -> Tensor:
    require_beside(block, ids)
    return ids.new_empty(*ids.shape, k, dtype=dtype)


@torch.library.custom_op("qkernels::embedding_bag", mutates_args=())
def _embedding_bag(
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
    require_beside(rows, indices, offsets, sample_weights)
    if offsets is not None and offsets.is_cpu and offsets[:1].any():  # as PyTorch checks
        raise Error(f"offsets begins with {offsets[0].tolist()}, but must begin with 0")
    report_earlier_faults(rows)
    note_capture(rows)
    table = context(rows.device).embedding_table(rows, bits, dim=dim)
    y: Tensor = table.bag(
        indices, offsets, sample_weights, None, include_last_offset, mode, out_dtype=dtype
    )
    return y


def _new_bags(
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
    require_beside(rows, indices, offsets, sample_weights)
    bags = indices.shape[0] if offsets is None else offsets.shape[0] - include_last_offset
    return indices.new_empty(bags, dim, dtype=dtype)


_dequantize.register_fake(_new_matrix)
_gather_rows.register_fake(_new_rows)
_embedding_bag.register_fake(_new_bags)


def require_beside(weights: Tensor, *inputs: Tensor | None) -> None:
    for tensor in inputs:
        if tensor is not None and tensor.device != weights.device:
            raise Error(f"the input is on {tensor.device}, but the module is on {weights.device}")
