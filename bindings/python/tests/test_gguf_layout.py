"""GGUF's blocks as a layout."""

import numpy as np
import pytest

from ggml_blocks import TYPES, matrix_of, pack, random_blocks
from qkernels import Part
from support import ARRANGEMENTS, aligned_bytes, assert_product, normal, open_context, refused
from vectors import assert_expected, each_vector, load

RELATIVE_ERRORS = {"float16": 1e-3, "bfloat16": 5e-3, "float32": 1e-5}

each_type = pytest.mark.parametrize("name", TYPES)


def check_products(weights, matrix, rng, sizes):
    for transpose in (False, True):
        right = matrix.astype(np.float64).T if transpose else matrix.astype(np.float64)
        for dtype, relative_error in RELATIVE_ERRORS.items():
            for m in sizes:
                x = normal(rng, m, right.shape[1], dtype=dtype)
                y = weights.matmul(x, transpose=transpose)
                assert_product(y, x, right)
                exact = x.astype(np.float64) @ right.T
                error = np.linalg.norm(y.astype(np.float64) - exact)
                assert y.size < 256 or error <= relative_error * np.linalg.norm(exact)


@each_vector("gguf")
def test_vectors_decode_and_multiply(ctx, rng, path):
    tensors, metadata = load(path)
    weights = pack(ctx, tensors["weight"], metadata["ggml_type"])
    assert_expected(weights.dequantize(), tensors, metadata)
    check_products(weights, tensors["expected"], rng, [1, 40])


@each_type
@pytest.mark.parametrize("largest", [100, 1e-4], ids=["normal", "subnormal"])
def test_blocks_decode_as_in_the_gguf_package(rng, name, largest):
    gguf = pytest.importorskip("gguf", reason="NOT TESTED AGAINST gguf: it is not installed")
    blocks = random_blocks(rng, name, 19, 768, largest)
    expected = gguf.dequantize(blocks, gguf.GGMLQuantizationType[name])
    np.testing.assert_array_equal(matrix_of(blocks, name), expected)


@each_type
def test_subnormal_and_negative_scales_multiply(ctx, rng, name):
    blocks = random_blocks(rng, name, 83, 768, largest=1e-3)
    weights, matrix = pack(ctx, blocks, name), matrix_of(blocks, name)
    np.testing.assert_array_equal(weights.dequantize(), matrix)
    np.testing.assert_array_equal(weights.gather_rows(np.array([82, 0, 17])), matrix[[82, 0, 17]])
    on_gpu = ctx.device.startswith("cuda")
    check_products(weights, matrix, rng, [1, 5, 16, 33, 100, 300] if on_gpu else [1, 17])


@each_type
@pytest.mark.parametrize("blocks_a_row", [1, 3])
def test_whole_blocks_unpack_to_the_same_bytes(ctx, rng, name, blocks_a_row):
    blocks = random_blocks(rng, name, 21, blocks_a_row * TYPES[name].columns)
    weights = pack(ctx, blocks, name)
    layout, tensors, params = weights.unpack()
    assert (layout, params) == ("gguf", {"ggml_type": name})
    np.testing.assert_array_equal(tensors["weight"], blocks)
    assert name in repr(weights)

    assert pack(ctx, blocks, name, format=weights.format).format == weights.format
    assert ctx.query_sizes(weights.shape, ggml_type=name).block_size == weights.nbytes
    block = weights.copy_block(aligned_bytes(weights.nbytes))
    attached = ctx.attach(block, format=weights.format)
    np.testing.assert_array_equal(attached.dequantize(), matrix_of(blocks, name))


@each_type
def test_packed_weights_keep_the_size_that_they_have_in_the_file(ctx, name):
    packed = ctx.query_sizes((4096, 4096), ggml_type=name).block_size
    in_file = 4096 * 4096 // TYPES[name].columns * TYPES[name].size
    assert packed <= 1.04 * in_file


