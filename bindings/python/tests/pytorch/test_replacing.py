"""Replacing a layer loses nothing that it had, and changes nothing else."""

import copy
import gc
import pickle
import sys

import pytest
import torch
from torch import nn
from torch.nn.utils import prune
from torch.testing import assert_close

import qkernels
from model_support import distance, logits, need, tiny
from qkernels.torch import EmbeddingBag, Linear, dequantize, quantize
from support import refused
from torch_support import assert_same

UNSUPPORTED = qkernels.Status.UNSUPPORTED


def test_hooks_go_on_running_and_their_handles_remove_them():
    model, seen = nn.Sequential(nn.EmbeddingBag(9, 32), nn.Linear(32, 8)), []
    indices = torch.tensor([[1, 2]])
    plain = quantize(copy.deepcopy(model))(indices)
    handles = [
        model[0].register_forward_hook(lambda module, args, y: 2 * y),
        model[1].register_forward_pre_hook(
            lambda module, args, kw: ((args[0] / 2,), kw), with_kwargs=True
        ),
        model[1].register_forward_hook(lambda module, args, y: y + 1),
        model[1].register_load_state_dict_pre_hook(lambda module, *_: seen.append(module)),
        model[1].register_state_dict_post_hook(lambda module, *_: seen.append(module)),
        model[1].register_full_backward_pre_hook(lambda module, *_: seen.append(module)),
    ]
    quantize(model)
    gc.collect()
    assert_same(model(indices), plain + 1)
    model.load_state_dict(model.state_dict())
    model[1](torch.ones(32, requires_grad=True)).sum().backward()
    assert seen == [model[1]] * 3
    for handle in handles:
        handle.remove()
    assert_same(model(indices), plain)


def test_tensors_children_attributes_and_modes_are_kept():
    old = nn.Linear(32, 8).eval()
    old.gain, old.probe, old.label = nn.Parameter(torch.ones(1)), nn.ReLU(), "mine"
    old.register_buffer("scratch", torch.ones(2), persistent=False)
    old.bias.requires_grad_(False)
    weight = old.weight.clone()
    new = quantize(nn.Sequential(old))[0]
    for name in ("gain", "probe", "label", "scratch", "bias", "training"):
        assert getattr(new, name) is getattr(old, name)
    assert {"gain", "scratch"} & new.state_dict().keys() == {"gain"}
    assert_same(old.weight, weight)


class Doubled(nn.Linear):
    def forward(self, x):
        return 2 * super().forward(x)


def test_a_subclass_goes_on_doing_its_part():
    old, x = Doubled(32, 8), torch.randn(32)
    model = nn.Sequential(Linear.from_float(old, 8))
    assert_close(model(x), old(x), atol=0.02, rtol=0)
    assert_same(pickle.loads(pickle.dumps(model))(x), model(x))
    assert_close(model(x), dequantize(model)(x))
    assert type(model[0]) is Doubled


def test_a_pruned_layer_keeps_its_zeros():
    model, x = nn.Sequential(nn.Linear(32, 8)), torch.randn(32)
    for name in ("weight", "bias"):
        prune.l1_unstructured(model[0], name, 0.5)
    model[0].weight_orig.data *= 2  # as a step of training would, after the last call
    pruned = model[0].weight_mask == 0
    expected = model[0].weight_orig * ~pruned @ x + model[0].bias
    assert_close(quantize(model, 8)(x), expected, atol=0.02, rtol=0)
    assert not model[0].weight[pruned].any()


def test_a_layer_whose_weight_was_sliced():
    model = nn.Sequential(nn.Linear(32, 8, bias=False))
    model[0].weight.data = model[0].weight.data[:5]
    assert quantize(model)(torch.ones(32)).shape == (model[0].out_features,) == (5,)


@pytest.mark.parametrize(
    ("attach", "message"),
    [
        (nn.utils.spectral_norm, "its weight is no parameter"),
        (lambda layer: setattr(layer, "forward", torch.no_grad()(layer.forward)), "of its own"),
    ],
)
def test_what_cannot_be_carried_over_is_refused(attach, message):
    model = nn.Sequential(nn.Linear(32, 8))
    attach(model[0])
    with refused(f"^0: .*{message}", UNSUPPORTED):
        quantize(model)


