"""One token's attention, in a form that a compiler joins with the kernels around it.

Given a mask, as with a static cache, transformers' "sdpa" first copies the whole cache once for
each query head. These sums read it where it lies, and take two kernels fewer. That pays only for a
short cache, since they use no tensor cores.
"""

from typing import Any

import torch
from torch import Tensor

_NAME = "qkernels_one_token"
_MOST_TOKENS = 256  # on an H100, a layer gains 5 microseconds at 160, and loses over 45 at 4128


def register_attention() -> None:
    from transformers import AttentionInterface

    AttentionInterface.register(_NAME, _attend)


def config_for_call(attention: Any, x: Tensor, mask: Tensor | None) -> Any:
    """The config by which the module is to choose its attention."""
    suits = (
        torch.compiler.is_compiling()
        and attention.config._attn_implementation == "sdpa"
        and attention.num_key_value_groups > 1
        and not attention.training
        and x.shape[-2] == 1
        and mask is not None
        and (mask.dtype, mask.ndim, mask.shape[1]) == (torch.bool, 4, 1)
        and x.shape[0] * mask.shape[-1] <= _MOST_TOKENS
    )
    return _Choosing(attention.config) if suits else attention.config


class _Choosing:
    _attn_implementation = _NAME

    def __init__(self, config: Any) -> None:
        self._config = config

    def __getattr__(self, name: str) -> Any:
        return getattr(self._config, name)


def _attend(
    _module: Any, query: Tensor, key: Tensor, value: Tensor, mask: Tensor, scaling: float, **_: Any
) -> tuple[Tensor, None]:
    batch, heads, _one, size = query.shape
    grouped = query.reshape(batch, key.shape[1], -1, 1, size).float()
    scores = (grouped * key[:, :, None]).sum(-1) * scaling
    shares = scores.masked_fill(~mask, torch.finfo(scores.dtype).min).softmax(-1)
    result = (shares[..., None] * value[:, :, None]).sum(-2)
    return result.to(query.dtype).reshape(batch, 1, heads, size), None
