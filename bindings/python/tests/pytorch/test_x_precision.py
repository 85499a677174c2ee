"""Models that may round their activations to 8 bits."""

import copy
import pickle
from unittest.mock import patch

import pytest
import torch
from torch import nn

import qkernels
from model_support import distance, logits, need, tiny
from qkernels.torch import (
    Config,
    Experts,
    Linear,
    _dense,
    dequantize,
    from_pretrained,
    fuse,
    quantize,
)
from support import refused
from test_mixtures import mixture
from torch_support import BACKENDS, assert_same, replayable

INT8 = {"bits": 8, "group_size": -1, "x_precision": "int8"}


def precisions(model):
    modules = model.named_modules()
    return {name: one.x_precision for name, one in modules if isinstance(one, Linear | Experts)}


def given_to_the_library(model):
    """The x_precision of each product and call on experts."""
    given = []

    def noting(method):
        def call(*args, **options):
            given.append(options.get("x_precision"))
            return method(*args, **options)

        return call

    with (
        patch.object(qkernels.Weights, "matmul", noting(qkernels.Weights.matmul)),
        patch.object(_dense, "multiply", noting(_dense.multiply)),
        patch.object(qkernels.Experts, "__call__", noting(qkernels.Experts.__call__)),
    ):
        logits(model)
    return given


def rounding_layer(device):
    """With so many rows that a GPU uses the permission too."""
    layer = Linear.from_float(nn.Linear(1024, 2048 if device != "cpu" else 32).to(device), 8, -1)
    x = torch.randn(2048 if device != "cpu" else 5, 1024, device=device).half()
    exact = layer(x).detach()
    layer.x_precision = "int8"
    return layer, x, exact


def test_a_layer_gives_the_librarys_result_however_it_is_called(device):
    layer, x, exact = rounding_layer(device)
    weights = qkernels.torch.context(device).attach(layer.block)
    expected = weights.matmul(x, layer.bias.detach(), x_precision="int8")
    is_rounded = weights.plan(len(x), x_precision="int8").x_precision is not None
    assert expected.equal(exact) != is_rounded
    assert_same(layer(x), expected)
    with torch.no_grad():
        assert_same(layer(x), expected)
        assert_same(layer(x.T.contiguous().T), expected)
        assert_same(torch.vmap(layer)(x[None])[0], expected)
        compiled = torch.compile(layer, fullgraph=True, backend=BACKENDS[device])
        assert_same(compiled(x), expected)
        assert_same(pickle.loads(pickle.dumps(layer))(x), expected)
        if device != "cpu":
            assert_same(replayable(lambda: layer(x))(), expected)
        layer.x_precision = None
        assert_same(compiled(x), exact)


def test_a_transposed_product_with_a_bias_is_given_no_planned_workspace(device):
    layer, x, y = rounding_layer(device)
    arguments = y, layer.block, x[0], layer.in_features, True
    expected = torch.ops.qkernels.matmul(*arguments)
    with patch.object(qkernels.Weights, "plan", side_effect=AssertionError("it knows of no bias")):
        assert_same(torch.ops.qkernels.matmul(*arguments, "int8"), expected)


def test_derivatives_are_those_of_the_exact_product(device):
    layer, x, exact = rounding_layer(device)
    y_gradient, tangent = torch.randn_like(exact), torch.randn_like(x)

    def derivatives():
        gradients = torch.autograd.grad(layer(x.requires_grad_()), (x, layer.bias), y_gradient)
        return *gradients, torch.func.jvp(layer, (x.detach(),), (tangent,))[1]

    with_rounding = derivatives()
    layer.x_precision = None
    assert_same(with_rounding, derivatives())


def test_it_is_off_unless_asked_for_and_never_for_the_head(device):
    original = mixture().to(device)
    assert set(given_to_the_library(quantize(copy.deepcopy(original), 8, -1))) == {None}
    model = quantize(copy.deepcopy(original), **INT8)
    assert given_to_the_library(model) == ["int8"] * 10 + [None]
    assert distance(model, original) < 0.05
    assert not any(hasattr(module, "x_precision") for module in dequantize(model).modules())


def test_fused_layers_round_only_what_all_their_parts_may(device):
    model = quantize(tiny().to(device), **INT8)
    assert fuse(model) == {}
    assert given_to_the_library(model) == ["int8"] * 8 + [None]
    model.model.layers[0].self_attn.v_proj.x_precision = None
    assert given_to_the_library(model) == [None] + ["int8"] * 7 + [None]


@pytest.mark.parametrize("scheme", [INT8, {"format": "fp8", "x_precision": "fp8"}])
def test_a_saved_folder_asks_for_what_each_layer_had(tmp_path, scheme):
    original = mixture()
    original.save_pretrained(tmp_path / "floats")
    config = Config(**scheme)
    model = type(original).from_pretrained(tmp_path / "floats", quantization_config=config)
    model.model.layers[1].self_attn.k_proj.x_precision = None
    assert list(precisions(model).values()).count(scheme["x_precision"]) == 9
    model.save_pretrained(tmp_path / "saved")
    loaded = from_pretrained(tmp_path / "saved", "cpu")
    assert precisions(loaded) == precisions(model)
    assert_same(logits(loaded), logits(model))

    exact = from_pretrained(tmp_path / "saved", "cpu", x_precision=None)
    exact.save_pretrained(tmp_path / "exact")
    assert set(precisions(from_pretrained(tmp_path / "exact", "cpu")).values()) == {None}
    forced = from_pretrained(tmp_path / "exact", "cpu", x_precision="fp8")
    assert list(precisions(forced).values()) == ["fp8"] * 10 + [None]


def test_transformers_alone_rounds_the_activations_of_a_saved_folder(tmp_path):
    need("compressed_tensors")
    model = quantize(tiny(), **INT8)
    model.save_pretrained(tmp_path)
    exact = from_pretrained(tmp_path, "cpu", x_precision=None)
    assert 1e-4 < distance(type(model).from_pretrained(tmp_path), exact) < 0.02


def test_an_unknown_precision_is_refused_at_once(tmp_path):
    with refused("x_precision is 'int4'"):
        quantize(tiny(), x_precision="int4")
    with refused("x_precision is 'int4'"):
        from_pretrained(tmp_path, x_precision="int4")
    with refused("x_precision is 'int4'"):
        Linear(8, 8).x_precision = "int4"
