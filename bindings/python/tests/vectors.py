"""Golden vectors from other projects, which are not part of the repository."""

import os
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from safetensors import deserialize, safe_open

FOLDER = Path(os.environ.get("QKERNELS_VECTORS", Path(__file__).parents[4] / "shared/vectors"))
TYPES = {
    **{f"{kind.upper()}{8 * size}": f"{kind}{size}" for kind in "fiu" for size in (1, 2, 4, 8)},
    "BF16": ml_dtypes.bfloat16,
    "F8_E4M3": ml_dtypes.float8_e4m3fn,
    "F8_E8M0": ml_dtypes.float8_e8m0fnu,
}


def each_vector(*layouts):
    paths = sorted(path for layout in layouts for path in FOLDER.glob(f"{layout}_*.safetensors"))
    skip = pytest.mark.skip(reason=f"NO GOLDEN VECTORS in {FOLDER}; set QKERNELS_VECTORS")
    cases = [pytest.param(path, id=path.stem) for path in paths]
    return pytest.mark.parametrize("path", cases or [pytest.param(None, marks=skip)])


def load(path):
    """safetensors' own numpy reader lacks the 8-bit floats."""
    tensors = {
        name: np.frombuffer(tensor["data"], TYPES[tensor["dtype"]]).reshape(tensor["shape"])
        for name, tensor in deserialize(path.read_bytes())
    }
    with safe_open(path, "numpy") as file:
        return tensors, file.metadata()


def assert_expected(result, tensors, metadata):
    expected = tensors["expected"]
    assert result.shape == expected.shape
    assert np.abs(result - expected).max() <= float(metadata["tol"]) * np.abs(expected).max()
