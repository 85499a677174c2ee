"""Quantized PyTorch modules. This is the only part of the package that imports PyTorch.

>>> import qkernels.torch
>>> model = qkernels.torch.from_pretrained("a/folder/or/hub/name", device="cuda")
"""

from typing import TYPE_CHECKING, Any

from ._devices import context
from ._embedding import Embedding
from ._embedding_bag import EmbeddingBag
from ._experts import Experts
from ._fuse import fuse, unfuse
from ._linear import Linear
from ._pretrained import from_pretrained
from ._quantize import dequantize, quantize

if TYPE_CHECKING:
    from ._quantizer import Config as Config

__all__ = [
    "Embedding",
    "EmbeddingBag",
    "Experts",
    "Linear",
    "context",
    "dequantize",
    "from_pretrained",
    "fuse",
    "quantize",
    "unfuse",
]


def __getattr__(name: str) -> Any:
    if name != "Config":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from ._quantizer import Config  # it needs transformers, which the modules do not

    return Config
