"""Fast products with quantized weights, on CUDA devices and CPUs.

>>> import numpy as np, qkernels
>>> weights = qkernels.Context().quantize(np.ones((64, 256), np.float16), bits=4)
>>> weights.matmul(np.ones((3, 256), np.float16)).shape
(3, 64)
"""

from ._checkpoint.checkpoint import Checkpoint, load_checkpoint
from ._checkpoint.experts import StoredExperts
from ._checkpoint.layer import StoredLayer
from ._context import Context
from ._embedding import EmbeddingTable
from ._errors import Error, Status
from ._experts.experts import Experts
from ._experts.format import ExpertsFormat
from ._format import Format, PackPlan, Sizes
from ._library import VERSION as __version__  # noqa: N811
from ._packed import Plan
from ._parts import Part
from ._weights import Weights

__all__ = [
    "Checkpoint",
    "Context",
    "EmbeddingTable",
    "Error",
    "Experts",
    "ExpertsFormat",
    "Format",
    "PackPlan",
    "Part",
    "Plan",
    "Sizes",
    "Status",
    "StoredExperts",
    "StoredLayer",
    "Weights",
    "__version__",
    "load_checkpoint",
]
