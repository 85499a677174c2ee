"""vLLM's own engine, in this process, generates what qkernels.torch does."""

import subprocess
import sys
from unittest.mock import patch

import numpy as np
import pytest
import torch

import qkernels
from engine_support import SIZES, count_ours, expected, generated
from folders import Folder, compressed_tensors
from qkernels import Weights
from qkernels._command.main import main
from qkernels.torch import context
from support import open_context


def by_the_command(folder, *options):
    out = folder.path.with_name("out")
    assert main(["quantize", str(folder.save()), str(out), "--device=cpu", *options]) == 0
    return out


def with_a_tied_table(folder):
    table = "model.embed_tokens"
    folder.compressed().store(table, compressed_tensors(folder.plain(table, 4), 4))
    folder.settings["config_groups"]["group_0"]["targets"] += ("Embedding",)
    folder.config["tie_word_embeddings"] = True
    del folder.tensors["lm_head.weight"]
    return folder.save()


def with_biases(folder):
    folder.awq().config["attention_bias"] = True
    for layer in (name for name in folder.layers if "attn" in name):
        rows = len(folder.floats[f"{layer}.weight"])
        folder.tensors[f"{layer}.bias"] = np.linspace(-1, 1, rows, dtype="e")
    return folder.save(shards=3)


@pytest.fixture
def folder(tmp_path):
    return Folder(tmp_path / "model", **SIZES)


FOLDERS = {  # with the number of vLLM's layers that must be ours
    "activation order": (lambda folder: folder.gptq(act_order=True).save(), 8),
    "3 bits": (lambda folder: folder.gptq(3, "none", checkpoint_format="gptq_v2").save(), 8),
    "awq": (with_biases, 8),
    "the command's": (by_the_command, 9),
    "fp8": (lambda folder: by_the_command(folder, "--format=fp8"), 9),
    "nf4": (lambda folder: by_the_command(Folder(folder.path, width=128), "--format=nf4"), 8),
    "tied table": (with_a_tied_table, 9),
}


@pytest.mark.parametrize("kind", FOLDERS)
def test_a_folder(engine, folder, kind):
    write, count = FOLDERS[kind]
    llm = engine(path := write(folder))
    assert count_ours(llm.collective_rpc("quant_methods")) == [count]
    assert generated(llm) == expected(path)


@pytest.mark.parametrize(("mode", "first"), [("layerwise", "auto"), ("direct", "dummy")])
def test_reloading_keeps_the_blocks(engine, folder, tmp_path, monkeypatch, mode, first):
    def addresses(model):
        return [one.data_ptr() for name, one in model.named_parameters() if "block" in name]

    def reload(tensors):
        weights = ((name, torch.from_numpy(np.array(one))) for name, one in tensors.items())
        llm.collective_rpc("reload_weights", kwargs={"weights_iterator": weights})

    monkeypatch.setenv("VLLM_RELOAD_MODE", mode)
    llm = engine(path := folder.awq().save(), load_format=first)
    before, old_text = llm.apply_model(addresses), expected(path)
    folder.path = tmp_path / "newer"
    reload(folder.awq().tensors)
    assert generated(llm) == expected(folder.save()) != old_text
    assert llm.apply_model(addresses) == before != [[]]
    del folder.tensors["model.layers.1.self_attn.k_proj.scales"]
    with pytest.raises(qkernels.Error, match=r"1\.self_attn\.k_proj\.scales has not come"):
        reload(folder.tensors)


def test_another_folder_is_reloaded_by_its_own_config_and_must_fit(engine, folder, tmp_path):
    def reload(other):
        llm.collective_rpc("reload_weights", kwargs={"weights_path": str(other.save())})

    llm = engine(folder.gptq().save())
    reload(newer := Folder(tmp_path / "v2", **SIZES).gptq(4, "none", checkpoint_format="gptq_v2"))
    assert generated(llm) == expected(newer.path)
    with pytest.raises(qkernels.Error, match=r"has come with shape \(.*320.*\), but is served"):
        reload(Folder(tmp_path / "wider", **SIZES | {"inner": 320}).gptq())


