"""FP8, MXFP4, NVFP4 and NF4: their layouts, and quantizing to them."""

import numpy as np
import pytest
from ml_dtypes import float8_e4m3fn
from numpy.testing import assert_allclose, assert_array_equal

import float_layouts as make
from float_layouts import E2M1, LAYOUTS, NF4, NF4_STATE
from qkernels import Part, Status
from support import ARRANGEMENTS, NORM_TOLERANCES, assert_products, normal, open_context, refused

each_layout = pytest.mark.parametrize("layout", LAYOUTS)
each_format = pytest.mark.parametrize("format", ["fp8", "mxfp4", "nvfp4", "nf4"])


@each_layout
def test_parts_and_shards_are_exact(ctx, rng, layout):
    maker, params = LAYOUTS[layout]
    (first, upper), (second, lower) = maker(rng, 200, 320), maker(rng, 37, 320)
    for columns in (range(320), range(64, 320), range(101, 290)):
        parts = [Part(first, range(99, 170), columns), Part(second, None, columns)]
        weights = ctx.pack_weights(layout, parts, **params)
        matrix = np.vstack([upper[99:170], lower])[:, columns]
        assert_array_equal(weights.dequantize(), matrix)
        assert_products(weights, matrix, rng)

        plain, tensors, plain_params = weights.unpack()
        again = ctx.pack_weights(plain, tensors, format=weights.format, **plain_params)
        assert_array_equal(again.dequantize(), matrix)
        assert_array_equal(ctx.attach(again.copy_block(), format=again.format).dequantize(), matrix)


@each_layout
def test_gated_parts_keep_their_own_scales(ctx, rng, layout):
    maker, params = LAYOUTS[layout]
    (gate, upper), (up, lower) = maker(rng, 40, 128), maker(rng, 40, 128)
    weights = ctx.pack_weights(layout, [gate, up], gated=True, **params)
    assert_array_equal(weights.dequantize(), np.vstack([upper, lower]))


@pytest.mark.parametrize("layout", ["fp8", "int8", "mxfp4", "nvfp4"])
@pytest.mark.parametrize("arrangement", ["padded everywhere", "column-major"])
def test_tensors_may_have_strides(ctx, rng, layout, arrangement):
    maker, params = LAYOUTS[layout]
    tensors, matrix = maker(rng, 150, 160)
    moved = {name: ARRANGEMENTS[arrangement](t) if t.ndim else t for name, t in tensors.items()}
    assert_array_equal(ctx.pack_weights(layout, moved, **params).dequantize(), matrix)


def test_a_block_size_is_never_guessed(ctx):
    tensors = {"weight": np.ones((192, 16), float8_e4m3fn), "weight_scale": np.float32([[1], [2]])}
    column = ctx.pack_weights("fp8", tensors, group_rows=128, group_size=128).dequantize()[:, 0]
    assert_array_equal(column, [1] * 128 + [2] * 64)
    with refused("'weight_scale' has 2 by 1 values, but n = 192 with a group_rows of 0"):
        ctx.pack_weights("fp8", tensors)


def test_scales_of_the_wrong_shape_are_not_read(ctx):
    tensors = {"weight": np.ones((8, 16), float8_e4m3fn), "weight_scale": np.float32([np.nan] * 9)}
    with refused("'weight_scale' has 9 by 1 values"):
        ctx.pack_weights("fp8", tensors)


@pytest.mark.parametrize("byte", [0x7F, 0xFF])
def test_a_nan_code_is_refused_with_its_place(ctx, rng, byte):
    tensors, matrix = make.fp8(rng, 40, 200)
    tensors["weight"].view(np.uint8)[33, 170] = byte
    params = LAYOUTS["fp8"][1]
    with refused(rf"weight\[33, 170\] is {byte}, which is a NaN"):
        ctx.pack_weights("fp8", Part(tensors, range(9, 40), range(100, 200)), **params)
    beside = ctx.pack_weights("fp8", Part(tensors, columns=range(170)), **params)
    assert_array_equal(beside.dequantize(), matrix[:, :170])


def test_small_fp8_codes_survive_beside_large_scales(ctx):
    weight = np.full((64, 256), 448, float8_e4m3fn)
    weight[:, 128:] = 3 * 2.0**-9
    tensors = {"weight": weight, "weight_scale": np.float32([[1, 1.3 * 2**-18]])}
    weights = ctx.pack_weights("fp8", tensors, group_rows=128, group_size=128)
    x = np.zeros((256, 256), np.float16)
    x[:, 128:] = 1e4
    assert_allclose(weights.matmul(x), 128e4 * 3 * 1.3 * 2**-27, rtol=2e-3)


