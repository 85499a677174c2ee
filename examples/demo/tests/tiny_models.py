"""Writes tiny random models as Hugging Face folders."""

import json

import ml_dtypes
import numpy as np
from safetensors.numpy import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from folders import DEPTH, llama, random_floats

WIDTH, INNER, VOCABULARY, MAX_TOKENS = 48, 80, 258, 96
DEVICES = ["cpu", "cuda:0"]


def _llama():
    config, shapes = llama(WIDTH, INNER, heads=6, key_heads=2, vocabulary=VOCABULARY)
    config |= {"max_position_embeddings": MAX_TOKENS, "rope_theta": 500}
    return config, shapes, ml_dtypes.bfloat16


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


def add_tokenizer(folder):
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({byte: i for i, byte in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(["<|im_start|>", "<|im_end|>"])
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


def write_model(folder, kind="llama", **settings):
    config, shapes, dtype = {"llama": _llama, "gpt2": _gpt2}[kind]()
    save_file(random_floats(shapes, dtype, WIDTH**-0.5), folder / "model.safetensors")
    config |= {"vocab_size": VOCABULARY} | settings
    (folder / "config.json").write_text(json.dumps(config, indent=2))
    return add_tokenizer(folder)