def test_codes_are_not_cast_into_a_layer_of_floats(engine, folder, monkeypatch):
    from qkernels_vllm._config import Config

    def without_down(config, layer, prefix):
        return usual(config, layer, "" if "down_proj" in prefix else prefix)

    usual = Config.get_quant_method
    monkeypatch.setattr(Config, "get_quant_method", without_down)
    with pytest.raises(qkernels.Error, match="down_proj is quantized, but vLLM builds"):
        engine(by_the_command(folder, "--format=fp8"))


def test_llama_4s_q_and_k_are_refused_under_any_name(engine, folder):
    folder.gptq().config |= {"model_type": "llama4_text", "architectures": ["Llama4ForCausalLM"]}
    folder.config |= {"moe_layers": [], "interleave_moe_layer_step": 100}
    with pytest.raises(qkernels.Error, match=r"rearranges model\.layers\.0\.self_attn\.q_proj"):
        engine(folder.save())


def test_compiled_and_batch_invariant_with_a_folders_activations(engine, folder, monkeypatch):
    monkeypatch.setenv("VLLM_BATCH_INVARIANT", "1")
    monkeypatch.setenv("VLLM_CPU_CI_ENV", "1")  # which spares inductor's half a minute of C++
    graphs = torch._dynamo.utils.counters["stats"]["unique_graphs"]
    group = folder.compressed().settings["config_groups"]["group_0"]
    group["input_activations"] = {"type": "float", "num_bits": 8, "dynamic": True}
    llm = engine(path := folder.save(), enforce_eager=False)
    with patch.object(Weights, "matmul", autospec=True, side_effect=Weights.matmul) as products:
        tokens = generated(llm)
    assert tokens == expected(path)
    assert torch._dynamo.utils.counters["stats"]["unique_graphs"] > graphs
    used = {(call.args[0]._device, call.kwargs["x_precision"]) for call in products.call_args_list}
    assert used == {(context("cpu", batch_invariant=True)._device, "fp8")}


def half_a_stack(folder):
    folder.layers = [name for name in folder.layers if "v_proj" not in name]
    return folder.awq()


def too_few_rows(folder):
    folder.awq().config["num_key_value_heads"] = 4
    return folder


@pytest.mark.parametrize(
    ("alter", "message"),
    [
        (lambda folder: folder, "has no quantized layer"),
        (lambda folder: Folder(folder.path).quip(open_context("cpu")), "has QuIP# layers"),
        (half_a_stack, "v_proj, but only some are quantized"),
        (too_few_rows, r"k_proj has shape \(64, 128\)"),
    ],
)
def test_a_refusal_names_its_cause(engine, folder, alter, message):
    path = alter(folder).save()
    with pytest.raises(qkernels.Error, match=message):
        engine(path)


def test_a_model_that_rearranges_its_weights_is_refused(engine, folder, monkeypatch):
    from vllm.model_executor.model_loader import DefaultModelLoader

    def flipped(*arguments):
        return ((name, one.flip(0)) for name, one in usual(*arguments))

    usual = DefaultModelLoader.get_all_weights
    monkeypatch.setattr(DefaultModelLoader, "get_all_weights", flipped)
    with pytest.raises(qkernels.Error, match=r"vLLM rearranges model\.layers\.0"):
        engine(folder.awq().save())


def test_an_older_vllm_is_named(engine, folder, monkeypatch):
    monkeypatch.setattr("vllm.__version_tuple__", (0, 11, 2))
    with pytest.raises(RuntimeError, match=r"cannot work with vLLM .*install vllm==0\.35\.\*"):
        engine(folder.awq().save())


IDLE = """
import sys, qkernels_vllm
assert not {"numpy", "torch", "vllm"} & sys.modules.keys()
from vllm.model_executor.layers.quantization import QUANTIZATION_METHODS
from vllm.plugins import load_general_plugins
load_general_plugins()
assert "qkernels" in QUANTIZATION_METHODS and "qkernels" not in sys.modules
"""


def test_the_plugin_loads_nothing_until_it_is_asked_for():
    subprocess.run([sys.executable, "-c", IDLE], check=True)
