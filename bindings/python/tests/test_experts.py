import gc

import numpy as np
import pytest

import qkernels
from ggml_blocks import matrix_of, random_blocks
from gguf_files import quantized, write_gguf
from qkernels import Part
from support import BFLOAT16, decode, normal, plain_tensors, run_examples
from vectors import assert_expected, each_vector, load

PARAMS = {"bits": 4, "group_size": 32}
COUNT, HIDDEN, WIDTH = 4, 64, 96


@pytest.fixture
def layer(rng):
    shapes = {"gate": (WIDTH, HIDDEN), "up": (WIDTH, HIDDEN), "down": (HIDDEN, WIDTH)}
    return {
        name: [plain_tensors(rng, *shape) for _ in range(COUNT)] for name, shape in shapes.items()
    }


@pytest.fixture
def routed(rng):
    """x, ids and weights."""
    x = normal(rng, 7, HIDDEN, dtype="float32") / 4
    return x, rng.integers(0, COUNT, (7, 3)), normal(rng, 7, 3, dtype="float32")


def outputs(layer, x, ids, weights):
    """Each matrix is plain tensors, or floats."""
    gate, up, down = (
        np.float64([decode(one) if isinstance(one, dict) else one for one in matrices])[ids]
        for matrices in layer.values()
    )
    v, u = (np.einsum("tjih,th->tji", matrix, x) for matrix in (gate, up))
    return weights[..., None] * np.einsum("tjhi,tji->tjh", down, v / (1 + np.exp(-v)) * u)


def shard_of(layer, width):
    shard = {name: [Part(t, rows=width) for t in layer[name]] for name in ("gate", "up")}
    return shard | {"down": [Part(t, columns=width) for t in layer["down"]]}


def assert_near(result, expected, tolerance=1e-5):
    assert result.shape == expected.shape
    assert np.abs(result - expected).max() <= tolerance * np.abs(expected).max()


@each_vector("moe")
def test_golden_vectors(ctx, path):
    tensors, metadata = load(path)
    given = {name: tensor for name, tensor in tensors.items() if name.endswith("_bias")}
    for name in {"gate", "up", "down"} & tensors.keys():
        pairs = zip(tensors[f"{name}_codes"], tensors[f"{name}_scales"], strict=True)
        given[name] = [{"codes": codes, "scales": scales} for codes, scales in pairs]
    given |= {name: metadata[name] for name in ("activation", "weight_on")}
    given |= {name: float(metadata[name]) for name in {"alpha", "limit"} & metadata.keys()}
    experts = ctx.pack_experts("plain", **given, **PARAMS)
    x, routing = tensors["x"], (tensors["topk_ids"], tensors["topk_weights"])
    assert_expected(experts(x, *routing), tensors, metadata)
    for dtype, tolerance in ((np.float16, 3e-3), (BFLOAT16, 3e-2)):
        y = experts(x.astype(dtype), *routing).astype(np.float32)
        assert_expected(y, tensors, {"tol": tolerance})


def test_the_sum_its_terms_and_an_addend(ctx, layer, routed):
    experts = ctx.pack_experts("plain", **layer, **PARAMS)
    assert (len(experts), experts.hidden_size, experts.width) == (COUNT, HIDDEN, WIDTH)
    x, ids, weights = routed
    terms = outputs(layer, *routed)
    assert_near(experts(*routed), terms.sum(1))
    assert_near(experts(*routed, summed=False), terms)
    assert_near(experts(x, ids), outputs(layer, x, ids, np.ones_like(weights)).sum(1))
    assert_near(experts(x[0], ids[0].astype(np.int32), weights[0]), terms[0].sum(0))
    assert_near(experts(x[::2], ids[::2], weights[::2]), terms[::2].sum(1))
    assert experts(x[:0], ids[:0], weights[:0]).shape == (0, HIDDEN)
    y = x.copy()
    assert experts(*routed, out=y, addend=y) is y
    assert_near(y, x + terms.sum(1))
    y = x.copy()
    assert_near(experts(y, ids, weights, out=y), terms.sum(1))


