"""Tiny models from the upstream writers, which are not part of the repository."""

import numpy as np
import pytest

import qkernels
from folders import load
from support import refused
from vectors import FOLDER

FOLDERS = FOLDER.parent / "folders"
TOKENS = np.arange(3, 19)

pytestmark = [
    pytest.mark.filterwarnings("error"),
    pytest.mark.skipif(not FOLDERS.is_dir(), reason=f"NO UPSTREAM FOLDERS in {FOLDERS}"),
]


def llama_logits(config, weights):
    def linear(x, name):
        return x @ weights[f"{name}.weight"].T + weights.get(f"{name}.bias", 0)

    def norm(x, name):
        mean = (x * x).mean(axis=-1, keepdims=True)
        return x / np.sqrt(mean + config["rms_norm_eps"]) * weights[f"{name}.weight"]

    heads = config["num_attention_heads"]
    size = config["hidden_size"] // heads
    rates = config["rope_parameters"]["rope_theta"] ** -(np.arange(0, size, 2) / size)
    turns = np.exp(1j * np.outer(np.arange(len(TOKENS)), rates))

    def rotated(x):
        return (x[..., : size // 2] + 1j * x[..., size // 2 :]) * turns

    def in_heads(x):
        x = x.reshape(len(TOKENS), -1, size).swapaxes(0, 1)
        return x.repeat(heads // len(x), axis=0)

    x = weights["model.embed_tokens.weight"][TOKENS]
    for block in (f"model.layers.{i}" for i in range(config["num_hidden_layers"])):
        h = norm(x, f"{block}.input_layernorm")
        q, k, v = (in_heads(linear(h, f"{block}.self_attn.{name}_proj")) for name in "qkv")
        scores = np.tril(np.exp((rotated(q) @ rotated(k).conj().mT).real / size**0.5))
        mixed = (scores / scores.sum(axis=-1, keepdims=True) @ v).swapaxes(0, 1)
        x = x + linear(mixed.reshape(x.shape), f"{block}.self_attn.o_proj")
        h = norm(x, f"{block}.post_attention_layernorm")
        gate, up = (linear(h, f"{block}.mlp.{name}_proj") for name in ("gate", "up"))
        x = x + linear(gate / (1 + np.exp(-gate)) * up, f"{block}.mlp.down_proj")
    return linear(norm(x, "model.norm"), "lm_head")


@pytest.mark.parametrize(
    "file", sorted(FOLDERS.glob("*/logits.npy")), ids=lambda file: file.parent.name
)
def test_the_layers_give_the_writers_logits(file):
    weights = {}
    for name, value in load(file.parent).items():
        is_layer = isinstance(value, qkernels.Weights)
        weights[name + ".weight" * is_layer] = np.float64(value.dequantize() if is_layer else value)
    config = qkernels.Checkpoint(file.parent).config
    logits, expected = llama_logits(config.get("text_config", config), weights), np.load(file)
    assert np.linalg.norm(logits - expected) < 0.02 * np.linalg.norm(expected)


def test_a_rotation_is_refused_by_name():
    with refused('rotation in .* is "hadamard"', qkernels.Status.UNSUPPORTED):
        load(FOLDERS / "gptqmodel_rotation")
