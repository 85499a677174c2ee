"""Layers whose codes are not integers are stored and fused like the others."""

import copy
import pickle

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from torch import nn

import qkernels
from model_support import distance, logits, tiny, transformers
from qkernels.torch import Config, Linear, context, from_pretrained, fuse, quantize
from torch_support import assert_same

FORMATS = ["fp8", "mxfp4", "nvfp4", "nf4"]


def gguf_layer(n, k, device="cpu"):
    """Q8_0: each block is a float16 scale and 32 signed bytes."""
    blocks = np.random.default_rng(n).integers(0, 256, (n, k // 32, 34), np.uint8)
    blocks[..., :2] = np.float16([2**-10]).view(np.uint8)
    weights = context(device).pack_weights(
        "gguf", {"weight": blocks.reshape(n, -1)}, ggml_type="Q8_0"
    )
    return Linear.from_weights(weights), blocks.reshape(n, -1)


@pytest.mark.parametrize("name", [*FORMATS, "gguf"])
def test_a_state_loads_whole_or_an_entry_at_a_time(device, tmp_path, name):
    floats, x = nn.Linear(64, 16, False, device), torch.randn(3, 64, device=device)
    layer = (
        gguf_layer(16, 64, device)[0] if name == "gguf" else Linear.from_float(floats, format=name)
    )
    save_file(layer.state_dict(), tmp_path / "state")
    state, integers = load_file(tmp_path / "state"), Linear.from_float(floats)
    integers.load_state_dict(state)
    assert_same(integers(x), layer(x))
    for names in (list(state), reversed(state)):
        empty = Linear(64, 16, False, device)
        for entry in names:
            empty.load_state_dict({entry: state[entry]}, strict=False)
        assert_same(empty(x), layer(x))
    state = {key: value for key, value in state.items() if not key.endswith("_type")}
    with pytest.raises(RuntimeError, match="Missing key"):
        Linear(64, 16, False, device).load_state_dict(state)


@pytest.mark.parametrize("name", FORMATS)
def test_plain_pickle_takes_every_format(device, name):
    layer = Linear.from_float(nn.Linear(64, 16, False, device), format=name)
    x = torch.randn(3, 64, device=device)
    assert_same(pickle.loads(pickle.dumps(layer))(x), layer(x))


def test_the_stored_forms_keep_their_meaning():
    state = {
        "codes": torch.tensor([[1, 7, 10, 0] * 4], dtype=torch.uint8),
        "scales": torch.tensor([[2.0]]).to(torch.float8_e4m3fn),
        "row_factors": torch.tensor([[0.25]]),
        "group_size": torch.tensor(16),
        "code_type": torch.tensor(2),
    }
    layer = Linear(16, 1, bias=False)
    layer.load_state_dict(state)
    assert layer.weight.tolist() == [[0.25, 3, -0.5, 0] * 4]
    layer, blocks = gguf_layer(2, 32)
    assert_same(
        dict(layer.state_dict()), {"codes": torch.tensor(blocks), "ggml_type": torch.tensor(8)}
    )


@pytest.mark.parametrize("name", FORMATS)
def test_a_model_is_quantized_fused_and_saved(tmp_path, name):
    (floats := tiny()).save_pretrained(tmp_path / "floats")
    model = quantize(copy.deepcopy(floats), format=name)
    assert 0 < distance(model, floats) < 0.2
    load_floats = transformers.AutoModelForCausalLM.from_pretrained
    fused = load_floats(tmp_path / "floats", quantization_config=Config(format=name))
    assert fuse(fused) == {}
    assert distance(fused, model) < 1e-4
    fused.save_pretrained(tmp_path / "saved")
    assert_same(logits(from_pretrained(tmp_path / "saved", "cpu")), logits(model))


def test_experts_of_a_float_format(tmp_path):
    floats = tiny("MixtralForCausalLM", num_key_value_heads=2, num_local_experts=2)
    (model := quantize(floats, format="nvfp4")).save_pretrained(tmp_path)
    assert "e2m1" in qkernels.Checkpoint(tmp_path).layers["model.layers.0.self_attn.q_proj"].scheme
    assert_same(logits(from_pretrained(tmp_path, "cpu")), logits(model))


def test_a_model_with_a_gguf_layer_is_saved(tmp_path):
    model = tiny()
    model.lm_head = gguf_layer(288, 64)[0]
    model.save_pretrained(tmp_path)
    assert_same(logits(from_pretrained(tmp_path, "cpu")), logits(model))
