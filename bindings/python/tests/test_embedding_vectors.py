"""Golden vectors from PyTorch and FBGEMM."""

import numpy as np

from vectors import assert_expected, each_vector, load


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
