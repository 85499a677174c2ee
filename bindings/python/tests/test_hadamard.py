import numpy as np
import pytest

from quip_reference import ORDERS, hadamard_matrix, relative_error, transform
from support import ARRANGEMENTS, BFLOAT16, normal, refused

# One rounding to the type, as a root mean square.
ERRORS = {"float16": 3e-4, "bfloat16": 2.4e-3, "float32": 2e-6}


@pytest.mark.parametrize("order", ORDERS)
def test_the_reference_matrices_are_hadamards(order):
    matrix = hadamard_matrix(order)
    np.testing.assert_array_equal(matrix @ matrix.T, order * np.eye(order))


@pytest.mark.parametrize("transpose", [False, True])
@pytest.mark.parametrize("order", ORDERS)
def test_every_length(ctx, rng, order, transpose):
    length = order
    while length <= 2**17:
        x = normal(rng, 2, length, dtype="float32")
        assert relative_error(ctx.hadamard(x, transpose), transform(x, transpose)) < 2e-6, length
        length *= 2


@pytest.mark.parametrize("y_type", ["float16", BFLOAT16, "float32"], ids=str)
@pytest.mark.parametrize("x_type", ["float16", BFLOAT16, "float32"], ids=str)
def test_the_result_is_rounded_once(ctx, rng, x_type, y_type):
    x = normal(rng, 3, 50, 1280, dtype=x_type)
    y = ctx.hadamard(x, out=np.full(x.shape, np.nan, y_type))
    assert relative_error(y, transform(x)) < ERRORS[y.dtype.name]
    assert ctx.hadamard(x).dtype == x.dtype


@pytest.mark.parametrize("arrange", ARRANGEMENTS.values(), ids=ARRANGEMENTS)
def test_arrays_may_lie_anyhow(ctx, rng, arrange):
    x = normal(rng, 5, 768, dtype="float32")
    out = arrange(np.zeros_like(x))
    assert ctx.hadamard(arrange(x), out=out) is out
    assert relative_error(out, transform(x)) < 2e-6


def test_the_transpose_undoes_it_in_place(ctx, rng):
    x = normal(rng, 11008, dtype="float32")
    y = ctx.hadamard(x)
    assert relative_error(ctx.hadamard(y, transpose=True, out=y), x) < 2e-6


def test_no_rows(ctx):
    assert ctx.hadamard(np.zeros((0, 24), np.float16)).shape == (0, 24)


@pytest.mark.parametrize("length", [0, 3, 6, 14, 44, 88, 86, 2**23])
def test_other_lengths_are_refused_with_those_that_work(ctx, length):
    with refused(f"length is {length}, but .* times 1, 12, 20, 28, .* 156 or 172, up to 4194304"):
        ctx.hadamard(np.zeros((0, length), np.float16))


def test_bad_arrays_are_refused(ctx):
    with refused("x.*int32"):
        ctx.hadamard(np.zeros(8, np.int32))
    with refused("x is a scalar"):
        ctx.hadamard(np.zeros((), np.float32))
    with refused(r"out has shape \(4,\)"):
        ctx.hadamard(np.zeros(8, np.float32), out=np.zeros(4, np.float32))
