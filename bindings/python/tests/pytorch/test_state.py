"""A state loads whole, in pieces too, or raises."""

import copy
import itertools

import pytest
import torch
from safetensors.torch import save_file
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx

import qkernels.torch
from model_support import logits, need, tiny
from qkernels.torch import Linear, quantize
from support import refused
from torch_support import assert_same, replayable

N, K = 16, 192
SCHEMES = [
    {"group_size": 128},
    {"group_size": 80, "symmetric": False},
    {"codebook": "E8P12RVQ3B"},
]


def make(device="cpu", dtype=torch.float32, compact=False, **scheme):
    layer = Linear.from_float(nn.Linear(K, N, False, device, dtype), **scheme)
    layer._is_compact = compact
    return layer


def cuts(state):
    """Every way to cut a state in two, and one entry at a time."""
    for count in range(1, len(state)):
        for first in itertools.combinations(state, count):
            yield first, [name for name in state if name not in first]
    yield [[name] for name in state]


@pytest.mark.parametrize("compact", [False, True])
@pytest.mark.parametrize("scheme", SCHEMES)
def test_pieces_load_in_any_order(scheme, compact):
    source, other, x = make(compact=compact, **scheme), make(**scheme), torch.randn(K)
    state = source.state_dict()
    for pieces in cuts(state):
        for layer in (copy.deepcopy(other), Linear(K, N, False)):
            for piece in pieces:
                layer.load_state_dict({name: state[name] for name in piece}, strict=False)
            assert_same(layer(x), source(x))


def test_a_piece_changes_only_its_own_entries():
    layer, x = make(symmetric=False), torch.randn(K)
    expected = 2 * layer(x)
    result = layer.load_state_dict({"scales": 2 * layer.state_dict()["scales"]}, strict=False)
    assert "codes" in result.missing_keys
    assert_same(layer(x), expected)
    symmetric = make()
    layer.load_state_dict(symmetric.state_dict())
    assert_same(layer(x), symmetric(x))


def test_float_weights_are_never_skipped():
    with pytest.raises(RuntimeError, match="the state has a float weight"):
        make().load_state_dict(nn.Linear(K, N).state_dict(), strict=False)


def test_an_empty_layer_names_the_pieces_that_never_came():
    layer = Linear(K, N, False)
    layer.load_state_dict({"codes": make().state_dict()["codes"]}, strict=False)
    with refused("no weights yet; the state that it was given lacks scales, bits"):
        layer(torch.ones(K))


@pytest.mark.parametrize("change", [{"dtype": torch.bfloat16}, {"bits": 8}])
def test_older_graphs_follow_a_new_format_or_raise(device, change):
    layer, other = make(device, torch.float16), make(device, **{"dtype": torch.float16} | change)
    x = torch.randn(3, K, device=device, requires_grad=True)
    block, traced, y = layer.block, make_fx(layer)(x.detach()), layer(x)
    layer.load_state_dict(other.state_dict())
    assert_same(traced(x), other(x))
    assert_same(torch.ops.qkernels.matmul(x, block, None, N, False), other(x))
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


@pytest.mark.parametrize("compact", [False, True])
def test_scales_that_are_far_apart_load_over_ordinary_ones(device, compact):
    floats, layer = nn.Linear(K, N, False, device), make(device)
    floats.weight.data[:, :128], floats.weight.data[:, 128:] = 1e4, 1e-7
    source, block = Linear.from_float(floats), layer.block
    source._is_compact = compact
    x = torch.zeros(256, K, dtype=torch.float16, device=device)
    x[:, 128:] = 1e3
    layer(x)
    layer.load_state_dict(source.state_dict())
    copied = torch.ops.qkernels.matmul(x, block.clone(), None, N, False)
    for y in (layer(x), copy.deepcopy(layer)(x), copied):
        torch.testing.assert_close(y, torch.full_like(y, 64 * 1e-4), atol=0, rtol=1e-2)


