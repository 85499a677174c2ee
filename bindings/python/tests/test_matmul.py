from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from support import (
    ARRANGEMENTS,
    BFLOAT16,
    Foreign,
    assert_product,
    normal,
    random_weights,
    refused,
)

FLOATS = ["float16", "bfloat16", "float32"]


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("leading", [(), (1,), (17,), (2, 1, 3, 2, 2), (0,), (3, 0)])
def test_leading_dimensions_are_kept(ctx, rng, bits, dtype, leading):
    weights, matrix = random_weights(ctx, rng, 37, 200, bits)
    x = normal(rng, *leading, 200, dtype=dtype)
    y = weights.matmul(x)
    assert (type(y), y.dtype) == (np.ndarray, x.dtype)
    assert_product(y, x, matrix)


@pytest.mark.parametrize("y_type", FLOATS)
@pytest.mark.parametrize("bias_type", FLOATS)
def test_bias_and_addend(ctx, rng, y_type, bias_type):
    weights, matrix = random_weights(ctx, rng)
    x, bias = normal(rng, 3, 96), normal(rng, 24, dtype=bias_type) * 8
    addend = normal(rng, 3, 24, dtype=y_type) * 8
    y = weights.matmul(x, bias, addend=addend)
    assert y.dtype == y_type
    assert_product(y, x, matrix, bias, addend)


def test_float32_output_holds_what_float16_cannot(ctx):
    tensors = {"codes": np.full((1, 256), 15, np.uint8), "scales": np.ones((1, 1), np.float16)}
    weights = ctx.pack_weights("plain", tensors, bits=4)
    assert weights.matmul(np.full(256, 64, np.float16), out_dtype=np.float32) == [256 * 64 * 7]


def test_any_mixture_of_arrangements_gives_the_product(ctx, rng):
    arrangements = list(ARRANGEMENTS.values())
    for _ in range(120):
        n, k = rng.choice([1, 5, 24]), rng.choice([1, 33, 96])
        leading = rng.integers(1, 4, rng.integers(0, 4))
        dtype = rng.choice(["float16", "bfloat16"])
        weights, matrix = random_weights(ctx, rng, n, k)
        shapes = (*leading, k), (n,), (*leading, n), (*leading, n)
        values = [normal(rng, *shape, dtype=dtype) for shape in shapes]
        x, bias, addend, out = (rng.choice(arrangements)(array) for array in values)
        assert weights.matmul(x, bias, out, addend=addend) is out
        assert_product(out, values[0], matrix, *values[1:3])


def test_broadcast_and_read_only_inputs(ctx, rng):
    weights, matrix = random_weights(ctx, rng)
    x = np.broadcast_to(normal(rng, 96), (4, 96))
    bias = np.broadcast_to(np.float16(3), 24)
    addend = np.frombuffer(normal(rng, 4, 24).tobytes(), np.float16).reshape(4, 24)
    assert_product(weights.matmul(x, bias, addend=addend), x, matrix, bias, addend)


def test_only_the_elements_of_out_are_written(ctx, rng):
    weights, matrix = random_weights(ctx, rng)
    x, wide = normal(rng, 3, 96), np.full((3, 40), np.nan, np.float16)
    weights.matmul(x, out=wide[:, 7:31])
    assert_product(wide[:, 7:31], x, matrix)
    assert np.isnan(wide).sum() == 3 * 16


def test_out_may_be_an_input(ctx, rng):
    weights, matrix = random_weights(ctx, rng, 96, 96)
    x = normal(rng, 5, 96)
    state = x.copy()
    weights.matmul(state, out=state, addend=state)
    assert_product(state, x, matrix, x)


def test_threads_share_weights(ctx, rng):
    weights, _ = random_weights(ctx, rng, 128, 512)
    inputs = [normal(rng, 1 + index % 20, 512) for index in range(200)]
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(weights.matmul, inputs))
    for x, y in zip(inputs, together, strict=True):
        assert y.tobytes() == weights.matmul(x).tobytes()


