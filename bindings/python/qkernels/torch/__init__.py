"""Quantized PyTorch modules. This is the only part of the package that imports PyTorch.

>>> import qkernels.torch
>>> model = qkernels.torch.from_pretrained("a/folder/or/hub/name", device="cuda")
"""

from ._devices import context
from ._embedding_bag import EmbeddingBag
from ._linear import Linear
from ._pretrained import from_pretrained
from ._quantize import quantize

__all__ = ["EmbeddingBag", "Linear", "context", "from_pretrained", "quantize"]