def test_a_cuda_graph_keeps_its_format(gpu):
    layer, other = make(gpu, torch.float16), make(gpu, torch.bfloat16)
    x = torch.randn(3, K, device=gpu, dtype=torch.float16)
    expected, replay = layer(x), replayable(lambda: layer(x))
    with pytest.raises(RuntimeError, match="a CUDA graph was captured"):
        layer.load_state_dict(other.state_dict())
    assert_same(replay(), expected)
    state = {name: tensor.to(gpu) for name, tensor in other.state_dict().items()}
    layer.load_state_dict(state, assign=True)
    assert_same(layer(x), other(x))


def test_a_block_that_a_tool_moves_is_packed_again(gpu):
    layer, x = make(), torch.randn(3, K)
    expected = layer(x)
    layer._buffers["_bytes"] = layer.block.to(gpu)  # as accelerate's hooks do
    torch.testing.assert_close(layer(x.to(gpu)).cpu(), expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    "scheme", [{}, {"bits": 3, "group_size": 80}, {"head_bits": None, "bits": 8}]
)
def test_a_model_loads_whole_from_small_shards(tmp_path, monkeypatch, scheme):
    from transformers.trainer_utils import load_sharded_checkpoint

    monkeypatch.setattr("gc.collect", lambda: 0)  # it would run for each shard
    saved, model = (quantize(tiny(tie_word_embeddings=True), **scheme) for _ in range(2))
    saved.save_pretrained(tmp_path, max_shard_size="5KB")
    assert load_sharded_checkpoint(model, tmp_path) == ([], [])
    assert_same(logits(model), logits(saved))


def network():
    return nn.Sequential(nn.EmbeddingBag(9, 64), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 5))


@pytest.mark.parametrize(
    "places", [{"": "cpu"}, {"0": "disk", "1": "disk", "2": "cpu", "3": "cpu"}]
)
def test_accelerate_fills_and_dispatches_an_empty_model(tmp_path, places):
    accelerate, indices = need("accelerate"), torch.tensor([[1, 2]])
    saved, file = quantize(network()), str(tmp_path / "model.safetensors")
    save_file(saved.state_dict(), file, {"format": "pt"})
    with accelerate.init_empty_weights():
        empty = quantize(network())
    model = accelerate.load_checkpoint_and_dispatch(empty, file, places, offload_folder=tmp_path)
    entries = [one.state_dict()["3.scales"] for one in (model, saved)]
    for _ in range(2):
        assert_same(model(indices), saved(indices))
        for scales in entries:
            scales.mul_(2)
    assert model[1].state_dict()["codes"].is_meta == ("1" in places)


@pytest.mark.parametrize("place", ["cpu", "disk"])
@pytest.mark.parametrize(
    ("build", "entry"), [(network, "zeros"), (tiny, "weight_zero_point")], ids=["plain", "compact"]
)
def test_accelerate_never_skips_zero_points(tmp_path, place, build, entry):
    accelerate, file = need("accelerate"), str(tmp_path / "model.bin")
    torch.save(quantize(build()).state_dict(), file)
    with accelerate.init_empty_weights():
        empty = quantize(build(), symmetric=True)
    assert not any(name.endswith(entry) for name in empty.state_dict())
    with pytest.raises(ValueError, match=f"symmetric=True.* does not have .* named {entry}"):
        accelerate.load_checkpoint_and_dispatch(empty, file, {"": place}, offload_folder=tmp_path)


def test_accelerate_dispatches_a_full_model(device, tmp_path):
    accelerate, model = need("accelerate"), quantize(network())
    indices = torch.tensor([[1, 2]])
    expected = model(indices)
    accelerate.disk_offload(model, tmp_path, torch.device(device))
    torch.testing.assert_close(model(indices).cpu(), expected, atol=1e-4, rtol=1e-4)


def test_distributed_checkpoints_and_shared_memory():
    from torch.distributed.checkpoint.state_dict import get_model_state_dict, set_model_state_dict

    saved, model, indices = quantize(network()), quantize(network()), torch.tensor([[1, 2]])
    set_model_state_dict(model.share_memory(), get_model_state_dict(saved))
    assert all(buffer.is_shared() for buffer in model.buffers())
    assert_same(model(indices), saved(indices))