def test_staging_buffers_are_reused(ctx, rng, monkeypatch):
    weights, matrix = random_weights(ctx, rng)
    x = normal(rng, 3, 96)
    weights.matmul(x)
    monkeypatch.setattr(ctx._device, "allocate", lambda size: pytest.fail("allocated again"))
    assert_product(weights.matmul(x[1:]), x[1:], matrix)


def test_the_plan_names_a_kernel_within_the_promised_workspace(ctx, rng):
    weights, _ = random_weights(ctx, rng)
    bound = ctx.query_sizes(weights.shape, 4, 32, False, max_m=300).workspace_size
    for m in (1, 16, 300):
        plan = weights.plan(m, BFLOAT16, out_dtype="float32")
        assert plan.kernel
        assert plan.workspace_size <= bound
    with refused("m is -1"):
        weights.plan(-1)


def zeros(*shape, dtype="float16"):
    return np.zeros(shape, dtype)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"x": zeros(2, 95)}, r"x has shape \(2, 95\).*96"),
        ({"x": zeros()}, r"x has shape \(\)"),
        ({"x": zeros(2, 96, dtype="float64")}, "x has type float64"),
        ({"x": zeros(2, 96, dtype="int8")}, "x has type int8"),
        ({"x": [0.0] * 96}, "x is a list"),
        ({"x": None}, "x is a NoneType"),
        ({"x": Foreign(zeros(2, 96))}, "give `out`"),
        ({"bias": zeros(1, 24)}, r"bias has shape \(1, 24\).*\(24,\)"),
        ({"bias": zeros(24, dtype="int32")}, "bias has type int32"),
        ({"addend": zeros(24)}, "addend has shape"),
        ({"addend": zeros(2, 24), "out_dtype": "float32"}, "addend has type float16"),
        ({"out": zeros(48)}, "out has shape"),
        ({"out": np.frombuffer(bytes(96), np.float16).reshape(2, 24)}, "out is read-only"),
        ({"out": zeros(2, 24), "out_dtype": "float32"}, "out has type float16"),
        ({"out_dtype": float}, "out_dtype is float64"),
        ({"out_dtype": "fp16"}, "out_dtype is 'fp16'"),
        ({"stream": "default"}, "stream is 'default'"),
        ({"stream": -1}, "stream is -1"),
        ({"workspace": zeros(512)[::2]}, "workspace"),
    ],
)
def test_bad_arguments_are_named(ctx, rng, arguments, message):
    weights, _ = random_weights(ctx, rng)
    with refused(message):
        weights.matmul(**{"x": zeros(2, 96)} | arguments)


@pytest.mark.parametrize("dtype", ["float16", BFLOAT16, "float32"], ids=str)
def test_products_in_both_directions(ctx, rng, dtype):
    weights, matrix = random_weights(ctx, rng)
    for transpose, factor in ((False, matrix), (True, matrix.T)):
        outputs, inputs = factor.shape
        x, bias = normal(rng, 2, 3, inputs, dtype=dtype), normal(rng, outputs, dtype=dtype)
        y = weights.matmul(x, bias, transpose=transpose)
        assert y.dtype == x.dtype
        assert_product(y, x, factor, bias)


def test_a_transposed_product_takes_n_columns(ctx, rng):
    weights, _ = random_weights(ctx, rng)
    with refused("last dimension to be 24 when transposed"):
        weights.matmul(zeros(96), transpose=True)


@pytest.mark.parametrize("precision", ["int8", "fp8"])
def test_x_is_rounded_only_if_that_is_permitted_and_planned(ctx, rng, precision):
    weights, x = random_weights(ctx, rng)[0], normal(rng, 5, 96).astype(np.float32)
    exact, y = weights.matmul(x), weights.matmul(x, x_precision=precision)
    used = weights.plan(5, "float32", x_precision=precision).x_precision
    assert used == (None if np.array_equal(y, exact) else precision)
    assert np.linalg.norm(y - exact) < 1e-2 * np.linalg.norm(exact)
    assert weights.plan(5).x_precision is None
    with refused("x_precision"):
        weights.matmul(x, x_precision="int4")
