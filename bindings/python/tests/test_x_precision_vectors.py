"""A GPU rounds x to the very codes that vLLM's kernels give."""

import ml_dtypes
import numpy as np
import pytest

import qkernels
from support import open_context
from vectors import each_vector, load


def serves_fp8(context):
    by_channel = context.quantize(np.eye(128, dtype=np.float32), format="fp8")
    return by_channel.plan(128, x_precision="fp8").x_precision == "fp8"


@each_vector("actquant_fp8_token", "actquant_fp8_group", "actquant_int8_token")
def test_an_identity_matrix_gives_the_rounded_x(path):
    open_context("cuda:0")
    context = qkernels.Context("cuda:0", batch_invariant=True)  # which rounds at every m
    tensors, metadata = load(path)
    x, expected = tensors["x"], tensors["expected"]
    precision, _, scope = metadata["rule"].partition("_")
    k = x.shape[1]
    blocks = {"group_rows": 128, "group_size": 128} if scope == "group" else {}
    # Blocks are known by their scales, which may be anything where the weights are zeros.
    scales = 2 - np.eye(k // 128) if blocks else np.ones((k, 1))
    identity = {
        "weight": np.eye(k).astype(ml_dtypes.float8_e4m3fn if precision == "fp8" else np.int8),
        "weight_scale": scales.astype(np.float32),
    }
    weights = context.pack_weights(precision, identity, **blocks)
    plan = weights.plan(len(x), x.dtype, out_dtype="float32", x_precision=precision)
    if plan.x_precision is None and precision == "fp8" and not serves_fp8(context):
        pytest.skip("NOT TESTED WITH FP8 x: this card has no such kernels")
    assert plan.x_precision == precision
    y = weights.matmul(x, out_dtype="float32", x_precision=precision)
    # The next code is at least a 127th away.
    np.testing.assert_allclose(y, expected, rtol=1e-6, atol=np.finfo(np.float32).tiny)
