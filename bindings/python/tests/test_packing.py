import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from qkernels import Part, Status
from support import ARRANGEMENTS, decode, normal, plain_tensors, random_weights, refused


def pack(ctx, tensors):
    return ctx.pack_weights("plain", tensors, bits=4, group_size=32)


@pytest.mark.parametrize("arrange", ARRANGEMENTS.values(), ids=ARRANGEMENTS)
def test_tensors_may_lie_in_any_way(ctx, rng, arrange):
    tensors = plain_tensors(rng, 5, 80)
    weights = pack(ctx, {name: arrange(array) for name, array in tensors.items()})
    assert weights.shape == (5, 80)
    assert_array_equal(weights.dequantize(), decode(tensors))

    out = arrange(np.zeros((5, 80), np.float32))
    assert weights.dequantize(out=out) is out
    assert_array_equal(out, decode(tensors))


def test_a_broadcast_tensor_is_not_taken_for_a_dense_one(ctx, rng):
    tensors = plain_tensors(rng, 5, 64)
    tensors["scales"] = np.broadcast_to(tensors["scales"][:1, :1], (5, 2))
    assert_array_equal(pack(ctx, tensors).dequantize(), decode(tensors))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", np.float32])
def test_dequantize_rounds_to_the_type(ctx, rng, dtype):
    weights, matrix = random_weights(ctx, rng)
    floats = weights.dequantize(dtype)
    assert floats.dtype == dtype
    assert floats.tobytes() == matrix.astype(np.float32).astype(dtype).tobytes()


def test_parts_are_stacked_by_rows(ctx, rng):
    q, k, v = (plain_tensors(rng, n, 96) for n in (20, 7, 7))
    fused = pack(ctx, [q, Part(k, rows=range(2, 5)), Part(v)])
    assert_array_equal(fused.dequantize(), np.vstack([decode(q), decode(k)[2:5], decode(v)]))


def test_a_shard_may_begin_inside_a_group(ctx, rng):
    tensors = plain_tensors(rng, 9, 160)
    shard = pack(ctx, Part(tensors, range(3, 9), range(40, 120)))
    assert_array_equal(shard.dequantize(), decode(tensors)[3:, 40:120])
    assert shard.nbytes <= ctx.query_sizes(shard.shape, symmetric=False, groups=3).block_size


@pytest.mark.parametrize("extra", [(), ("zeros",), ("offsets",), ("zeros", "offsets", "g_idx")])
def test_unpack_gives_what_packing_takes(ctx, rng, extra):
    every = plain_tensors(rng, 6, 96, bits=8) | {
        "offsets": normal(rng, 6, 3),
        "g_idx": rng.permutation(96).astype(np.int32) % 3,
    }
    tensors = {name: every[name] for name in ("codes", "scales", *extra)}
    weights = ctx.pack_weights("plain", tensors, bits=8, group_size=32)
    assert_allclose(weights.dequantize(), decode(tensors, bits=8), rtol=1e-6)

    layout, unpacked, params = weights.unpack()
    assert unpacked.keys() == tensors.keys()
    for name, array in tensors.items():
        assert_array_equal(unpacked[name], array, strict=True)
    again = ctx.pack_weights(layout, unpacked, **params)
    assert_array_equal(again.dequantize(), weights.dequantize())


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
@pytest.mark.parametrize(("bits", "group_size"), [(4, 32), (8, 128), (8, -1)])
@pytest.mark.parametrize("symmetric", [True, False])
def test_quantize_is_as_close_as_its_step(ctx, rng, dtype, bits, group_size, symmetric):
    floats = normal(rng, 200, 16, dtype=dtype).T
    weights = ctx.quantize(floats, bits, group_size, symmetric)
    error = weights.dequantize() - floats.astype(np.float32)
    assert error.std() < 2 / 2**bits  # a step of about 6 / 2^bits, over the square root of 12

    _, tensors, params = weights.unpack()
    assert params == {"bits": bits, "group_size": group_size}
    assert tensors["scales"].dtype == dtype
    assert ("zeros" not in tensors) == symmetric
    assert weights.nbytes <= ctx.query_sizes((16, 200), bits, group_size, symmetric).block_size


