"""Quantizing floats to whole QuIP# layers."""

import numpy as np
import pytest

from quip_reference import (
    CODEBOOK_BITS,
    RESIDUAL_SCALES,
    codewords,
    relative_error,
    residual_table,
    transform,
)
from support import ARRANGEMENTS, BFLOAT16, normal, open_context, refused

# The best scalar codes of these widths give 0.1175, 0.0345 and 0.0095.
GAUSSIAN_ERRORS = {"E8P12": 0.095, "E8P12RVQ3B": 0.031, "E8P12RVQ4B": 0.009}


def squared_error(weights, matrix):
    return relative_error(weights.dequantize(), matrix.astype(np.float64)) ** 2


@pytest.mark.parametrize("codebook", CODEBOOK_BITS)
def test_gaussian_weights(ctx, rng, codebook):
    matrix = 0.02 * normal(rng, 320, 512)
    assert (
        squared_error(ctx.quantize(matrix, codebook=codebook), matrix) < GAUSSIAN_ERRORS[codebook]
    )


def test_outliers_cost_nothing(ctx, rng):
    matrix = rng.standard_t(3, (256, 384)).astype(np.float32)
    assert squared_error(ctx.quantize(matrix, codebook="E8P12"), matrix) < 0.095


@pytest.mark.parametrize("factor", [1e-25, 1e36])
def test_any_magnitude(ctx, rng, factor):
    matrix = (factor * normal(rng, 64, 128, dtype="float64")).astype(BFLOAT16)
    _, tensors, params = ctx.quantize(matrix, codebook="E8P12").unpack()
    tensors["SV"] /= np.float32(factor)
    weights = ctx.pack_weights("quip", tensors, **params)
    assert squared_error(weights, matrix.astype(np.float64) / factor) < 0.1


def test_zeros_stay_zeros(ctx):
    assert not ctx.quantize(np.zeros((4, 8), np.float16), codebook="E8P12").dequantize().any()


def assert_nearest(targets, chosen, table):
    least = ((table**2).sum(1) - 2 * targets @ table.T).min(1) + (targets**2).sum(1)
    assert np.all(((targets - chosen) ** 2).sum(1) <= least + 1e-4)


@pytest.mark.parametrize("codebook", CODEBOOK_BITS)
@pytest.mark.parametrize("rank", [1, 48])
def test_no_codeword_is_nearer(ctx, rng, codebook, rank):
    """At rank 1 the rotated values are far from Gaussian, and many lie outside the codebook."""
    matrix = normal(rng, 48, rank, dtype="float32") @ normal(rng, rank, 64, dtype="float32")
    _, tensors, _ = ctx.quantize(matrix, codebook=codebook).unpack()
    signed = matrix * tensors["SU"] / tensors["SV"][:, None]
    targets = transform(transform(signed, transpose=True).T, transpose=True).T.reshape(-1, 8)
    codes = tensors["codes"].view(np.uint32).ravel()
    chosen = codewords()[codes & 0xFFFF]
    assert_nearest(targets, chosen, codewords())
    if codebook in RESIDUAL_SCALES:
        table = residual_table(codebook)
        assert_nearest((targets - chosen) * RESIDUAL_SCALES[codebook], table[codes >> 16], table)


def test_the_seed_alone_chooses_the_signs(ctx, rng):
    matrix = normal(rng, 32, 64)

    def tensors(context, seed):
        return context.quantize(matrix, codebook="E8P12", seed=seed).unpack()[1]

    first = tensors(ctx, 7)
    np.testing.assert_equal(tensors(ctx, 7), first)
    np.testing.assert_array_equal(tensors(open_context("cpu"), 7)["SU"], first["SU"])
    assert set(first["SU"]) == {-1, 1}
    assert np.any(tensors(ctx, 2**32 - 1)["SU"] != first["SU"])


@pytest.mark.parametrize("arrange", ARRANGEMENTS.values(), ids=ARRANGEMENTS)
def test_the_weight_may_lie_anyhow(ctx, rng, arrange):
    matrix = normal(rng, 24, 40)
    expected = ctx.quantize(matrix, codebook="E8P12").unpack()
    np.testing.assert_equal(ctx.quantize(arrange(matrix), codebook="E8P12").unpack(), expected)


@pytest.mark.parametrize("value", [np.nan, -np.inf])
def test_a_value_that_is_not_finite_is_named(ctx, rng, value):
    matrix = normal(rng, 512, 256)
    matrix[301, 77] = value
    with refused(rf"weight\[301, 77\] is {value}, but must be finite"):
        ctx.quantize(matrix, codebook="E8P12")


BAD_REQUESTS = {
    "n is 11, but a Hadamard transform": ((11, 8), {}),
    "k is 88, but a Hadamard transform": ((8, 88), {}),
    "k is 12, but a codebook needs a multiple of 8": ((8, 12), {}),
    "bits is 4, but the codebook E8P12 has 2": ((8, 8), {"bits": 4}),
    "group_size is 128": ((8, 8), {"group_size": 128}),
    "no zero points": ((8, 8), {"symmetric": False}),
    "scale_type is float16": ((8, 8), {"scale_dtype": "float16"}),
    "codebook is 'E8'": ((8, 8), {"codebook": "E8"}),
    "seed is -1": ((8, 8), {"seed": -1}),
    "seed is 3, but only a codebook": ((8, 8), {"seed": 3, "codebook": None}),
}


@pytest.mark.parametrize("message", BAD_REQUESTS)
def test_bad_requests_are_refused(ctx, message):
    shape, options = BAD_REQUESTS[message]
    with refused(message):
        ctx.quantize(np.ones(shape, np.float16), **{"codebook": "E8P12"} | options)
