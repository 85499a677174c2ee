"""Rows of weights by index, and who is told of a bad one."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import qkernels
from support import (
    ARRANGEMENTS,
    assert_product,
    load_torch,
    normal,
    open_context,
    random_weights,
    refused,
)

BAD_INDEX = qkernels.Status.BAD_INDEX


@pytest.mark.parametrize("shape", [(), (0,), (7,), (2, 3)])
def test_rows_are_those_of_dequantize(ctx, rng, shape):
    weights, matrix = random_weights(ctx, rng)
    ids = rng.integers(0, 24, shape)
    rows = weights.gather_rows(ids)
    assert (rows.dtype, rows.shape) == (np.float32, (*shape, 96))
    assert_array_equal(rows, matrix[ids])
    rows = weights.gather_rows(ids.astype(np.int32), out_dtype="bfloat16")
    assert_array_equal(rows, weights.dequantize("bfloat16")[ids])


@pytest.mark.parametrize("arrange", ARRANGEMENTS.values(), ids=ARRANGEMENTS)
def test_arrays_may_lie_in_any_way(ctx, rng, arrange):
    weights, matrix = random_weights(ctx, rng)
    ids, out = rng.integers(0, 24, (2, 3)), arrange(np.zeros((2, 3, 96), np.float32))
    assert weights.gather_rows(arrange(ids), out) is out
    assert_array_equal(out, matrix[ids])


def test_refusals(ctx, rng):
    weights, _ = random_weights(ctx, rng)
    for bad in (-1, 24):
        with refused(rf"indices\[1\] is {bad}", BAD_INDEX):
            weights.gather_rows(np.array([0, bad]))
    ctx.synchronize()
    with refused("ids has type float32"):
        weights.gather_rows(np.zeros(2, np.float32))
    with refused("out has shape"):
        weights.gather_rows(np.array([0]), np.zeros((1, 24), np.float32))


def test_a_bad_index_reaches_only_the_caller_who_gave_it(rng):
    ctx = open_context("cuda:0")
    torch = load_torch(ctx.device)
    weights, matrix = random_weights(ctx, rng)
    table, x = ctx.quantize_embedding(normal(rng, 4, 24), 4), normal(rng, 3, 96)

    def innocent():
        assert_product(weights.matmul(x), x, matrix)
        assert_array_equal(weights.gather_rows(np.array([1])), matrix[[1]])
        assert_array_equal(table.lookup(np.array([1])), table.dequantize()[[1]])
        ctx.attach(weights.copy_block())

    for call in (table.lookup, weights.gather_rows):
        call(torch.tensor([0, 99], device="cuda"))
        with ThreadPoolExecutor(1) as other:
            other.submit(innocent).result()
        innocent()
        with refused(r"indices\[1\] is 99", BAD_INDEX):
            ctx.report_faults()
        ctx.synchronize()
