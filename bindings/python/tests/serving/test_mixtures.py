"""A mixture of experts, in one of the models that vLLM implements itself."""

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from engine_support import count_ours, expected, generated
from qkernels._command.main import main


def write_mixture(path, seed):
    """The experts matter, since their weights are the largest. Two ranks cut a group in half."""
    torch.manual_seed(seed)
    config = transformers.Qwen3MoeConfig(
        vocab_size=288,
        hidden_size=64,
        moe_intermediate_size=96,
        num_hidden_layers=2,
        num_attention_heads=2,
        num_key_value_heads=2,
        num_experts=4,
        num_experts_per_tok=2,
        initializer_range=0.3,
    )
    transformers.Qwen3MoeForCausalLM(config).save_pretrained(path / "float")
    assert main(["quantize", str(path / "float"), str(path / "out"), "--device=cpu"]) == 0
    return path / "out"


@pytest.mark.parametrize(
    ("ranks", "splits_experts"),
    [(1, False), (2, False), (2, True)],
    ids=["one rank", "split width", "split experts"],
)
def test_experts_generate_and_reload(engine, tmp_path, ranks, splits_experts):
    first, second = (write_mixture(tmp_path / str(seed), seed) for seed in (1, 2))
    llm = engine(first, tensor_parallel_size=ranks, enable_expert_parallel=splits_experts)
    methods = llm.collective_rpc("quant_methods")
    assert count_ours(methods, "QkernelsMoEMethod") == [2] * ranks
    assert count_ours(methods) == [5] * ranks
    assert generated(llm) == expected(first)
    llm.collective_rpc("reload_weights", kwargs={"weights_path": str(second)})
    assert generated(llm) == expected(second) != expected(first)


def test_experts_under_other_names_than_vllm_expects(engine, tmp_path):
    """As Granite's are. vLLM would skip their tensors, and leave its own uninitialized."""
    path = write_mixture(tmp_path, 1)
    text, file = expected(path), path / "model.safetensors"
    tensors = {name: tensor.clone() for name, tensor in load_file(file).items()}
    for old, new in {"gate_proj": "w1", "up_proj": "w3", "down_proj": "w2"}.items():
        tensors = {name.replace(old, new): tensor for name, tensor in tensors.items()}
    save_file(tensors, file)
    assert generated(engine(path)) == text
