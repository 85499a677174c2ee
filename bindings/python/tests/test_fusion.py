"""Norms, activations, gated weights and batch invariance."""

import math

import numpy as np
import pytest

import qkernels
from support import (
    ARRANGEMENTS,
    TOLERANCES,
    decode,
    normal,
    plain_tensors,
    random_weights,
    refused,
)

PARAMS = {"bits": 4, "group_size": 32}
FUNCTIONS = {
    "silu": lambda v: v / (1 + np.exp(-v)),
    "gelu_tanh": lambda v: v / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (v + 0.044715 * v**3))),
    "gelu": lambda v: v / 2 * (1 + np.vectorize(math.erf)(v / math.sqrt(2))),
    "relu2": lambda v: np.maximum(v, 0) ** 2,
}


def assert_close(y, expected, dtype="float32"):
    assert y.shape == expected.shape
    error = np.abs(y.astype(np.float64) - expected).max()
    assert error <= TOLERANCES[dtype] * np.abs(expected).max()


def normalized(x, gain, eps):
    x = x.astype(np.float64)
    return gain.astype(np.float64) * x / np.sqrt(np.mean(x * x, axis=-1, keepdims=True) + eps)


@pytest.fixture
def mlp(ctx, rng):
    """Gated weights, and the matrices of their gate and up."""
    parts = [plain_tensors(rng, 20, 96), plain_tensors(rng, 20, 96)]
    return ctx.pack_weights("plain", parts, gated=True, **PARAMS), *map(decode, parts)


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("eps", [None, 0.5])
def test_norm(ctx, rng, dtype, eps):
    weights, matrix = random_weights(ctx, rng)
    x = (normal(rng, 2, 3, 96, dtype="float32") * 1e-3).astype(dtype)
    for arrange in ARRANGEMENTS.values():
        gain = normal(rng, 96, dtype="float32")
        y = weights.matmul(x, norm_gain=arrange(gain), norm_eps=eps)
        assert_close(y, normalized(x, gain, eps or 1e-6) @ matrix.T, dtype)


def test_the_result_may_replace_the_gain(ctx, rng):
    weights, matrix = random_weights(ctx, rng, 96, 96)
    x, gain = normal(rng, 96), normal(rng, 96)
    expected = normalized(x, gain, 1e-6) @ matrix.T
    assert_close(weights.matmul(x, out=gain, norm_gain=gain), expected, "float16")


@pytest.mark.parametrize("activation", FUNCTIONS)
def test_activations(ctx, rng, mlp, activation):
    gated, gate, up = mlp
    x, bias = normal(rng, 5, 96, dtype="float32"), normal(rng, 40, dtype="float32")
    addend, f = normal(rng, 5, 20, dtype="float32"), FUNCTIONS[activation]
    y = gated.matmul(x, bias, addend=addend, activation=activation)
    assert_close(y, f(x @ gate.T + bias[:20]) * (x @ up.T + bias[20:]) + addend)

    lone, matrix = random_weights(ctx, rng, 40)
    assert_close(lone.matmul(x, bias, activation=activation), f(x @ matrix.T + bias))


@pytest.mark.parametrize("options", [{}, {"alpha": 0.5, "limit": 2}, {"limit": math.inf}])
def test_swiglu_oai(rng, mlp, options):
    gated, gate, up = mlp
    x = normal(rng, 5, 96, dtype="float32") * 2
    alpha, limit = options.get("alpha", 1.702), options.get("limit", 7)
    v, u = np.minimum(x @ gate.T, limit), np.clip(x @ up.T, -limit, limit)
    y = gated.matmul(x, activation="swiglu_oai", **options)
    assert_close(y, v / (1 + np.exp(-alpha * v)) * (u + 1))


def test_gated_weights_are_like_any_others(ctx, mlp):
    gated, gate, up = mlp
    assert (gated.shape, gated.is_gated) == ((40, 96), True)
    assert "gated" in repr(gated)
    np.testing.assert_array_equal(gated.gather_rows(np.array([20, 19])), [up[0], gate[19]])

    layout, tensors, params = gated.unpack()
    assert ctx.plan_pack(layout, tensors, **params).format == gated.format
    for copy in (
        ctx.pack_weights(layout, tensors, **params),
        ctx.attach(gated.copy_block()),
        ctx.attach(gated.copy_block(), format=gated.format),
    ):
        assert copy.is_gated
        np.testing.assert_array_equal(copy.dequantize(), np.vstack([gate, up]))

    sizes = ctx.query_sizes((40, 96), 4, 32, symmetric=False, gated=True, max_m=100)
    assert gated.plan(100, norm=True, activation="silu").workspace_size <= sizes.workspace_size


def test_floats_quantize_to_gated_weights(ctx, rng):
    floats = normal(rng, 40, 96)
    gated = ctx.quantize(floats, gated=True)
    assert gated.is_gated
    np.testing.assert_array_equal(gated.dequantize(), ctx.quantize(floats).dequantize())


def test_shards_of_an_mlp_give_its_columns(ctx, rng):
    tensors = [plain_tensors(rng, 50, 96), plain_tensors(rng, 50, 96)]
    x = normal(rng, 3, 96, dtype="float32")

    def product(rows):
        parts = [qkernels.Part(each, rows) for each in tensors]
        return ctx.pack_weights("plain", parts, gated=True, **PARAMS).matmul(x, activation="silu")

    assert_close(np.hstack([product(range(17)), product(range(17, 50))]), product(None))


def test_refusals(ctx, rng, mlp):
    gated, x = mlp[0], normal(rng, 2, 96)
    for message, options in {
        "no activation": {"activation": None},
        "activation is 'swish'.*'silu'": {"activation": "swish"},
        "limit is 0": {"limit": 0},
        "limit is '7'": {"limit": "7"},
        "alpha is 2, but only swiglu_oai": {"alpha": 2},
        "no norm_gain": {"norm_eps": 1e-5},
        "norm_eps is 0": {"norm_gain": x[0], "norm_eps": 0},
        r"norm_gain has shape \(2, 96\)": {"norm_gain": x},
        r"out has shape \(2, 40\)": {"out": normal(rng, 2, 40)},
    }.items():
        with refused(message):
            gated.matmul(x, **{"activation": "silu"} | options)
    with refused("gated.*transposed", qkernels.Status.UNSUPPORTED):
        gated.matmul(normal(rng, 2, 40), transpose=True)
    with refused("cublas_min_m is 64.*invariant"):
        qkernels.Context("cpu", batch_invariant=True, cublas_min_m=64)


def test_a_batch_invariant_context(ctx, rng):
    device = "cpu" if ctx.device_name == qkernels.Context("cpu").device_name else ctx.device
    weights, _ = random_weights(qkernels.Context(device, batch_invariant=True), rng, 40, 1024)
    x = normal(rng, 300, 1024)
    whole = weights.matmul(x, out_dtype="float32")
    for rows in (slice(7, 8), slice(3, 11), slice(100, 165)):
        np.testing.assert_array_equal(weights.matmul(x[rows], out_dtype="float32"), whole[rows])