def test_an_empty_layer_is_never_saved(tmp_path):
    model = quantize(tiny())
    model.lm_head = qkernels.torch.Linear(64, 288, False)
    with refused("lm_head has no weights"):
        model.save_pretrained(tmp_path)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("build", [network, tiny])
def test_writing_the_entries_changes_the_model(device, mode, build):
    with mode():
        model, source = (quantize(build()).to(device) for _ in range(2))
        for name, value in source.state_dict().items():
            model.state_dict()[name].copy_(value)
        tokens = torch.tensor([[1, 2]], device=device)
        assert_same(model(tokens)[0], source(tokens)[0])


@pytest.mark.parametrize(
    "write",
    [
        lambda scales: scales.mul_(2),
        lambda scales: scales.data.T[:].mul_(2),
        lambda scales: [row.add_(row) for row in scales.detach()],
        lambda scales: torch.add(scales, scales, out=scales),
        lambda scales: torch._foreach_mul_([scales], 2),
    ],
)
def test_every_kind_of_write_reaches_the_same_block(write):
    layer, x = make(), torch.randn(K)
    expected, block, state = layer(x), layer.block, layer.state_dict()
    write(state["scales"])
    assert_same(torch.ops.qkernels.matmul(x, block, None, N, False), 2 * expected)
    layer.load_state_dict(state)
    write(state["scales"])
    assert_same(layer(x), 4 * expected)


@pytest.fixture
def _one_rank(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    store = torch.distributed.HashStore()
    torch.distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
    yield
    torch.distributed.destroy_process_group()


@pytest.mark.usefixtures("_one_rank")
def test_a_collective_writes_an_entry():
    layer, x = make(), torch.randn(K)
    expected, scales = 2 * layer(x), layer.state_dict()["scales"]
    torch.distributed.scatter(scales, [2 * scales], async_op=True)
    assert_same(layer(x), expected)


def test_a_write_that_cannot_be_right_raises_and_changes_nothing():
    model, x = nn.Sequential(make(compact=True)), torch.randn(K)
    old, codes = model.state_dict(), "0.weight_packed"
    model.load_state_dict(nn.Sequential(make()).state_dict())
    expected = model(x)
    with refused("^0.weight_scale: the layer has changed since"):
        old["0.weight_scale"].mul_(2)
    with refused("floats were written over integers"):
        model.state_dict()[codes].copy_(0.9 * old[codes] + 0.1 * old[codes])
    with refused("^0.weight_scale: "):
        model.state_dict()["0.weight_scale"].fill_(torch.nan)
    with pytest.raises(ValueError, match="read-only"):
        model.state_dict()[codes].numpy()[0] = 1
    assert_same(model(x), expected)


def test_copies_of_a_state_are_ordinary_tensors(tmp_path):
    state = make().state_dict()
    torch.save(state, tmp_path / "state")
    for twin in (copy.deepcopy(state), torch.load(tmp_path / "state")):
        assert set(map(type, twin.values())) == {torch.Tensor}
        assert_same(twin, state)
    state["scales"].zero_()  # its layer is gone


@pytest.mark.usefixtures("_one_rank")
@pytest.mark.parametrize("build", [network, tiny])
def test_a_distributed_checkpoint_loads_in_place_or_names_what_it_would_drop(tmp_path, build):
    from torch.distributed import checkpoint

    saved, model, tokens = quantize(build()), quantize(build()), torch.tensor([[1, 2]])
    checkpoint.save(saved.state_dict(), checkpoint_id=tmp_path)
    checkpoint.load(model.state_dict(), checkpoint_id=tmp_path)
    assert_same(model(tokens)[0], saved(tokens)[0])
    for place in ("cpu", "meta"):
        with torch.device(place):
            symmetric = quantize(build(), symmetric=True)
        with pytest.raises(checkpoint.CheckpointException, match=r"has \S*zero.* no place for"):
            checkpoint.load(symmetric.state_dict(), checkpoint_id=tmp_path)
