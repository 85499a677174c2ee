"""Bare matrices of the E8P codebooks."""

import numpy as np
import pytest

from qkernels import Part
from quip_reference import CODEBOOK_BITS, decode_codes, qidxs_of, random_codes
from support import ARRANGEMENTS, assert_product, normal, refused

each_codebook = pytest.mark.parametrize("codebook", CODEBOOK_BITS)


@each_codebook
def test_all_codes_decode_exactly(ctx, rng, codebook):
    residuals = rng.permutation(65536) % 256 ** (CODEBOOK_BITS[codebook] - 2)
    codes = (np.arange(65536) | residuals << 16).astype(np.uint32).view(np.int32).reshape(512, 128)
    weights = ctx.pack_weights("quip", {"codes": codes}, codebook=codebook)
    expected = decode_codes(codes, codebook, dtype=np.float32)
    np.testing.assert_array_equal(weights.dequantize(), expected)


@pytest.mark.parametrize("m", [1, 16, 1024])
def test_products_decode_all_codes_exactly(ctx, m):
    codes = np.arange(65536, dtype=np.int32).reshape(-1, max(m // 8, 1))
    weights = ctx.pack_weights("quip", {"codes": codes}, codebook="E8P12")
    identity = np.eye(weights.shape[1], dtype=np.float16)
    y = [weights.matmul(identity[first : first + m]) for first in range(0, len(identity), m)]
    np.testing.assert_array_equal(np.concatenate(y).T, decode_codes(codes))


@each_codebook
@pytest.mark.parametrize("arrange", ARRANGEMENTS.values(), ids=ARRANGEMENTS)
def test_both_forms_give_the_same_codes(ctx, rng, codebook, arrange):
    codes = random_codes(rng, 48, 192, codebook)
    for tensors in ({"Qidxs": arrange(qidxs_of(codes, codebook))}, {"codes": arrange(codes)}):
        weights = ctx.pack_weights("quip", tensors, codebook=codebook)
        np.testing.assert_array_equal(weights.unpack()[1]["codes"], codes)


@each_codebook
def test_shards_and_parts(ctx, rng, codebook):
    first, second = random_codes(rng, 32, 128, codebook), random_codes(rng, 5, 40, codebook)
    parts = [
        Part({"Qidxs": qidxs_of(first, codebook)}, range(3, 22), range(56, 96)),
        {"codes": second},
    ]
    weights = ctx.pack_weights("quip", parts, codebook=codebook)
    matrix = decode_codes(np.concatenate([first[3:22, 7:12], second]), codebook)
    x = normal(rng, 3, 40)
    assert_product(weights.matmul(x), x, matrix)


@pytest.mark.parametrize("codebook", ["E8P12RVQ3B", "E8P12RVQ4B"])
def test_unpacking_keeps_the_residual_scale(ctx, rng, codebook):
    codes = random_codes(rng, 7, 24, codebook)
    given = ctx.pack_weights("quip", {"codes": codes}, codebook=codebook, resid_scale_override=2.7)
    layout, tensors, params = given.unpack()
    assert (layout, list(tensors), params["codebook"]) == ("quip", ["codes"], codebook)
    expected = decode_codes(codes, codebook, 2.7, np.float32)
    np.testing.assert_array_equal(
        ctx.pack_weights(layout, tensors, **params).dequantize(), expected
    )


@each_codebook
def test_sizes_are_bounds(ctx, rng, codebook):
    codes = random_codes(rng, 256, 1024, codebook)
    weights = ctx.pack_weights("quip", {"codes": codes}, codebook=codebook)
    sizes = ctx.query_sizes(weights.shape, codebook=codebook, has_transforms=False)
    bare_bytes = 256 * 1024 * CODEBOOK_BITS[codebook] // 8
    assert bare_bytes < weights.nbytes <= sizes.block_size < 1.1 * bare_bytes


QIDXS = np.zeros((16, 2), np.int64)
CODES = np.zeros((3, 2), np.int32)
BAD_MATRICES = {
    "'Qidxs' is missing": ({"codebook_id": np.array(7)}, {}),
    "both given": ({"Qidxs": QIDXS, "codes": CODES}, {}),
    "'Qidxs' is int32": ({"Qidxs": QIDXS.view(np.int32)}, {}),
    r"\[8, 2\], but E8P12 needs a multiple of 16 rows": ({"Qidxs": QIDXS[:8]}, {}),
    "and of 3 columns": ({"Qidxs": QIDXS}, {"codebook": "E8P12RVQ3B"}),
    "'codebook_id' is 17, but .* is 7": ({"Qidxs": QIDXS, "codebook_id": np.array(17)}, {}),
    r"codes\[0, 0\] is 65536, but E8P12 codes are from 0 to 65535": ({"codes": CODES + 65536}, {}),
    r"codes\[0, 0\] is -1": ({"codes": CODES - 1}, {"codebook": "E8P12RVQ3B"}),
    "first_column is 4 and column_count is 8": (Part({"codes": CODES}, columns=range(4, 12)), {}),
    "column_count is 12": (Part({"codes": CODES}, columns=range(12)), {}),
    "residual_scale is nan": (
        {"codes": CODES},
        {"codebook": "E8P12RVQ4B", "resid_scale_override": np.nan},
    ),
}


@pytest.mark.parametrize("message", BAD_MATRICES)
def test_bad_matrices_are_refused(ctx, message):
    tensors, params = BAD_MATRICES[message]
    with refused(message):
        ctx.pack_weights("quip", tensors, **{"codebook": "E8P12"} | params)
