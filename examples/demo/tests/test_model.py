from itertools import islice

import numpy as np
import pytest
from numpy.testing import assert_allclose

from checkpoint import Checkpoint, read_checkpoint
from folders import Folder
from linear import FloatLinear, Loader, Quantizer, Scheme
from model import Model, architecture_of, kl_divergence, perplexity
from support import open_context
from tiny_models import DEVICES, MAX_TOKENS, VOCABULARY, WIDTH, write_model

TOKENS = np.random.default_rng(3).integers(0, VOCABULARY, 20).tolist()


@pytest.fixture(params=["llama", "gpt2"])
def architecture(request, tmp_path):
    return architecture_of(read_checkpoint(write_model(tmp_path, request.param)))


def naive_llama(tensors, tokens, head_size=8, queries_per_key=3, theta=500):
    """One token and one head at a time, with rotary positions as complex products."""
    w = {name.removesuffix(".weight"): value.astype(float) for name, value in tensors.items()}

    def norm(x, name):
        return x / np.sqrt(np.mean(x**2) + 1e-6) * w[name]

    def rotated(x, position):
        low, high = np.hsplit(x.reshape(-1, head_size), 2)
        return (low + 1j * high) * np.exp(1j * position * theta ** -np.linspace(0, 1, 4, False))

    states = [w["model.embed_tokens"][token] for token in tokens]
    for layer in ("model.layers.0", "model.layers.1"):
        keys, values = [], []
        for position, x in enumerate(states):
            normed = norm(x, f"{layer}.input_layernorm")
            q, k, v = (w[f"{layer}.self_attn.{name}_proj"] @ normed for name in "qkv")
            keys.append(rotated(k, position))
            values.append(v.reshape(-1, head_size))
            mixed = []
            for head, query in enumerate(rotated(q, position)):
                shared = head // queries_per_key
                shares = np.exp([np.vdot(query, key[shared]).real / head_size**0.5 for key in keys])
                mixed.extend(np.average([value[shared] for value in values], 0, shares))
            x = x + w[f"{layer}.self_attn.o_proj"] @ mixed
            normed = norm(x, f"{layer}.post_attention_layernorm")
            gate, up = (w[f"{layer}.mlp.{name}_proj"] @ normed for name in ("gate", "up"))
            states[position] = x + w[f"{layer}.mlp.down_proj"] @ (gate / (1 + np.exp(-gate)) * up)
    return np.array([w["lm_head"] @ norm(x, "model.norm") for x in states])


@pytest.mark.parametrize(
    "settings", [{}, {"rope_theta": None, "rope_parameters": {"rope_theta": 500.0}}]
)
def test_llama_agrees_with_a_naive_one(tmp_path, settings):
    checkpoint = read_checkpoint(write_model(tmp_path, **settings))
    model = Model(architecture_of(checkpoint), FloatLinear)
    expected = naive_llama(checkpoint.tensors, TOKENS)
    assert_allclose(model.logits(TOKENS), expected, atol=1e-4)

    chances = np.exp(expected) / np.exp(expected).sum(axis=1, keepdims=True)
    likelihood = np.prod([chances[i, token] for i, token in enumerate(TOKENS[1:])])
    assert perplexity(model.predictions(TOKENS), TOKENS) == pytest.approx(
        likelihood ** (-1 / 19), rel=1e-4
    )


def test_the_cache_gives_the_tokens_of_a_whole_pass(architecture):
    model = Model(architecture, FloatLinear)
    generated = list(islice(model.generate(TOKENS[:3]), 30))
    assert generated == model.logits(TOKENS[:3] + generated[:-1])[2:].argmax(axis=1).tolist()


def test_generation_ends_with_the_context(architecture):
    assert len(list(Model(architecture, FloatLinear).generate([1] * (MAX_TOKENS - 2)))) == 3


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("bits", "least", "most"), [(2, 0.4, 1.2), (3, 0.1, 0.7), (4, 0.03, 0.4), (8, 0.002, 0.03)]
)
def test_quantized_logits_are_as_close_as_their_width(architecture, device, bits, least, most):
    expected = Model(architecture, FloatLinear).logits(TOKENS)
    actual = Model(architecture, Quantizer(open_context(device), Scheme(bits))).logits(TOKENS)
    assert least < np.linalg.norm(actual - expected) / np.linalg.norm(expected) < most


def distance_from_floats(model, folder):
    floats = {name: value.astype(np.float32) for name, value in folder.floats.items()}
    expected = Model(architecture_of(Checkpoint(folder.config, floats)), FloatLinear).logits(TOKENS)
    return np.linalg.norm(model.logits(TOKENS) - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize("device", DEVICES)
def test_each_residual_codebook_comes_closer(tmp_path, device):
    folder, distances = Folder(tmp_path), []
    architecture = architecture_of(read_checkpoint(folder.save()))
    for codebook in ("E8P12", "E8P12RVQ3B", "E8P12RVQ4B"):
        quantizer = Quantizer(open_context(device), Scheme(8, codebook=codebook))
        distances.append(distance_from_floats(Model(architecture, quantizer), folder))
    assert 1 > distances[0] > distances[1] > distances[2] > 0.03


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    "method",
    [
        Folder.awq,
        lambda folder: folder.gptq(3, act_order=True),  # no two layers share an order
        lambda folder: folder.quip(open_context("cpu")),
        lambda folder: folder.quip(open_context("cpu"), fused=True),
    ],
    ids=["awq", "gptq", "quip", "fused quip"],
)
def test_a_quantized_folder_runs_as_its_dequantized_model(tmp_path, device, method):
    folder = Folder(tmp_path)
    folder.layers.remove("model.layers.1.self_attn.o_proj")
    architecture = architecture_of(read_checkpoint(method(folder).save()))
    assert distance_from_floats(Model(architecture, Loader(open_context(device))), folder) < 1e-2


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("value", [6e4, 1e6])
def test_activations_may_pass_the_range_of_float16(device, value):
    layer = Quantizer(open_context(device), Scheme(8))("", [np.ones((2, WIDTH), np.float16)], None)
    assert_allclose(layer(np.full((1, WIDTH), value, np.float32)), WIDTH * value, rtol=1e-2)


def test_the_divergence_is_from_the_reference():
    reference, other = np.log([[0.5, 0.5], [0.1, 0.9]]), np.log([[0.25, 0.75], [0.1, 0.9]])
    assert kl_divergence(reference, other) == pytest.approx(np.log(4 / 3) / 4)
