"""Compares the program that QKERNELS_ENGINE names with a Llama in numpy, on tiny folders."""

import os
import subprocess

import numpy as np
import pytest

from folders import DEPTH, WIDTH, Folder, compressed_tensors, config_group
from support import BFLOAT16, open_context

PROMPT = [3, 200, 17, 17, 5]
HEADS, HEAD_DIM = 4, WIDTH // 4
LLAMA3 = {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
LLAMA3 |= {"rope_type": "llama3", "original_max_position_embeddings": 32}


def run(folder, *options, prompt=PROMPT):
    command = [os.environ["QKERNELS_ENGINE"], *options, folder.save(), *prompt]
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=300)


def reference(folder, tokens, frequencies):
    floats = {name: tensor.astype(float) for name, tensor in folder.floats.items()}
    floats.setdefault("lm_head.weight", floats["model.embed_tokens.weight"])
    turn = np.exp(1j * np.outer(range(len(tokens)), frequencies))[:, None]

    def linear(name, x):
        return x @ floats[f"{name}.weight"].T + floats.get(f"{name}.bias", 0)

    def norm(name, x):
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6) * floats[f"{name}.weight"]

    def heads(name, x):
        y = linear(name, x).reshape(len(x), -1, HEAD_DIM)
        return y.repeat(HEADS // y.shape[1], axis=1)

    def rotated(x):
        return (x[..., : HEAD_DIM // 2] + 1j * x[..., HEAD_DIM // 2 :]) * turn

    hidden = floats["model.embed_tokens.weight"][tokens]
    for layer in (f"model.layers.{i}" for i in range(DEPTH)):
        x = norm(f"{layer}.input_layernorm", hidden)
        q, k, v = (heads(f"{layer}.self_attn.{each}_proj", x) for each in "qkv")
        scores = np.einsum("thd,shd->hts", rotated(q), rotated(k).conj()).real / HEAD_DIM**0.5
        shares = np.tril(np.exp(scores))
        mixed = np.einsum("hts,shd->thd", shares / shares.sum(-1, keepdims=True), v)
        hidden = hidden + linear(f"{layer}.self_attn.o_proj", mixed.reshape(hidden.shape))
        x = norm(f"{layer}.post_attention_layernorm", hidden)
        gate, up = (linear(f"{layer}.mlp.{each}_proj", x) for each in ("gate", "up"))
        hidden = hidden + linear(f"{layer}.mlp.down_proj", gate / (1 + np.exp(-gate)) * up)
    return linear("lm_head", norm("model.norm", hidden))


def waves(theta):
    return theta ** -np.linspace(0, 1, HEAD_DIM // 2, endpoint=False)


def llama3_whose_layers_cannot_be_stacked(path):
    folder = Folder(path, BFLOAT16).gptq(act_order=True)
    folder.config |= {"rope_theta": 100.0, "rope_scaling": LLAMA3}
    usual = waves(100.0)
    return folder, usual * np.interp(32 * usual / (2 * np.pi), [1, 4], [1 / 8, 1])


def qwen2_with_biases(path):
    folder = Folder(path).awq()
    folder.config |= {"model_type": "qwen2", "architectures": ["Qwen2ForCausalLM"]}
    folder.config |= {"sliding_window": 2, "use_sliding_window": False}
    folder.config["rope_parameters"] = {"rope_type": "default", "rope_theta": 1e6}
    for layer in folder.layers:
        if layer.endswith(("q_proj", "k_proj", "v_proj")):
            bias = np.linspace(-1, 1, len(folder.floats[f"{layer}.weight"]), dtype=np.float16)
            folder.tensors[f"{layer}.bias"] = folder.floats[f"{layer}.bias"] = bias
    return folder, waves(1e6)


def a_quantized_table_that_is_also_the_head(path):
    folder, table = Folder(path, np.float32).compressed(), "model.embed_tokens"
    folder.store(table, compressed_tensors(folder.plain(table, 8), 8))
    folder.settings["config_groups"]["group_1"] = config_group(8, "Embedding")
    folder.config["tie_word_embeddings"] = True
    del folder.tensors["lm_head.weight"], folder.floats["lm_head.weight"]
    return folder, waves(1e4)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize(
    "make",
    [
        llama3_whose_layers_cannot_be_stacked,
        qwen2_with_biases,
        a_quantized_table_that_is_also_the_head,
    ],
)
def test_logits_and_tokens(tmp_path, device, make):
    open_context(device)
    folder, frequencies = make(tmp_path / "model")
    result = run(folder, "--device", device, "--tokens", 8, "--logits", tmp_path / "logits")
    assert result.returncode == 0, result.stderr
    generated = [int(word) for word in result.stdout.split()]
    expected = reference(folder, PROMPT + generated[:-1], frequencies)
    logits = np.fromfile(tmp_path / "logits", np.float32).reshape(expected.shape)
    np.testing.assert_allclose(logits, expected, rtol=0, atol=1e-3)
    assert generated == expected[-8:].argmax(axis=1).tolist()


def test_it_stops_at_an_end_token(tmp_path):
    folder = Folder(tmp_path).gptq()
    first = run(folder, "--tokens", 1).stdout
    for end in (int(first), [287, int(first)]):
        folder.config["eos_token_id"] = end
        assert run(folder).stdout == first


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"model_type": "gemma"}, "model_type is gemma"),
        ({"hidden_act": "gelu"}, "hidden_act is gelu"),
        ({"rope_scaling": {"type": "yarn"}}, "rope_scaling/type is yarn"),
        ({"rope_parameters": {"rope_type": "llama3"}}, "original_max_position_embeddings must"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ({"model_type": "mistral", "sliding_window": 8}, "sliding_window"),
        ({"num_attention_heads": 0}, "num_attention_heads must"),
        ({"num_key_value_heads": 4}, "k_proj does not have the shape"),
        ({"num_hidden_layers": 3}, "no model.layers.2.input_layernorm.weight"),
        ({"num_hidden_layers": 1}, "has model.layers.1."),
    ],
)
def test_what_it_does_not_compute_is_refused_by_name(tmp_path, settings, cause):
    folder = Folder(tmp_path).gptq()
    folder.config |= settings
    result = run(folder, "--device", "cpu")
    assert (result.returncode, result.stdout) == (1, "")
    assert cause in result.stderr


@pytest.mark.parametrize(("token", "cause"), [(288, "outside the vocabulary"), ("a", "'a' is not")])
def test_a_bad_token_is_refused(tmp_path, token, cause):
    assert cause in run(Folder(tmp_path).gptq(), "--device", "cpu", prompt=[token]).stderr
