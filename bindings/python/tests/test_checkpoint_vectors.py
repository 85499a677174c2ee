"""Golden vectors, each saved as a folder with the config that its writer gave it."""

import json

import numpy as np
from safetensors.numpy import save_file

import qkernels
from support import open_context
from vectors import assert_expected, each_vector, load

LAYER = "model.layers.0.self_attn.qkv_proj"
HEADS = {"hidden_size": 128, "num_attention_heads": 4, "num_key_value_heads": 1}  # of the fused one


def load_as_folder(folder, tensors, config):
    stored = {f"{LAYER}.{name}": tensors[name] for name in tensors.keys() - {"expected", "x"}}
    save_file(stored, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config))
    layers = qkernels.load_checkpoint(folder, open_context("cpu"))
    assert layers.keys() - {f"{LAYER}.bias"} == {LAYER}
    assert qkernels.Checkpoint(folder).layers[LAYER].shape == layers[LAYER].shape
    return layers


@each_vector("gptq", "awq", "ct")
def test_integer_weights(tmp_path, path, recwarn):
    tensors, metadata = load(path)
    config = {"quantization_config": json.loads(metadata["config"])}
    assert_expected(
        load_as_folder(tmp_path, tensors, config)[LAYER].dequantize(), tensors, metadata
    )
    assert len(recwarn) == ("v1auto" in path.name and "zero0" in path.name)


@each_vector("quiplayer")
def test_quip_layers(tmp_path, path):
    tensors, metadata = load(path)
    layers = load_as_folder(tmp_path, tensors, json.loads(metadata["config"]) | HEADS)
    y = layers[LAYER].matmul(tensors["x"].astype(np.float32), layers.get(f"{LAYER}.bias"))
    assert_expected(y, tensors, metadata)
