"""Tiny models in FP8, MXFP4, NVFP4 and NF4, from their folders through transformers."""

import copy
import json

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file, save_file

import float_layouts as make
import qkernels
from model_support import TOKENS, distance, generate, need, tiny
from qkernels._command.main import main
from qkernels.torch import Linear, from_pretrained
from test_mixtures import experts_of, mixture

pytestmark = pytest.mark.filterwarnings("ignore:.*asks for quantized activations")

FP8 = {"quant_method": "fp8", "weight_block_size": [128, 128]}


def quantized_folder(model, path, config, quantize):
    """`quantize` gives the tensors that replace a float one, and their matrix; or None.

    Returns the model of those matrices.
    """
    model.save_pretrained(path)
    file = path / "model.safetensors"
    floats, stored = load_file(file), {}
    for name, tensor in floats.items():
        replaced, floats[name] = quantize(name, tensor) or ({name: tensor}, tensor)
        stored |= replaced
    save_file({name: np.ascontiguousarray(t) for name, t in floats.items()}, file, {"format": "pt"})
    reference = copy.deepcopy(type(model).from_pretrained(path))  # apart from the file
    save_file(stored, file)
    settings = json.loads((path / "config.json").read_text()) | {"quantization_config": config}
    (path / "config.json").write_text(json.dumps(settings))
    return reference


def projections(maker, rng, ends=("_proj.weight", "_mqa.weight")):
    def quantize(name, tensor):
        if not name.endswith(ends):
            return None
        tensors, matrix = maker(rng, *tensor.shape)
        return {name.removesuffix("weight") + role: t for role, t in tensors.items()}, matrix

    return quantize


def assert_generates_as(reference, path, device):
    model = from_pretrained(path, device, torch.float32)
    assert distance(model, reference) < 1e-4
    assert generate(model) == generate(reference)
    return model


def test_nvfp4_of_modelopt(device, tmp_path, rng):
    def with_a_scale_of_the_cache(rng, n, k):
        tensors, matrix = make.nvfp4(rng, n, k)
        return tensors | {"k_scale": np.float32([2]), "k_bias": np.float32([3])}, matrix

    config = {"quant_method": "modelopt_fp4", "quant_algo": "NVFP4"}
    layers = projections(with_a_scale_of_the_cache, rng)
    reference = quantized_folder(tiny(), tmp_path, config, layers)
    assert_generates_as(reference, tmp_path, device)


def test_deepseek_in_fp8_blocks(device, tmp_path, rng):
    model = mixture("DeepseekV3")
    reference = quantized_folder(model, tmp_path, FP8, projections(make.fp8, rng))
    assert experts_of(assert_generates_as(reference, tmp_path, device))


def test_a_layer_for_multi_token_prediction_is_passed_over(tmp_path, rng):
    def quantize(name, tensor):
        stored, matrix = projections(make.fp8, rng)(name, tensor) or ({name: tensor}, tensor)
        extra = {key.replace("layers.1.", "layers.61."): t.copy() for key, t in stored.items()}
        return stored | extra, matrix

    reference = quantized_folder(mixture("DeepseekV3"), tmp_path, FP8, quantize)
    assert_generates_as(reference, tmp_path, "cpu")


def test_a_quantized_router(tmp_path, rng):
    layers = projections(make.fp8, rng, ("_proj.weight", "mlp.gate.weight"))
    reference = quantized_folder(mixture("Qwen3Moe"), tmp_path, FP8, layers)
    assert_generates_as(reference, tmp_path, "cpu")


def test_codes_never_fill_a_stack_of_floats(tmp_path, rng):
    def quantize(name, tensor):
        if not name.endswith("experts.down_proj"):
            return projections(make.fp8, rng)(name, tensor)
        return {name: tensor.astype(np.int8), f"{name}_factors": np.float32([2])}, tensor

    quantized_folder(mixture("GptOss"), tmp_path, FP8, quantize)
    with pytest.raises(qkernels.Error, match="down_proj holds int8 codes"):
        from_pretrained(tmp_path, "cpu")


def test_gpt_oss_in_mxfp4(device, tmp_path, rng):
    def quantize(name, stack):
        if not name.endswith(("experts.gate_up_proj", "experts.down_proj")):
            return None
        count, k, n = stack.shape
        tensors, matrix = make.mxfp4(rng, count * n, k)
        stored = {
            f"{name}_blocks": tensors["weight_packed"].reshape(count, n, -1, 16),
            f"{name}_scales": tensors["weight_scale"].reshape(count, n, -1),
        }
        return stored, matrix.reshape(count, n, k).transpose(0, 2, 1)

    reference = quantized_folder(mixture("GptOss"), tmp_path, {"quant_method": "mxfp4"}, quantize)
    assert experts_of(assert_generates_as(reference, tmp_path, device))


def test_a_bitsandbytes_folder_generates_and_trains_through_peft(device, tmp_path, rng):
    config = {"quant_method": "bitsandbytes", "load_in_4bit": True}
    reference = quantized_folder(tiny(), tmp_path, config, projections(make.bnb, rng))
    model = assert_generates_as(reference, tmp_path, device)
    assert isinstance(model.model.layers[0].mlp.up_proj, Linear)

    peft = need("peft")
    losses = []
    for base in (peft.prepare_model_for_kbit_training(model), reference):
        torch.manual_seed(1)
        adapted = peft.get_peft_model(base, peft.LoraConfig(r=4, target_modules="all-linear"))
        tokens, optimizer = TOKENS.to(base.device), torch.optim.SGD(adapted.parameters(), 0.5)
        for _ in range(4):
            loss = adapted(tokens, labels=tokens).loss
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
    assert losses[3] < losses[0] - 0.1
    assert losses[:4] == pytest.approx(losses[4:], rel=1e-3)


@pytest.mark.parametrize("format", ["fp8", "mxfp4", "nvfp4"])
def test_transformers_alone_reads_the_commands_formats(tmp_path, format):
    need("compressed_tensors")
    model = tiny().bfloat16()
    model.save_pretrained(tmp_path / "floats")
    assert (
        main(["quantize", str(tmp_path / "floats"), str(tmp_path / "made"), "--format", format])
        == 0
    )
    theirs = type(model).from_pretrained(tmp_path / "made")
    ours = from_pretrained(tmp_path / "made", "cpu")
    assert distance(theirs, ours) < 0.015 < distance(model, ours)


def test_experts_that_transformers_alone_would_misread_are_kept_from_it(tmp_path, capsys):
    need("compressed_tensors")
    model = tiny("MixtralForCausalLM", num_local_experts=2, num_key_value_heads=4)
    model.save_pretrained(tmp_path / "floats")
    command = ["quantize", str(tmp_path / "floats"), str(tmp_path / "made"), "--format"]
    assert main([*command, "nvfp4"]) == 0
    assert experts_of(from_pretrained(tmp_path / "made", "cpu"))
    with pytest.raises(ValueError, match=r"qkernels\.torch\.from_pretrained"):
        type(model).from_pretrained(tmp_path / "made")
    assert main([*command, "nf4"]) == 1
    assert "a folder of bitsandbytes cannot hold" in capsys.readouterr().err