@pytest.mark.parametrize("tokens", [5, 512])
def test_copies_of_strided_inputs_last_until_the_call(ctx, rng, layer, tokens):
    experts = ctx.pack_experts("plain", **layer, **PARAMS)
    dense = {
        "x": normal(rng, tokens, HIDDEN, dtype="float32"),
        "ids": rng.integers(0, COUNT, (tokens, 3)),
        "weights": normal(rng, tokens, 3, dtype="float32"),
        "addend": normal(rng, tokens, HIDDEN, dtype="float32"),
        "expert_map": np.resize(np.int32([2, 0, -1, 1]), tokens),
    }
    strided = {name: np.stack([array, array], -1)[..., 0] for name, array in dense.items()}
    expected = experts(**dense)
    for some in (*({name: array} for name, array in strided.items()), strided):
        np.testing.assert_array_equal(experts(**dense | some), expected, str(list(some)))


def test_experts_may_round_x(ctx, layer, routed):
    experts = ctx.pack_experts("plain", **layer, **PARAMS)
    exact, y = experts(*routed), experts(*routed, x_precision="int8")
    used = experts.plan(7, 3, "float32", x_precision="int8").x_precision
    assert used == (None if np.array_equal(y, exact) else "int8")
    assert_near(y, exact, 3e-2)


def test_gate_and_up_come_apart_in_halves_or_interleaved(ctx, layer, routed):
    def joined(join):
        pairs = zip(layer["gate"], layer["up"], strict=True)
        return [{name: join([gate[name], up[name]]) for name in gate} for gate, up in pairs]

    halves = joined(np.concatenate)
    interleaved = joined(lambda both: np.stack(both, 1).reshape(2 * WIDTH, -1))
    expected = ctx.pack_experts("plain", **layer, **PARAMS)(*routed)
    for given in ({"gate_up": halves}, {"gate_up": interleaved, "interleaved": True}):
        experts = ctx.pack_experts("plain", down=layer["down"], **given, **PARAMS)
        np.testing.assert_array_equal(experts(*routed), expected)


@pytest.mark.parametrize("cuts", [(0, 32, 96), (0, 48, 96), (0, 21, 50, 96)])
def test_shards_of_the_width_add_up(ctx, layer, routed, cuts):
    total = 0
    for share in map(range, cuts, cuts[1:]):
        total += ctx.pack_experts("plain", **shard_of(layer, share), **PARAMS)(*routed)
    assert_near(total, outputs(layer, *routed).sum(1))


def test_shares_of_the_experts_add_up(ctx, layer, routed):
    total = 0
    for own in ([3, 0], [1, 2]):
        places = np.full(COUNT, -1, np.int32)
        places[own] = range(len(own))
        share = {name: [matrices[i] for i in own] for name, matrices in layer.items()}
        total += ctx.pack_experts("plain", **share, **PARAMS)(*routed, expert_map=places)
    assert_near(total, outputs(layer, *routed).sum(1))


def test_each_expert_has_its_own_activation_order(ctx, rng, layer, routed):
    for gate, up, down in zip(*layer.values(), strict=True):
        gate["g_idx"] = up["g_idx"] = rng.permutation(HIDDEN) // 32
        down["g_idx"] = rng.permutation(WIDTH) // 32
    experts = ctx.pack_experts("plain", **layer, bits=4)
    assert_near(experts(*routed), outputs(layer, *routed).sum(1))
    for index in (2, 0):
        layer["down"][index]["g_idx"].sort()
        experts = ctx.pack_experts("plain", **layer, bits=4)
        assert_near(experts(*routed), outputs(layer, *routed).sum(1))


@pytest.mark.parametrize("cuts", [(0, 48, 96), (0, 1, 3, 8, 45, 96)])
def test_shards_with_activation_order_add_up_and_unpack(ctx, rng, layer, routed, cuts):
    for down in layer["down"]:
        down["g_idx"] = rng.permutation(WIDTH) // 32
    total = 0
    for share in map(range, cuts, cuts[1:]):
        experts = ctx.pack_experts("plain", **shard_of(layer, share), **PARAMS)
        total += (y := experts(*routed))
        for index, down in enumerate(layer["down"]):
            np.testing.assert_allclose(
                experts.weights(index, "down").dequantize(), decode(down)[:, share], rtol=1e-6
            )
        layout, keywords = experts.unpack()
        np.testing.assert_array_equal(ctx.pack_experts(layout, **keywords)(*routed), y)
    assert_near(total, outputs(layer, *routed).sum(1))