@each_type
@pytest.mark.parametrize("columns", [range(256, 768), range(96, 512), range(5, 301), range(33, 34)])
def test_shards_of_any_rows_and_columns_stack(ctx, rng, name, columns):
    first, second = (random_blocks(rng, name, n, 768) for n in (40, 7))
    parts = [
        Part({"weight": first}, range(3, 38), columns),
        Part({"weight": second}, None, columns),
    ]
    weights = ctx.pack_weights("gguf", parts, ggml_type=name)
    matrix = np.vstack([matrix_of(first, name)[3:38], matrix_of(second, name)])[:, columns]
    np.testing.assert_array_equal(weights.dequantize(), matrix)
    x = normal(rng, 3, len(columns), dtype="float32")
    if len(columns) > 1:  # a lone weight may be what is left of an offset
        assert_product(weights.matmul(x), x, matrix)

    layout, tensors, params = weights.unpack()
    assert layout == ("plain" if columns.start % TYPES[name].columns else "gguf")
    np.testing.assert_array_equal(ctx.pack_weights(layout, tensors, **params).dequantize(), matrix)


@each_type
def test_gated_weights_keep_their_blocks(ctx, rng, name):
    gate, up = (random_blocks(rng, name, 37, 768) for _ in range(2))
    mlp = ctx.pack_weights("gguf", [{"weight": gate}, {"weight": up}], gated=True, ggml_type=name)
    np.testing.assert_array_equal(mlp.unpack()[1]["weight"], np.vstack([gate, up]))
    np.testing.assert_array_equal(mlp.dequantize(), matrix_of(np.vstack([gate, up]), name))


@pytest.mark.parametrize("name", ["Q8_0", "Q5_K"])
@pytest.mark.parametrize("arrangement", ["padded rows", "every other column", "column-major"])
def test_blocks_may_lie_in_any_way(ctx, rng, name, arrangement):
    blocks = random_blocks(rng, name, 35, 512)
    weights = pack(ctx, ARRANGEMENTS[arrangement](blocks), name)
    np.testing.assert_array_equal(weights.dequantize(), matrix_of(blocks, name))


@pytest.mark.parametrize("name", [name for name in TYPES if name.startswith("Q")])
def test_x_may_be_rounded_to_int8(rng, name):
    blocks, x = random_blocks(rng, name, 83, 768), normal(rng, 16, 768, dtype="float32")
    exact = x.astype(np.float64) @ matrix_of(blocks, name).T
    weights = pack(open_context("cpu"), blocks, name)
    error = np.linalg.norm(weights.matmul(x, x_precision="int8") - exact) / np.linalg.norm(exact)
    is_rounded = "portable" not in weights.plan(16, "float32", x_precision="int8").kernel
    assert (1e-4 if is_rounded else 0) < error < 1e-2


def test_bad_blocks_are_refused(rng):
    ctx = open_context("cpu")
    blocks = random_blocks(rng, "Q4_K", 4, 512)
    with refused("rows of 288 bytes, but a block of Q6_K has 210"):
        pack(ctx, blocks, "Q6_K")
    with refused("ggml_type is 'IQ2_XS', but must be one of 'Q4_0'"):
        pack(ctx, blocks, "IQ2_XS")
    with refused("bits is 8, but Q4_K has 4"):
        pack(ctx, blocks, "Q4_K", bits=8)
    with refused("format->ggml_type is 2"):
        pack(
            ctx, blocks, "Q4_K", format=pack(ctx, random_blocks(rng, "Q4_0", 4, 512), "Q4_0").format
        )
    with refused("k is 576, but a block of Q4_K has 256"):
        ctx.query_sizes((4, 576), ggml_type="Q4_K")
    blocks[2, 146:148] = np.array([np.inf], np.float16).view(np.uint8)
    with refused(r"float16 at weight\[2, 146\] is inf"):
        pack(ctx, blocks, "Q4_K")
