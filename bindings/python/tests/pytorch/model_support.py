"""Tiny transformers models, and how to compare them."""

import pytest
import torch

from folders import VOCABULARY

transformers = pytest.importorskip("transformers", reason="NOT TESTED WITH transformers")

TOKENS = torch.tensor([[5, 17, 200, 3, 99, 42]])


def need(package):
    return pytest.importorskip(package, reason=f"NOT TESTED WITH {package}")


def tiny(family="LlamaForCausalLM", **settings):
    """With new random weights each time."""
    kind = getattr(transformers, family)
    sizes = {"hidden_size": 64, "intermediate_size": 192, "num_attention_heads": 4}
    sizes |= {"num_hidden_layers": 2, "vocab_size": VOCABULARY}
    return kind(kind.config_class(**sizes | settings)).eval()


def float_model(folder):
    """The model that a folder stands for, in float32."""
    sizes = {name: value for name, value in folder.config.items() if isinstance(value, int)}
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**sizes))
    floats = {name: torch.from_numpy(value.astype("f")) for name, value in folder.floats.items()}
    model.load_state_dict(floats)
    return model.eval()


@torch.no_grad()
def logits(model):
    device = "cpu" if model.device.type == "meta" else model.device
    return model(TOKENS.to(device))[0].float().cpu()


def distance(model, reference):
    expected = logits(reference)
    return (logits(model) - expected).norm() / expected.norm()


def generate(model, **options):
    tokens = TOKENS.to(model.device)
    return model.generate(tokens, min_new_tokens=8, max_new_tokens=8, **options).tolist()
