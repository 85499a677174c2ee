"""Compares the program that QKERNELS_ENGINE names with a Llama in numpy, on tiny models."""

import os
import subprocess

import numpy as np
import pytest

from folders import DEPTH, WIDTH, Folder, compressed_tensors, config_group
from ggml_blocks import matrix_of, random_blocks
from gguf_files import quantized, write_gguf
from support import BFLOAT16, open_context

PROMPT = [3, 200, 17, 17, 5]
HEADS, HEAD_DIM = 4, WIDTH // 4
LLAMA3 = {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
LLAMA3 |= {"rope_type": "llama3", "original_max_position_embeddings": 32}


def run(folder, *options, prompt=PROMPT):
    command = [os.environ["QKERNELS_ENGINE"], *options, folder.save(), *prompt]
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=300)


def reference(folder, tokens, frequencies):
    head_dim = 2 * len(frequencies)
    floats = {name: tensor.astype(float) for name, tensor in folder.floats.items()}
    floats.setdefault("lm_head.weight", floats["model.embed_tokens.weight"])
    turn = np.exp(1j * np.outer(range(len(tokens)), frequencies))[:, None]

    def linear(name, x):
        return x @ floats[f"{name}.weight"].T + floats.get(f"{name}.bias", 0)

    def norm(name, x):
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6) * floats[f"{name}.weight"]

    def heads(name, x):
        y = linear(name, x).reshape(len(x), -1, head_dim)
        return y.repeat(HEADS // y.shape[1], axis=1)

    def rotated(x):
        return (x[..., : head_dim // 2] + 1j * x[..., head_dim // 2 :]) * turn

    hidden = floats["model.embed_tokens.weight"][tokens]
    for layer in (f"model.layers.{i}" for i in range(DEPTH)):
        x = norm(f"{layer}.input_layernorm", hidden)
        q, k, v = (heads(f"{layer}.self_attn.{each}_proj", x) for each in "qkv")
        scores = np.einsum("thd,shd->hts", rotated(q), rotated(k).conj()).real / head_dim**0.5
        shares = np.tril(np.exp(scores))
        mixed = np.einsum("hts,shd->thd", shares / shares.sum(-1, keepdims=True), v)
        hidden = hidden + linear(f"{layer}.self_attn.o_proj", mixed.reshape(hidden.shape))
        x = norm(f"{layer}.post_attention_layernorm", hidden)
        gate, up = (linear(f"{layer}.mlp.{each}_proj", x) for each in ("gate", "up"))
        hidden = hidden + linear(f"{layer}.mlp.down_proj", gate / (1 + np.exp(-gate)) * up)
    return linear("lm_head", norm("model.norm", hidden))


def waves(theta, head_dim=HEAD_DIM):
    return theta ** -np.linspace(0, 1, head_dim // 2, endpoint=False)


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


class GgufFile:
    """A model 512 wide, in the types of Q4_K_M. `floats` has it as Hugging Face would."""

    def __init__(self, path, family):
        self.path, self.rng = path, np.random.default_rng(1)
        sizes = {"embedding_length": 512, "feed_forward_length": 256, "block_count": DEPTH}
        sizes |= {"attention.head_count": HEADS, "attention.head_count_kv": HEADS // 2}
        sizes |= {"attention.layer_norm_rms_epsilon": 1e-6, "rope.freq_base": 100.0}
        self.config = {f"{family}.{name}": size for name, size in sizes.items()}
        self.config["general.architecture"] = family
        self.tensors, self.floats = {}, {}
        self.add("token_embd", "model.embed_tokens", "Q6_K", 288, 512)
        self.add_norm("output_norm", "model.norm")
        for i in range(DEPTH):
            ours, theirs = f"blk.{i}.", f"model.layers.{i}."
            self.add_norm(ours + "attn_norm", theirs + "input_layernorm")
            self.add_norm(ours + "ffn_norm", theirs + "post_attention_layernorm")
            for name, module, *form in [
                ("attn_q", "self_attn.q", "Q4_K", 512, 512),
                ("attn_k", "self_attn.k", "Q4_K", 256, 512),
                ("attn_v", "self_attn.v", "Q6_K" if i else "Q4_K", 256, 512),
                ("attn_output", "self_attn.o", "Q4_K", 512, 512),
                ("ffn_gate", "mlp.gate", "Q4_K", 256, 512),
                ("ffn_up", "mlp.up", "Q4_K", 256, 512),
                ("ffn_down", "mlp.down", "Q6_K", 512, 256),
            ]:
                matrix = self.add(ours + name, f"{theirs}{module}_proj", *form)
                if family == "llama" and name in ("attn_q", "attn_k"):
                    matrix[:] = matrix.reshape(-1, 64, 2, 512).swapaxes(1, 2).reshape(-1, 512)

    def add(self, name, module, ggml_type, n, k):
        blocks = random_blocks(self.rng, ggml_type, n, k, largest=0.2)
        self.tensors[f"{name}.weight"] = quantized(ggml_type, blocks)
        return self.floats.setdefault(f"{module}.weight", matrix_of(blocks, ggml_type))

    def add_norm(self, name, module):
        gain = self.rng.uniform(0.5, 1.5, 512).astype(np.float32)
        self.tensors[f"{name}.weight"] = self.floats[f"{module}.weight"] = gain

    def save(self):
        return write_gguf(self.path, self.config, self.tensors)


def llama3_in_gguf(path):
    file, divisors = GgufFile(path, "llama"), np.linspace(1, 8, 64, dtype=np.float32)
    file.tensors["rope_freqs.weight"] = divisors
    file.add("output", "lm_head", "Q8_0", 288, 512)
    return file, waves(100.0, 128) / divisors


def qwen2_in_gguf(path):
    file, bias = GgufFile(path, "qwen2"), np.linspace(-1, 1, 256, dtype=np.float32)
    file.tensors["blk.0.attn_k.bias"] = file.floats["model.layers.0.self_attn.k_proj.bias"] = bias
    return file, waves(100.0, 128)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize(
    "make",
    [
        llama3_whose_layers_cannot_be_stacked,
        qwen2_with_biases,
        a_quantized_table_that_is_also_the_head,
        llama3_in_gguf,
        qwen2_in_gguf,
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
        ({"is_causal": False}, "is_causal is false"),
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


@pytest.mark.parametrize(
    ("metadata", "cause"),
    [
        ({"general.architecture": "gemma"}, "general.architecture is gemma"),
        ({"llama.rope.scaling.type": "yarn"}, "scaling.type is yarn"),
        ({"llama.rope.scale_linear": 2.0}, "scale_linear is not 1"),
        ({"llama.rope.dimension_count": 64}, "dimension_count is not a whole head"),
        ({"llama.rope.scaling.attn_factor": 2.0}, "attn_factor is not 1"),
        ({"llama.attention.causal": False}, "causal is false"),
        ({"llama.block_count": 1}, "has blk.1."),
    ],
)
def test_so_is_such_metadata_of_gguf(tmp_path, metadata, cause):
    file = GgufFile(tmp_path / "model.gguf", "llama")
    file.config |= metadata
    assert cause in run(file, "--device", "cpu").stderr


@pytest.mark.parametrize(("token", "cause"), [(288, "outside the vocabulary"), ("a", "'a' is not")])
def test_a_bad_token_is_refused(tmp_path, token, cause):
    assert cause in run(Folder(tmp_path).gptq(), "--device", "cpu", prompt=[token]).stderr
