"""peft's LoRA, and transformers' Trainer."""

import copy

import pytest
import torch
from torch import nn

from model_support import TOKENS, distance, float_model, logits, need, tiny, transformers
from qkernels.torch import Config, Linear, dequantize, from_pretrained, quantize
from support import refused
from torch_support import assert_same

peft = need("peft")


def with_lora(model, **options):
    """Its adapter is random, so that losing it shows."""
    options = {"target_modules": "all-linear", "init_lora_weights": False} | options
    return peft.get_peft_model(model, peft.LoraConfig(r=4, **options))


@pytest.mark.parametrize("options", [{}, {"use_dora": True}])
def test_lora_trains_saves_and_loads(device, folder, tmp_path, options):
    base = from_pretrained(folder.awq().save(), device, torch.float32)
    model, tokens = (
        with_lora(copy.deepcopy(base), init_lora_weights=True, **options),
        TOKENS.to(device),
    )
    optimizer, losses = torch.optim.Adam(model.parameters(), 1e-2), []
    for _ in range(5):
        losses.append(model(tokens, labels=tokens).loss)
        optimizer.zero_grad()
        losses[-1].backward()
        optimizer.step()
    assert losses[-1] < 0.7 * losses[0]
    model.save_pretrained(tmp_path / "adapter")
    assert_same(logits(peft.PeftModel.from_pretrained(base, tmp_path / "adapter")), logits(model))


@pytest.mark.parametrize("safe", [False, True])
def test_merging_is_refused_until_the_model_is_dequantized(safe):
    model = with_lora(quantize(tiny()))
    expected = copy.deepcopy(model)
    with refused("call qkernels.torch.dequantize"):
        model.merge_and_unload(safe_merge=safe)
    assert_same(logits(model), logits(expected))
    assert distance(dequantize(model).merge_and_unload(safe_merge=safe), expected) < 1e-5


@pytest.mark.parametrize("family", ["LlamaForCausalLM", "GPT2LMHeadModel"])
@pytest.mark.filterwarnings("ignore:fan_in_fan_out")
def test_adapters_stay_floats_that_train(family):
    model = with_lora(tiny(family, tie_word_embeddings=False), modules_to_save=["lm_head"]).eval()
    reference, trained = copy.deepcopy(model), [p for p in model.parameters() if p.requires_grad]
    quantize(model, 8)
    for name, module in model.named_modules():
        if isinstance(module, nn.Linear):
            assert isinstance(module, Linear) == name.endswith(("base_layer", "original_module"))
    assert 0 < distance(model, reference) < 0.02
    model(TOKENS, labels=TOKENS).loss.backward()
    assert all(parameter.grad.any() for parameter in trained)
    assert distance(dequantize(model).merge_and_unload(), reference) < 0.02


def test_a_head_trains_whole_only_as_floats():
    with refused("lm_head.modules_to_save.default is quantized, so it cannot be trained"):
        with_lora(quantize(tiny()), modules_to_save=["lm_head"])
    base = quantize(tiny())
    base.lm_head = dequantize(base.lm_head)
    with_lora(base, modules_to_save=["lm_head"])(TOKENS, labels=TOKENS).loss.backward()
    assert base.lm_head.modules_to_save.default.weight.grad.any()


@pytest.mark.parametrize("is_float", [False, True])
@pytest.mark.filterwarnings("error:.* is an adapter")
def test_an_adapter_beside_the_weights_is_applied(folder, is_float):
    (folder if is_float else folder.awq()).save()
    reference = with_lora(float_model(folder))
    reference.save_pretrained(folder.path)
    if is_float:
        options = {"quantization_config": Config(8), "dtype": torch.float32}
        model = transformers.AutoModelForCausalLM.from_pretrained(folder.path, **options)
    else:
        model = from_pretrained(folder.path, "cpu", torch.float32)
    assert distance(model, reference) < 0.05


@pytest.mark.parametrize("adapt", [with_lora, lambda model: model], ids=["LoRA", "norms and table"])
def test_trainer_resumes_with_the_same_loss(folder, tmp_path, adapt):
    def losses(name, checkpoint=None):
        arguments = transformers.TrainingArguments(
            tmp_path / name,
            max_steps=4,
            save_steps=2,
            logging_steps=1,
            learning_rate=1e-2,
            use_cpu=True,
            gradient_checkpointing=True,
            disable_tqdm=True,
        )
        model = adapt(from_pretrained(folder.path, "cpu", torch.float32))
        samples = [{"input_ids": TOKENS[0], "labels": TOKENS[0]}]
        trainer = transformers.Trainer(model, arguments, train_dataset=samples)
        trainer.train(checkpoint)
        return [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]

    folder.awq().save()
    whole = losses("whole")
    assert whole[-1] < whole[0]
    assert losses("resumed", str(tmp_path / "whole/checkpoint-2")) == pytest.approx(whole)