def test_extreme_mxfp4_scales(ctx):
    def pack(byte):
        tensors = {"weight_packed": np.full((1, 16), 0x22, np.uint8)}
        return ctx.pack_weights("mxfp4", tensors | {"weight_scale": np.uint8([[byte]])})

    assert_array_equal(pack(0).dequantize(), np.full((1, 32), 2.0**-127))
    for m in (1, 200):
        y = pack(110).matmul(np.eye(32, dtype=np.float16)[np.arange(m) % 32])
        assert_array_equal(y, np.full((m, 1), 2.0**-17))
    with refused(r"weight_scale\[0, 0\] is nan"):
        pack(255)


def test_fp4_subnormals(ctx):
    codes = make.nibbles(np.resize([0, 1, 8, 9], (1, 32)))
    weights = ctx.pack_weights("mxfp4", {"weight_packed": codes, "weight_scale": np.uint8([[127]])})
    assert_array_equal(weights.dequantize()[0, :4], [0, 0.5, 0, -0.5])
    for dtype in ("float16", "bfloat16", "float32"):
        assert_array_equal(weights.matmul(np.eye(4, 32).astype(dtype))[:, 0], [0, 0.5, 0, -0.5])


def test_a_global_scale_of_compressed_tensors_divides(ctx):
    def part(code, scale, divisor):
        return {
            "weight_packed": np.full((1, 8), 0x11 * code, np.uint8),
            "weight_scale": np.full((1, 1), scale, float8_e4m3fn),
            "weight_global_scale": np.float32([divisor]),
        }

    weights = ctx.pack_weights("nvfp4", [part(7, 448, 2688), part(2, 1, 1), part(2, 1, 2)])
    assert_array_equal(weights.dequantize()[:, 0], [1, 1, 0.5])
    with refused("weight_global_scale is 0"):
        ctx.pack_weights("nvfp4", part(2, 1, 0))
    with refused(r"weight_scale\[0, 0\] is nan"):
        ctx.pack_weights("nvfp4", part(2, np.nan, 1))
    with refused("just one of the tensors weight_global_scale and weight_scale_2"):
        ctx.pack_weights("nvfp4", part(2, 1, 1) | {"weight_scale_2": np.float32([1])})


@pytest.mark.parametrize("shape", [(3, 33), (7, 96), (9, 32), (5, 10)])
def test_nf4_blocks_may_straddle_rows(ctx, rng, shape):
    tensors, matrix = make.bnb(rng, *shape)
    weights = ctx.pack_weights("bnb", tensors)
    assert_array_equal(weights.dequantize(), matrix)
    assert_products(weights, matrix, rng)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({NF4_STATE: np.uint8([123, 34])}, "is not valid JSON"),
        ({NF4_STATE: np.zeros(5000, np.uint8)}, "more than 4096 bytes"),
        ({NF4_STATE: make.quant_state(4, 64, blocksize=0)}, "blocksize in .* must be an integer"),
        ({NF4_STATE: make.quant_state(4, 64, quant_type="fp4")}, "quant_type"),
        ({NF4_STATE: make.quant_state(2**27, 2**27)}, "one contiguous column of 9007199254740992"),
        (
            {NF4_STATE: make.quant_state(4, 64, blocksize=32)},
            r"'weight.absmax' has the shape \[4\]",
        ),
        ({"weight.absmax": np.float32([1, 1, np.inf, 1])}, r"weight.absmax\[2\] is inf"),
        ({"weight.nested_absmax": np.float32([1])}, "has no nested_blocksize"),
    ],
)
def test_damaged_bitsandbytes_tensors_are_refused(rng, changes, message):
    with refused(message):
        open_context("cpu").pack_weights("bnb", make.bnb(rng, 4, 64)[0] | changes)


def test_another_table_is_refused(rng):
    tensors = make.bnb(rng, 4, 64)[0] | {"weight.quant_map": NF4[::-1]}
    with refused(r"weight.quant_map\[0\] is 1, but nf4 has -1", Status.UNSUPPORTED):
        open_context("cpu").pack_weights("bnb", tensors)


@pytest.mark.parametrize(
    ("layout", "bits"), [("fp8", 8 * 1.04), ("mxfp4", 4.25 * 1.04), ("nvfp4", 4.68), ("bnb", 4.55)]
)
def test_weights_are_little_larger_than_their_checkpoint(ctx, rng, layout, bits):
    maker, params = LAYOUTS[layout]
    plan = ctx.plan_pack(layout, maker(rng, 256, 2048)[0], **params)
    assert 8 * plan.block_size <= bits * 256 * 2048


