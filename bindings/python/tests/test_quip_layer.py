"""Whole QuIP# layers."""

import numpy as np
import pytest

from qkernels import Part
from quip_reference import (
    CODEBOOK_BITS,
    codewords,
    decode_codes,
    layer_matrix,
    random_codes,
    relative_error,
    transform,
)
from support import BFLOAT16, normal, refused

ERRORS = {"float16": 1e-3, "bfloat16": 5e-3, "float32": 1e-5}


class Layer:
    """A fused layer with every tensor, and the matrix that it stands for."""

    def __init__(self, rng, n, k, codebook="E8P12"):
        self.tensors = {
            "codes": random_codes(rng, n, k, codebook),
            "SU": normal(rng, k),
            "SV": normal(rng, n),
            "Wscale": np.array(0.03, np.float32),
            "scaleWH": rng.uniform(0.5, 2, k).astype(np.float32),
            "fuse_scales": np.array([0.5, 1.7], np.float32),
        }
        self.params = {"codebook": codebook, "fuse_sizes": [n // 3, n - n // 3]}
        exact = {name: tensor.astype(np.float64) for name, tensor in self.tensors.items()}
        self.bias_factors = exact["fuse_scales"].repeat(self.params["fuse_sizes"])
        self.matrix = layer_matrix(
            decode_codes(self.tensors["codes"], codebook),
            exact["SU"] / exact["scaleWH"],
            self.bias_factors * exact["Wscale"] * exact["SV"],
        )

    def pack(self, ctx, **changes):
        return ctx.pack_weights("quip", self.tensors | changes, **self.params)


@pytest.mark.parametrize("dtype", ["float16", BFLOAT16, "float32"], ids=str)
@pytest.mark.parametrize("codebook", CODEBOOK_BITS)
@pytest.mark.parametrize(("n", "k"), [(12, 8), (344, 160), (896, 1024), (64, 11008)])
def test_products_in_both_directions(ctx, rng, n, k, codebook, dtype):
    layer = Layer(rng, n, k, codebook)
    weights = layer.pack(ctx)
    for m in (1, 37):
        x, bias, addend = normal(rng, m, k, dtype=dtype), normal(rng, n), normal(rng, m, n)
        addend = addend.astype(dtype)
        terms = layer.bias_factors * bias + addend.astype(np.float64)
        y = weights.matmul(x, bias, out=addend, addend=addend)
        assert (
            relative_error(y, x.astype(np.float64) @ layer.matrix.T + terms) < ERRORS[y.dtype.name]
        )

        x, bias = normal(rng, m, n, dtype=dtype), normal(rng, k, dtype="float32")
        y = weights.matmul(x, bias, transpose=True)
        assert relative_error(y, x.astype(np.float64) @ layer.matrix + bias) < ERRORS[y.dtype.name]


@pytest.mark.parametrize("order", ["C", "F"])
def test_dequantize_gives_the_matrix_of_the_products(ctx, rng, order):
    layer = Layer(rng, 160, 384, "E8P12RVQ3B")
    out = np.full((160, 384), np.nan, np.float32, order=order)
    assert relative_error(layer.pack(ctx).dequantize(out=out), layer.matrix) < 2e-6


def test_each_row_keeps_its_own_range(ctx, rng):
    layer = Layer(rng, 256, 512)
    x = (normal(rng, 5, 512, dtype="float64") * [[1e-25], [1e-6], [1e6], [1e30], [0]]).astype(
        BFLOAT16
    )
    y = layer.pack(ctx).matmul(x, out_dtype="float32")
    for row, expected in zip(y[:4], x[:4].astype(np.float64) @ layer.matrix.T, strict=True):
        assert relative_error(row, expected) < 1e-3
    assert not y[4].any()


def test_the_largest_sums_do_not_overflow_between_the_steps(ctx):
    """x is as large as float16 allows, and lines up with the first row of the inner matrix."""
    n, k = 16, 4096
    codes = np.full((n, k // 8), np.argmax((codewords() ** 2).sum(1)), np.int32)
    inputs, outputs = np.full(k, 3e3), np.full(n, 1e-9)
    tensors = {"codes": codes, "SU": inputs.astype(np.float32), "SV": outputs.astype(np.float32)}
    bare = decode_codes(codes)
    x = (65504 * np.sign(transform(bare[:1]))).astype(np.float16)
    y = ctx.pack_weights("quip", tensors, codebook="E8P12").matmul(x)
    assert relative_error(y, x.astype(np.float64) @ layer_matrix(bare, inputs, outputs).T) < 1e-3


def test_a_row_that_is_not_finite_spoils_no_other(ctx, rng):
    weights = Layer(rng, 64, 96).pack(ctx)
    x = normal(rng, 3, 96)
    clean = weights.matmul(x)
    x[0, 5], x[2, 7] = np.inf, np.nan
    y = weights.matmul(x)
    np.testing.assert_array_equal(y[1], clean[1])
    assert not np.isfinite(y[::2]).any()


def test_unpacked_tensors_and_copied_blocks_give_the_same_bits(ctx, rng):
    weights = Layer(rng, 48, 64, "E8P12RVQ4B").pack(ctx)
    layout, tensors, params = weights.unpack()
    assert list(tensors) == ["codes", "SU", "SV", "fuse_scales"]
    x, bias = normal(rng, 2, 64), normal(rng, 48)
    for again in ctx.pack_weights(layout, tensors, **params), ctx.attach(weights.copy_block()):
        np.testing.assert_array_equal(again.matmul(x, bias), weights.matmul(x, bias))


def test_sizes_are_bounds(ctx, rng):
    weights = Layer(rng, 640, 256).pack(ctx)
    for m in (1, 9, 300, 40_000, 10**7):
        sizes = ctx.query_sizes(weights.shape, codebook="E8P12", max_m=m)
        assert weights.nbytes <= sizes.block_size
        for dtype in ("float16", "float32"):
            for transpose in (False, True):
                needed = weights.plan(m, dtype, transpose=transpose).workspace_size
                assert 0 < needed <= sizes.workspace_size <= 322 * 2**20


BAD_TENSORS = {
    "'SV' is missing, but 'SU' makes this a whole layer": {"SV": None},
    "'SU' is missing, but 'Wscale'": {"SU": None, "SV": None},
    r"'SU' has the shape \[8\], but must be \[k\] = \[16\]": {"SU": np.ones(8, np.float16)},
    "'SV' is int32": {"SV": np.ones(12, np.int32)},
    r"SV\[0\] is inf": {"SV": np.full(12, np.inf, np.float16)},
    r"scaleWH\[0\] is 0": {"scaleWH": np.zeros(16, np.float32)},
    "too large for float32": {"Wscale": np.array(3e38, np.float32), "SV": np.full(12, 9, "f2")},
    r"'Wscale' has the shape \[2\]": {"Wscale": np.ones(2, np.float32)},
    "'fuse_scales' is missing": {"fuse_scales": None},
    r"'fuse_scales' has the shape \[3\]": {"fuse_scales": np.ones(3, np.float32)},
    "n is 11, but a Hadamard transform needs": {"codes": np.zeros((11, 2), np.int32)},
    "k is 88, but a Hadamard transform needs": {"codes": np.zeros((12, 11), np.int32)},
}


@pytest.mark.parametrize("message", BAD_TENSORS)
def test_bad_tensors_are_refused(ctx, rng, message):
    with refused(message):
        Layer(rng, 12, 16).pack(ctx, **BAD_TENSORS[message])


@pytest.mark.parametrize(
    ("sizes", "message"),
    [
        ([4, 7], "add up to 11, but n is 12"),
        ([4, 9], r"fuse_sizes\[1\] is 9"),
        ([-1, 13], r"fuse_sizes\[0\] is -1"),
        (None, "given with fuse_sizes"),
    ],
)
def test_bad_fuse_sizes_are_refused(ctx, rng, sizes, message):
    with refused(message):
        ctx.pack_weights("quip", Layer(rng, 12, 16).tensors, codebook="E8P12", fuse_sizes=sizes)


def test_a_layer_is_neither_sharded_nor_stacked(ctx, rng):
    layer = Layer(rng, 12, 16)
    whole = layer.tensors
    for parts in Part(whole, rows=range(4)), Part(whole, columns=range(8, 16)), [whole, whole]:
        with refused("neither sharded nor stacked"):
            ctx.pack_weights("quip", parts, **layer.params)
