"""Golden vectors of the integer layouts, as their own writers and kernels made them."""

import numpy as np
import pytest

from support import BFLOAT16, assert_product, normal
from vectors import assert_expected, each_vector, load

LAYOUT_NAMES = {"ct": "compressed-tensors", "int4": "tinygemm"}
ROUNDED_TYPES = {"f16": np.float16, "bf16": BFLOAT16}
REFERENCES = {"expected", "x", "y", "weight_bytes"}
RELATIVE_ERRORS = {"float16": 1e-3, "bfloat16": 5e-3, "float32": 1e-5}

each_integer_vector = each_vector("vecquant", "gptq", "awq", "ct", "int4", "allspark")


def pack(ctx, tensors, metadata):
    layout = LAYOUT_NAMES.get(metadata["layout"], metadata["layout"])
    params = {name: int(metadata[name]) for name in metadata.keys() & {"bits", "group_size", "n"}}
    return ctx.pack_weights(
        "allspark-n32k16" if "n" in params else layout,
        {name: tensors[name] for name in tensors.keys() - REFERENCES},
        zero_rule=metadata.get("zero_rule"),
        **params,
    )


@each_integer_vector
def test_weights_decode_exactly(ctx, path):
    tensors, metadata = load(path)
    matrix = pack(ctx, tensors, metadata).dequantize()
    rounded = matrix.astype(ROUNDED_TYPES.get(metadata.get("round_to"), np.float32))
    assert_expected(rounded.astype(np.float32), tensors, metadata)
    if "weight_bytes" in tensors:
        from_bytes = pack(ctx, tensors | {"weight": tensors["weight_bytes"]}, metadata)
        np.testing.assert_array_equal(from_bytes.dequantize(), matrix)


@each_integer_vector
@pytest.mark.parametrize("transpose", [False, True], ids=["forward", "transposed"])
def test_products_are_within_the_promised_error(ctx, rng, path, transpose):
    weights = pack(ctx, *load(path))
    matrix = weights.dequantize().astype(np.float64)
    matrix = matrix.T if transpose else matrix
    for dtype, relative_error in RELATIVE_ERRORS.items():
        for m in (1, 40):
            x = normal(rng, m, matrix.shape[1], dtype=dtype)
            y = weights.matmul(x, transpose=transpose)
            assert_product(y, x, matrix)
        exact = x.astype(np.float64) @ matrix.T
        error = np.linalg.norm(y.astype(np.float64) - exact)
        assert error <= relative_error * np.linalg.norm(exact)


@each_integer_vector
def test_unpacked_tensors_pack_to_the_same_weights(ctx, path):
    weights = pack(ctx, *load(path))
    layout, tensors, params = weights.unpack()
    again = ctx.pack_weights(layout, tensors, **params)
    np.testing.assert_array_equal(again.dequantize(), weights.dequantize())
    np.testing.assert_array_equal(again.copy_block(), weights.copy_block())