@each_format
@pytest.mark.parametrize("size", [1e-20, 0.02, 1e20])
def test_quantizing_rounds_to_the_nearest_value(ctx, rng, format, size):
    weight = size * normal(rng, 33, 200, dtype="float32")
    weight[5] = 0
    weights = ctx.quantize(weight, format=format)
    _, tensors, params = weights.unpack()
    finite = np.arange(127, dtype=np.uint8).view(float8_e4m3fn).astype(np.float32)
    values = {"fp8": np.append(finite, -finite), "nf4": NF4}.get(format, E2M1)
    scales = tensors["scales"].astype(np.float64) * tensors.get("row_factors", 1)
    scales = scales.repeat(200 if format == "fp8" else params["group_size"], axis=1)[:, :200]
    least = np.abs(scales[..., None] * values - weight[..., None]).min(axis=-1)
    error = np.abs(weights.dequantize().astype(np.float64) - weight)
    assert np.all(error <= least + 1e-6 * size)
    usual = {"fp8": 0.028, "mxfp4": 0.12, "nvfp4": 0.1, "nf4": 0.093}[format]
    assert np.sqrt(np.mean((error / size) ** 2)) < usual
    assert weights.nbytes <= ctx.query_sizes(weight.shape, format=format).block_size
    on_cpu = open_context("cpu").quantize(weight, format=format)
    assert_array_equal(weights.dequantize(), on_cpu.dequantize())


@each_format
def test_x_with_a_mean_keeps_the_bounds(ctx, rng, format):
    weights = ctx.quantize(0.02 * normal(rng, 64, 8192, dtype="float32"), format=format)
    assert_products(weights, weights.dequantize(), rng, mean=4)


@pytest.mark.parametrize("group_size", [64, 1024])
def test_nf4_keeps_the_norm_bound_with_many_rows(ctx, rng, group_size):
    weights = ctx.quantize(0.02 * normal(rng, 1024, 1024), format="nf4", group_size=group_size)
    x = (rng.standard_normal((96, 1024)) + 4).astype("bfloat16")
    exact = x.astype(np.float64) @ weights.dequantize().T
    error = np.linalg.norm(weights.matmul(x).astype(np.float64) - exact)
    assert error <= NORM_TOLERANCES["bfloat16"] * np.linalg.norm(exact)


def test_matrices_can_share_a_global_scale(ctx, rng):
    weight = normal(rng, 8, 64)
    factors = [
        ctx.quantize(size * weight, format="nvfp4", largest_weight=40).unpack()[1]["row_factors"]
        for size in (1, 8)
    ]
    assert_array_equal(factors, np.full((2, 8, 1), 2.0**-6))
    with refused("small enough for a float8_e4m3fn scale"):
        ctx.quantize(weight, format="nvfp4", largest_weight=0.1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"format": "fp4"}, "format is 'fp4', but must be one of 'fp8'"),
        ({"format": "fp8", "bits": 4}, "bits is 4, but e4m3 has 8"),
        ({"format": "mxfp4", "group_size": 16}, "groups of 32, so leave out"),
        ({"format": "nf4", "symmetric": False}, "nf4 has no zero points"),
        ({"format": "nf4", "codebook": "E8P12"}, "must be 0 with a codebook"),
        ({"format": "fp8", "largest_weight": 1}, "largest_weight is 1"),
    ],
)
def test_bad_arguments_of_quantize(rng, arguments, message):
    with refused(message):
        open_context("cpu").quantize(normal(rng, 16, 64), **arguments)


@each_format
def test_a_weight_that_is_not_finite_is_refused(ctx, rng, format):
    weight = normal(rng, 16, 64)
    weight[3, 40] = np.inf
    with refused(r"weight\[3, 40\] is inf"):
        ctx.quantize(weight, format=format)


@each_layout
def test_experts(ctx, rng, layout):
    maker, params = LAYOUTS[layout]
    shapes = {"gate": (64, 192), "up": (64, 192), "down": (192, 64)}
    made = {role: [maker(rng, *shape) for _ in range(3)] for role, shape in shapes.items()}
    tensors = {role: [one[0] for one in each] for role, each in made.items()}
    experts = ctx.pack_experts(layout, **tensors, **params)
    gate, up, down = (np.float64([one[1] for one in each]) for each in made.values())
    for tokens, dtype in [(1, "float16"), (9, "float32"), (150, "bfloat16")]:
        x, shares = normal(rng, tokens, 192, dtype=dtype), rng.random((tokens, 2), np.float32)
        ids = rng.integers(0, 3, (tokens, 2), np.int32)
        v, u = (np.einsum("tcik,tk->tci", w[ids], x.astype(np.float64)) for w in (gate, up))
        exact = np.einsum("tchi,tci,tc->th", down[ids], v / (1 + np.exp(-v)) * u, shares)
        error = np.linalg.norm(experts(x, ids, shares).astype(np.float64) - exact)
        assert error <= 2 * NORM_TOLERANCES[dtype] * np.linalg.norm(exact)