def test_sorted_groups_may_have_any_sizes(ctx, layer, routed):
    sizes = (32, 32, 32), (40, 40, 16), (29, 35, 32), (50, 14, 32)
    for down, each in zip(layer["down"], sizes, strict=True):
        down["g_idx"] = np.repeat(range(3), each)
    shares = range(40), range(40, WIDTH)
    total = sum(ctx.pack_experts("plain", **shard_of(layer, s), **PARAMS)(*routed) for s in shares)
    assert_near(total, outputs(layer, *routed).sum(1))


def test_an_order_that_does_not_fit_the_declared_format_is_refused(ctx, layer):
    for index, down in enumerate(layer["down"]):
        down["g_idx"] = np.roll(np.arange(WIDTH) // 32, 32 + 5 * index)
    shard = shard_of(layer, range(64))
    first = {name: each[:1] for name, each in shard.items()}
    second = {name: each[1] for name, each in shard.items()}
    narrow = ctx.declare_experts(
        ctx.plan_experts("plain", **first, **PARAMS)._replace(experts=COUNT)
    )
    with pytest.raises(qkernels.Error, match=r"expert 1, down: .* order .* on all the experts"):
        narrow.pack(1, "plain", **second, **PARAMS)
    ctx.declare_experts(ctx.plan_experts("plain", **shard, **PARAMS)).pack(
        1, "plain", **second, **PARAMS
    )


def test_experts_take_a_format_that_holds_them_all(ctx, layer, routed):
    for name in layer:
        del layer[name][0]["zeros"]
        layer[name][3]["scales"] = layer[name][3]["scales"].astype(BFLOAT16)
    experts = ctx.pack_experts("plain", **layer, **PARAMS)
    assert experts.format == ctx.plan_experts("plain", **layer, **PARAMS)
    assert_near(experts(*routed), outputs(layer, *routed).sum(1))


@pytest.mark.parametrize("form", ["fp8", "mxfp4", "nvfp4", "nf4"])
def test_float_codes(ctx, layer, routed, form):
    floats = {}
    for name, matrices in layer.items():
        packed = [
            ctx.quantize(decode(one).astype("f") / (1 + i), format=form)
            for i, one in enumerate(matrices)
        ]
        layer[name], floats[name] = (
            [one.unpack()[1] for one in packed],
            [one.dequantize() for one in packed],
        )
        layout, _, params = packed[0].unpack()
    experts = ctx.pack_experts(layout, **layer, **params)
    x, ids, weights = routed
    expected = outputs(floats, *routed).sum(1)
    assert_near(experts(*routed), expected)
    assert_near(experts(x.astype(np.float16), ids, weights), expected, 5e-3)


def test_a_gguf_file_with_another_type_for_down(ctx, rng, tmp_path):
    floats, tensors = {}, {}
    for name, kind in {"gate": "Q4_K", "up": "Q4_K", "down": "Q6_K"}.items():
        stack = random_blocks(rng, kind, 2 * 256, 256).reshape(2, 256, -1)
        floats[name] = [matrix_of(blocks, kind) for blocks in stack]
        tensors[f"blk.0.ffn_{name}_exps.weight"] = quantized(kind, stack)
    x, ids = normal(rng, 5, 256, dtype="f"), rng.integers(0, 2, (5, 2))
    x /= np.abs(x @ floats["gate"][0].T).mean()
    terms = outputs(floats, x, ids, np.ones(ids.shape))
    bias = tensors["blk.0.ffn_down_exps.bias"] = np.float32(terms[0])
    file = write_gguf(tmp_path / "model.gguf", {}, tensors)
    loaded = qkernels.load_checkpoint(file, ctx, experts={"activation": "silu"})
    assert loaded.keys() == {"blk.0.ffn_exps"}
    assert_near(loaded["blk.0.ffn_exps"](x, ids), (terms + bias[ids]).sum(1))


def test_a_gguf_file_with_gate_and_up_in_one_stack(ctx, rng, tmp_path):
    stacks = {
        "gate_up": random_blocks(rng, "Q8_0", 2 * 2 * WIDTH, HIDDEN).reshape(2, 2 * WIDTH, -1),
        "down": random_blocks(rng, "Q8_0", 2 * HIDDEN, WIDTH).reshape(2, HIDDEN, -1),
    }
    tensors = {f"blk.0.ffn_{name}_exps.weight": quantized("Q8_0", s) for name, s in stacks.items()}
    bias = tensors["blk.0.ffn_gate_up_exps.bias"] = normal(rng, 2, 2 * WIDTH, dtype="f")
    given = {name: [{"weight": blocks} for blocks in stack] for name, stack in stacks.items()}
    given |= {"gate_bias": bias[:, :WIDTH], "up_bias": bias[:, WIDTH:]}
    x, ids = normal(rng, 5, HIDDEN, dtype="f"), rng.integers(0, 2, (5, 2))
    x /= np.abs(x @ matrix_of(stacks["gate_up"][0], "Q8_0").T).mean()
    expected = ctx.pack_experts("gguf", **given, ggml_type="Q8_0")(x, ids)

    file = write_gguf(tmp_path / "model.gguf", {}, tensors)
    loaded = qkernels.load_checkpoint(file, ctx, experts={})
    assert loaded.keys() == {"blk.0.ffn_exps"}
    np.testing.assert_array_equal(loaded["blk.0.ffn_exps"](x, ids), expected)
    stored = qkernels.Checkpoint(file).experts["blk.0.ffn_exps"]
    shards = (stored.pack(ctx, width=share) for share in (range(40), range(40, WIDTH)))
    assert_near(sum(shard(x, ids) for shard in shards), expected)
    for choice, words in (
        ({"width": range(64, 128)}, "the experts are 96 wide"),
        ({"width": (0, 32)}, r"width is \(0, 32\), but must be a range"),
        ({"experts": 2}, "experts is 2, but must be a range"),
        ({"experts": [True, False]}, "experts holds True"),
    ):
        with pytest.raises(qkernels.Error, match=words):
            stored.pack(ctx, **choice)
    with pytest.raises(qkernels.Error, match="experts is 'silu', but must be a dict"):
        qkernels.load_checkpoint(file, ctx, experts="silu")

    tensors["blk.0.ffn_down_exps.scale"] = np.float32([2, 3])
    with pytest.raises(qkernels.Error, match=r"ffn_down_exps\.scale multiplies"):
        qkernels.load_checkpoint(write_gguf(tmp_path / "scaled.gguf", {}, tensors), ctx, experts={})


@pytest.mark.parametrize(("up", "down"), [("Q4_0", "IQ4_NL"), ("IQ4_NL", "Q4_0")])
def test_a_plan_tells_if_either_product_rounds_x(ctx, rng, up, down):
    experts = ctx.pack_experts(
        "gguf",
        up=[{"weight": random_blocks(rng, up, WIDTH, HIDDEN)}],
        down=[{"weight": random_blocks(rng, down, HIDDEN, WIDTH)}],
        ggml_type=up,
        down_params={"ggml_type": down},
    )
    x, ids = normal(rng, 4, HIDDEN, dtype="f"), np.zeros((4, 1), np.int32)
    is_exact = np.array_equal(experts(x, ids, x_precision="int8"), experts(x, ids))
    assert (experts.plan(4, 1, "float32", x_precision="int8").x_precision is None) == is_exact


def test_experts_unpack_and_their_block_moves(ctx, rng, layer, routed):
    layer["down"] = [plain_tensors(rng, HIDDEN, WIDTH, 8, WIDTH) for _ in range(COUNT)]
    experts = ctx.pack_experts(
        "plain",
        **layer,
        **PARAMS,
        down_params={"bits": 8, "group_size": -1},
        activation="swiglu_oai",
        limit=1,
        gate_bias=normal(rng, COUNT, WIDTH),
        down_bias=normal(rng, COUNT, HIDDEN),
    )
    expected = experts(*routed)
    layout, stored = experts.unpack()
    block = experts.copy_block()
    assert block.nbytes == ctx.query_experts_sizes(experts.format).block_size
    for again in (
        ctx.pack_experts(layout, **stored),
        ctx.attach_experts(block),
        ctx.attach_experts(block, format=experts.format),
    ):
        assert again.format == experts.format
        np.testing.assert_array_equal(again(*routed), expected)
    down = experts.weights(2, "down")
    del experts
    gc.collect()
    np.testing.assert_array_equal(down.dequantize(), decode(layer["down"][2], 8, WIDTH))


def test_experts_are_packed_one_at_a_time_or_not_at_all(ctx, layer, routed):
    def expert(index):
        return {name: matrices[index] for name, matrices in layer.items()}

    first = {name: matrices[:1] for name, matrices in layer.items()}
    form = ctx.plan_experts("plain", **first, **PARAMS)._replace(experts=COUNT)
    experts = ctx.declare_experts(form)
    for index in range(COUNT):
        with pytest.raises(qkernels.Error, match=f"expert {index} has yet to be packed"):
            experts(*routed)
        experts.pack(index, "plain", **expert(index), **PARAMS)
    expected = experts(*routed)
    assert_near(expected, outputs(layer, *routed).sum(1))
    layer["down"][0]["codes"][5, 6] = 16
    with pytest.raises(qkernels.Error, match=r"expert 1, down: codes\[5, 6\] is 16"):
        experts.pack(1, "plain", **expert(0), **PARAMS)
    np.testing.assert_array_equal(experts(*routed), expected)


def test_a_block_with_gaps_is_not_read(ctx, rng, layer):
    biases = {"down_bias": normal(rng, COUNT, HIDDEN)}
    form = ctx.plan_experts("plain", **layer, **biases, **PARAMS)
    experts = ctx.declare_experts(form)
    experts.pack(0, "plain", **{name: each[0] for name, each in layer.items()}, **PARAMS)
    for read in (experts.copy_block, experts.biases):
        with pytest.raises(qkernels.Error, match="expert 1 has yet to be packed"):
            read()


def test_stored_experts_views_outlive_their_checkpoint(rng, tmp_path):
    stack = random_blocks(rng, "Q8_0", 2 * 64, 64).reshape(2, 64, -1)
    tensors = {f"blk.0.ffn_{name}_exps.weight": quantized("Q8_0", stack) for name in ("up", "down")}
    file = write_gguf(tmp_path / "model.gguf", {}, tensors)
    with qkernels.Checkpoint(file).experts["blk.0.ffn_exps"].arguments() as (_, keywords):
        pass  # as a traceback keeps them
    gc.collect()
    np.testing.assert_array_equal(keywords["up"][1].tensors["weight"], stack[1])


def test_a_bad_id_is_reported(ctx, layer, routed):
    experts = ctx.pack_experts("plain", **layer, **PARAMS)
    routed[1][2, 1] = COUNT
    with pytest.raises(qkernels.Error, match=r"ids\[7\] is 4") as fault:
        experts(*routed)
    assert fault.value.status == qkernels.Status.BAD_INDEX


@pytest.mark.parametrize("name", ["up", "down"])
def test_a_bias_among_a_matrixs_tensors_is_not_dropped(ctx, name):
    matrix = {"weight": np.ones((16, 16), np.int8), "weight_scale": np.ones(16, np.float32)}
    layer = {"up": [matrix], "down": [matrix]}
    layer[name] = [matrix | {"bias": np.ones(16, np.float32)}]
    with pytest.raises(qkernels.Error, match=f"expert 0, {name}: .* give it as gate_bias"):
        ctx.pack_experts("int8", **layer)


def test_bad_arguments_are_named(ctx, layer, routed):
    for change, words in (
        ({"up": None}, "either gate and up"),
        ({"up": layer["up"][:3]}, "up has 3 entries, but down has 4"),
        ({"up": layer["up"][0]}, "up is a dict"),
        ({"interleaved": True}, "gate_up"),
        ({"weight_on": "both"}, "weight_on is 'both'"),
        ({"down": layer["up"]}, r"down is \[96, 64\]"),
        ({"up_bias": np.zeros((COUNT, 5), np.float32)}, "up_bias"),
        ({"gate_biases": 1}, "but not gate_biases"),
    ):
        with pytest.raises(qkernels.Error, match=words):
            ctx.pack_experts("plain", **layer | change, **PARAMS)
    experts = ctx.pack_experts("plain", **layer, **PARAMS)
    x, ids, weights = routed
    for arguments, words in (
        ((x[:3], ids, weights), r"x has shape \(3, 64\)"),
        ((x, weights, ids), "ids has type float32"),
        ((x, ids, weights[:, :2]), "weights has shape"),
        ((x, ids, weights, None, np.arange(COUNT)), "expert_map is int64"),
    ):
        with pytest.raises(qkernels.Error, match=words):
            experts(*arguments)


def test_the_manuals_examples_run():
    run_examples("experts.md")