def test_accelerates_hooks_call_the_new_layer(tmp_path):
    accelerate, x = need("accelerate"), torch.randn(32)
    model = nn.Sequential(nn.Linear(32, 8))
    expected = quantize(copy.deepcopy(model))(x)
    with refused("^0: its weights are offloaded", UNSUPPORTED):
        quantize(accelerate.disk_offload(copy.deepcopy(model), tmp_path, "cpu"))
    accelerate.hooks.add_hook_to_module(model[0], accelerate.hooks.AlignDevicesHook("cpu"))
    assert_same(quantize(model)(x), expected)
    assert_same(accelerate.hooks.remove_hook_from_module(model[0])(x), expected)


def test_a_model_made_from_the_same_config_is_untouched():
    other = tiny(tie_word_embeddings=True)
    before = other.config.to_dict()
    model = quantize(type(other)(other.config))
    assert model.config is model.model.config is model.model.layers[0].self_attn.config
    assert other.config.to_dict() == before
    assert type(other)(other.config).all_tied_weights_keys


def test_a_float_model_from_a_quantized_ones_config_is_saved_as_floats(tmp_path):
    quantized = quantize(tiny(tie_word_embeddings=True))
    quantized.save_pretrained(tmp_path / "quantized")
    kind = type(quantized)
    for config in (quantized.config, kind.config_class.from_pretrained(tmp_path / "quantized")):
        (floats := kind(config).eval()).save_pretrained(tmp_path)
        assert_same(logits(kind.from_pretrained(tmp_path)), logits(floats))
    assert quantized.config.quantization_config


def test_routers_stay_floats():
    experts = nn.ModuleList([nn.Linear(32, 32)])
    block = quantize(nn.ModuleDict({"gate": nn.Linear(32, 1), "experts": experts}))
    assert (type(block.gate), type(experts[0])) == (nn.Linear, Linear)
    router = nn.Sequential(nn.Linear(32, 4))  # as in JetMoE, whose experts have other names
    block = quantize(nn.ModuleDict({"router": router, "gate": nn.Linear(32, 32)}))
    assert (type(router[0]), type(block.gate)) == (nn.Linear, Linear)


@pytest.mark.parametrize("tied", [False, True])
def test_the_vocabulary_grows_around_a_quantized_head(tied):
    model = quantize(tiny(tie_word_embeddings=tied))
    expected = logits(model)
    model.resize_token_embeddings(300)
    assert logits(model).shape[-1] == 300
    assert_close(logits(model)[..., :288], expected)


@pytest.mark.parametrize("family", ["LlamaForCausalLM", "GPT2LMHeadModel"])
def test_dequantizing_gives_an_ordinary_float_model(tmp_path, family):
    model = quantize(tiny(family))
    floats = copy.deepcopy(model).dequantize()
    floats.save_pretrained(tmp_path)
    assert distance(type(floats).from_pretrained(tmp_path), model) < 1e-5


def test_dequantizing_a_table():
    model, indices = quantize(nn.Sequential(nn.EmbeddingBag(9, 32))), torch.tensor([[1, 2]])
    assert type(model[0]) is EmbeddingBag
    assert_close(model(indices), dequantize(model)(indices))
    assert type(model[0]) is nn.EmbeddingBag


def test_a_dequantized_model_keeps_nothing_of_its_scheme():
    model, indices = nn.Sequential(nn.EmbeddingBag(9, 32), nn.Linear(32, 8)), torch.tensor([[1, 2]])
    attributes = [set(vars(layer)) for layer in model]
    quantize(model, 4, x_precision="int8").load_state_dict(model.state_dict())
    expected = dequantize(model)(indices)
    assert [set(vars(layer)) for layer in model] == attributes
    assert_close(quantize(model, 8)(indices), expected, atol=0.02, rtol=0)


def test_work_grows_no_faster_than_the_layers():
    def calls(count):
        with torch.device("meta"):
            model = nn.Sequential(*(nn.Linear(32, 8) for _ in range(count)))
        events = []
        sys.setprofile(lambda *_: events.append(None))
        try:
            quantize(model, ignore=[str(index) for index in range(0, count, 2)])
        finally:
            sys.setprofile(None)
        return len(events)

    assert calls(200) < 11 * calls(20)


def test_the_garbage_collector_rests_and_misses_nothing():
    model, passes = nn.Sequential(*(nn.Linear(32, 8) for _ in range(200))), []
    gc.collect()
    gc.callbacks.append(lambda phase, info: passes.append(info["collected"]))
    try:
        quantize(model)
    finally:
        gc.callbacks.pop()
    assert gc.isenabled()
    assert len(passes) <= 2
    assert sum(passes) + gc.collect() < 200