def test_scales_can_be_narrower_than_the_weight(ctx, rng):
    weights = ctx.quantize(normal(rng, 4, 128, dtype="float32"), scale_dtype="float16")
    assert weights.unpack()[1]["scales"].dtype == np.float16


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: {"tensors": t["codes"]}, "tensors holds a ndarray"),
        (lambda t: {"tensors": []}, "part"),
        (lambda t: {"tensors": {"codes": t["codes"]}}, "scales"),
        (lambda t: {"tensors": t | {"qzeros": t["zeros"]}}, "qzeros"),
        (lambda t: {"tensors": t | {"scales": np.ones((4, 2))}}, "scales has type float64"),
        (lambda t: {"tensors": t | {"codes": t["codes"] + 16}}, "codes"),
        (lambda t: {"tensors": t | {"codes": t["codes"][None, None, None]}}, "5 dimensions"),
        (lambda t: {"tensors": Part(t, rows=range(2, 2))}, "rows is range"),
        (lambda t: {"tensors": Part(t, columns=range(0, 64, 2))}, "columns is range"),
        (lambda t: {"tensors": Part(t, rows=range(5))}, "row"),
        (lambda t: {"bits": 2**32 + 4}, "bits is 4294967300"),
        (lambda t: {"bits": 4.0}, "bits is 4.0"),
        (lambda t: {"groupsize": 32}, "not groupsize"),
    ],
)
def test_bad_packing_arguments_are_named(ctx, rng, change, message):
    tensors = plain_tensors(rng, 4, 64)
    with refused(message):
        ctx.pack_weights(
            "plain", **{"tensors": tensors, "bits": 4, "group_size": 32} | change(tensors)
        )


def interleaved_ones(padded_rows=32):
    """AllSpark's N32K16 form of a matrix of ones, in which every arrangement is the same."""
    qweight = np.full((padded_rows, 16), 130, np.uint8)
    return {"qweight": qweight, "scales": np.full((1, padded_rows), 0.5, np.float16)}


def test_n_or_the_parts_tell_the_real_rows(ctx):
    small, large = interleaved_ones(), interleaved_ones(64)
    for tensors, params, rows in [
        (large, {"n": 48}, 48),
        ([small, Part(small, range(3, 8))], {"n": 16}, 21),
        ([Part(small, range(16)), Part(large, range(48))], {}, 64),
    ]:
        weights = ctx.pack_weights("allspark-n32k16", tensors, **params)
        assert_array_equal(weights.dequantize(), np.ones((rows, 16), np.float32), strict=True)
    with refused("n is 16"):
        ctx.pack_weights("allspark-n32k16", Part(small, range(8, 24)), n=16)


@pytest.mark.parametrize(
    ("layout", "params", "message"),
    [
        ("gptq", {"bits": 4}, "zero_rule is missing"),
        ("gptq", {"bits": 4, "zero_rule": "v1"}, "zero_rule is 'v1', but must be one of 'none'"),
        ("vecquant", {}, "bits is missing"),
        ("awq", {"zero_rule": "none"}, "not zero_rule"),
        ("allspark", {"n": 16}, "not n"),
        ("allspark", {"bits": 4}, "bits is 4"),
        ("allspark-n32k16", {}, "n is missing"),
        ("allspark-n32k16", {"n": 16}, "n is 16"),
        ("allspark-n32k16", {"n": 80}, "n is 80"),
        ("quip", {"codebook": "D4"}, "codebook is 'D4'"),
        ("quip", {"codebook": "E8P12", "resid_scale_override": "2"}, "must be a number"),
        ("quip", {"codebook": "E8P12", "fuse_sizes": 3}, "fuse_sizes is 3"),
    ],
)
def test_params_must_suit_the_layout(ctx, layout, params, message):
    with refused(message):
        ctx.pack_weights(layout, interleaved_ones(64), **params)


def test_a_numpy_scalar_is_a_tensor(ctx):
    tensors = {
        "weight_packed": np.array([[0x0A9]], np.int32),
        "weight_shape": np.array([1, 3]),
        "weight_scale": np.float32(0.5),
    }
    weights = ctx.pack_weights("compressed-tensors", tensors, bits=4)
    assert_array_equal(weights.dequantize(), [[0.5, 1, -4]])


def test_an_unknown_layout_is_refused(ctx, rng):
    with refused("layout is 'marlin'", Status.UNSUPPORTED):
        ctx.pack_weights("marlin", plain_tensors(rng, 4, 64))


@pytest.mark.parametrize(
    "weight",
    [np.ones((4, 64)), np.ones(64, "f2"), np.ones((0, 64), "f2"), np.full((4, 64), np.nan, "f2")],
    ids=["float64", "vector", "empty", "nan"],
)
def test_a_bad_weight_is_not_quantized(ctx, weight):
    with refused("weight"):
        ctx.quantize(weight)
