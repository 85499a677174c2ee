"""Golden vectors from PyTorch and FBGEMM, which are not part of the repository."""

import os
from pathlib import Path

import numpy as np
import pytest
from safetensors import safe_open

FOLDER = Path(os.environ.get("QKERNELS_VECTORS", Path(__file__).parents[4] / "shared/vectors"))


def each_vector(layout):
    paths = sorted(FOLDER.glob(f"{layout}_*.safetensors"))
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


@each_vector("embpack")
def test_prepacked_rows(ctx, path):
    tensors, metadata = load(path)
    table = ctx.quantize_embedding(tensors["weight"], int(metadata["bits"]))
    np.testing.assert_array_equal(table.rows(), tensors["packed"])
    assert_expected(table.dequantize(), tensors, metadata)


@each_vector("embbag")
def test_fused_bags(ctx, path):
    tensors, metadata = load(path)
    table = ctx.embedding_table(tensors["packed"], int(metadata["bits"]))
    inputs = {name: tensors[name] for name in tensors.keys() - {"packed", "expected"}}
    result = table.bag(**inputs, include_last_offset=metadata["include_last_offset"] == "true")
    assert_expected(result, tensors, metadata)


@each_vector("tbe")
def test_tbe_bags(ctx, path):
    tensors, metadata = load(path)
    bits = int(metadata["bits"])
    table = ctx.embedding_table(tensors["rows"], bits, "tbe", int(metadata["dim"]))
    inputs = map(tensors.get, ("indices", "offsets", "per_sample_weights"))
    result = ctx.embedding_bags([table], *inputs, mode=metadata["pooling"])
    assert_expected(result, tensors, metadata)
    np.testing.assert_array_equal(table.dequantize(), tensors["expected_table"])
    rows = ctx.quantize_embedding(tensors["weight"], bits, "tbe").rows()
    np.testing.assert_array_equal(rows, tensors["rows"][:, : rows.shape[1]])
