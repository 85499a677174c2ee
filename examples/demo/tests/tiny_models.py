"""Writes tiny random models as Hugging Face folders, and opens the devices to run them on."""

import json
import os

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

import qkernels

WIDTH, INNER, DEPTH, VOCABULARY, MAX_TOKENS = 48, 80, 2, 258, 96
DEVICES = ["cpu", "cuda:0"]


def context_on(device):
    try:
        return qkernels.Context(device)
    except qkernels.Error as error:
        if device == "cpu" or os.environ.get("QKERNELS_REQUIRE_CUDA") == "1":
            raise
        pytest.skip(f"NOT TESTED ON {device}: {error}")


def _llama():
    config = {
        "model_type": "llama",
        "hidden_size": WIDTH,
        "intermediate_size": INNER,
        "num_hidden_layers": DEPTH,
        "num_attention_heads": 6,
        "num_key_value_heads": 2,
        "max_position_embeddings": MAX_TOKENS,
        "rope_theta": 500,
    }
    block = {
        "input_layernorm.weight": (WIDTH,),
        "self_attn.q_proj.weight": (WIDTH, WIDTH),
        "self_attn.k_proj.weight": (WIDTH // 3, WIDTH),
        "self_attn.v_proj.weight": (WIDTH // 3, WIDTH),
        "self_attn.o_proj.weight": (WIDTH, WIDTH),
        "post_attention_layernorm.weight": (WIDTH,),
        "mlp.gate_proj.weight": (INNER, WIDTH),
        "mlp.up_proj.weight": (INNER, WIDTH),
        "mlp.down_proj.weight": (WIDTH, INNER),
    }
    shapes = {f"model.layers.{i}.{name}": block[name] for i in range(DEPTH) for name in block}
    shapes |= dict.fromkeys(["model.embed_tokens.weight", "lm_head.weight"], (VOCABULARY, WIDTH))
    return config, shapes | {"model.norm.weight": (WIDTH,)}, ml_dtypes.bfloat16


def _gpt2():
    config = {
        "model_type": "gpt2",
        "n_embd": WIDTH,
        "n_inner": INNER,
        "n_layer": DEPTH,
        "n_head": 6,
        "n_positions": MAX_TOKENS,
    }
    block = {
        "ln_1": (WIDTH,),
        "attn.c_attn": (WIDTH, 3 * WIDTH),
        "attn.c_proj": (WIDTH, WIDTH),
        "ln_2": (WIDTH,),
        "mlp.c_fc": (WIDTH, INNER),
        "mlp.c_proj": (INNER, WIDTH),
    }
    modules = {f"h.{i}.{name}": block[name] for i in range(DEPTH) for name in block}
    shapes = {"wte.weight": (VOCABULARY, WIDTH), "wpe.weight": (MAX_TOKENS, WIDTH)}
    for name, shape in (modules | {"ln_f": (WIDTH,)}).items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[-1:]}
    return config, shapes, np.float32


def _byte_tokenizer():
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({byte: i for i, byte in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(["<|im_start|>", "<|im_end|>"])
    return tokenizer


def write_model(folder, kind="llama", **settings):
    config, shapes, dtype = {"llama": _llama, "gpt2": _gpt2}[kind]()
    rng = np.random.default_rng(7)
    tensors = {}
    for name, shape in shapes.items():
        is_gain = len(shape) == 1 and name.endswith("weight")
        tensors[name] = rng.normal(is_gain, WIDTH**-0.5, shape).astype(dtype)
    save_file(tensors, folder / "model.safetensors")
    config |= {"vocab_size": VOCABULARY} | settings
    (folder / "config.json").write_text(json.dumps(config, indent=2))
    _byte_tokenizer().save(str(folder / "tokenizer.json"))
    return folder
