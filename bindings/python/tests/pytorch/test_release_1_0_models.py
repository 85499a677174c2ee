"""What release 1.0 stored gives the results that it gave there. See release_1_0/write.py."""

from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from torch import nn
from torch.testing import assert_close

from model_support import transformers
from qkernels.torch import EmbeddingBag, Linear, from_pretrained, quantize
from torch_support import assert_same

STORED = Path(__file__).parents[1] / "release_1_0"
RESULTS = load_file(STORED / "results.safetensors")


def assert_same_logits(model, name):
    with torch.no_grad():
        logits = model(RESULTS["tokens"].to(model.device)).logits
    assert_close(logits.cpu(), RESULTS[name], rtol=0, atol=1e-5)


def test_a_state_loads_and_is_saved_again_unchanged(device):
    state = load_file(STORED / "state.safetensors")
    names = {key.partition(".")[0] for key in state} - {"table"}
    modules = nn.ModuleDict({name: Linear(48, 16, device=device) for name in names})
    modules["table"] = EmbeddingBag(20, 48, device=device)
    modules.load_state_dict(state)
    bag = modules["table"](RESULTS["tokens"].to(device))
    for name in names:
        assert_close(modules[name](bag).cpu(), RESULTS[f"state.{name}"], rtol=0, atol=1e-4)
    assert_same({key: value.cpu().clone() for key, value in modules.state_dict().items()}, state)


@pytest.mark.parametrize(
    "name", ["saved_integers", "saved_tied_codebook", "command_defaults", "command_tied"]
)
def test_a_folder_loads_and_can_be_saved_again(device, tmp_path, name):
    model = from_pretrained(STORED / name, device, torch.float32)
    assert_same_logits(model, name)
    model.save_pretrained(tmp_path)
    assert_same_logits(from_pretrained(tmp_path, device, torch.float32), name)


@pytest.mark.parametrize("name", ["saved_integers", "saved_tied_codebook"])
def test_the_state_of_a_model_loads_over_the_present_defaults(name):
    config = transformers.AutoConfig.from_pretrained(STORED / name)
    model = quantize(transformers.LlamaForCausalLM(config))
    model.load_state_dict(load_file(STORED / name / "model.safetensors"))
    assert_same_logits(model, name)
