"""Golden vectors from other projects, which are not part of the repository."""

import os
from pathlib import Path

import numpy as np
import pytest
from safetensors import safe_open

FOLDER = Path(os.environ.get("QKERNELS_VECTORS", Path(__file__).parents[4] / "shared/vectors"))


def each_vector(*layouts):
    paths = sorted(path for layout in layouts for path in FOLDER.glob(f"{layout}_*.safetensors"))
    skip = pytest.mark.skip(reason=f"NO GOLDEN VECTORS in {FOLDER}; set QKERNELS_VECTORS")
    cases = [pytest.param(path, id=path.stem) for path in paths]
    return pytest.mark.parametrize("path", cases or [pytest.param(None, marks=skip)])


def load(path):
    with safe_open(path, "numpy") as file:
        return {name: file.get_tensor(name) for name in file.keys()}, file.metadata()  # noqa: SIM118


def assert_expected(result, tensors, metadata):
    expected = tensors["expected"]
    assert result.shape == expected.shape
    assert np.abs(result - expected).max() <= float(metadata["tol"]) * np.abs(expected).max()
