"""transformers builds, places and saves the model."""

import copy
import json
import subprocess
import sys
import weakref

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import vectors
from folders import GROUP_SIZE, Folder, compressed_tensors
from model_support import TOKENS, distance, float_model, logits, need, tiny, transformers
from qkernels.torch import Config, Embedding, Linear, from_pretrained, quantize
from support import refused
from torch_support import assert_same

load = transformers.AutoModelForCausalLM.from_pretrained
T5 = {"d_kv": 16, "d_ff": 64, "decoder_start_token_id": 0}
SHARED = vectors.FOLDER.with_name("folders")


@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize("scheme", [{}, {"bits": 8, "group_size": -1, "ignore": "*.up_proj"}])
def test_a_config_quantizes_while_transformers_loads(tmp_path, tied, scheme):
    tiny(tie_word_embeddings=tied, attention_bias=True).save_pretrained(tmp_path)
    model = load(tmp_path, quantization_config=Config(**scheme))
    assert isinstance(model.lm_head, Linear)
    assert_same(logits(model), logits(quantize(load(tmp_path), **scheme)))
    assert_same(logits(model.half().float()), logits(copy.deepcopy(model)))


def test_a_layers_floats_are_gone_before_the_next_is_read(tmp_path, monkeypatch):
    def from_float(module, *scheme):
        assert not any(weight() is not None for weight in seen)
        seen.append(weakref.ref(module.weight.untyped_storage()))
        return original(module, *scheme)

    tiny().save_pretrained(tmp_path)
    seen, original = [], Linear.from_float
    monkeypatch.setattr(Linear, "from_float", from_float)
    load(tmp_path, quantization_config=Config(), dtype=torch.float16)
    assert len(seen) == 15


def test_a_config_names_the_layer_that_it_cannot_quantize(tmp_path):
    model = tiny()
    model.model.layers[1].mlp.up_proj.weight.data[0, 0] = torch.inf
    model.save_pretrained(tmp_path)
    with refused(r"^model\.layers\.1\.mlp\.up_proj: "):
        load(tmp_path, quantization_config=Config())
    with refused(r"has shape \(288, 64\), but config.json implies \(96, 64\)"):
        load(tmp_path, quantization_config=Config(), vocab_size=96)


@pytest.mark.parametrize("elsewhere", ["disk", "cpu"])
@pytest.mark.parametrize("is_float", [False, True])
def test_a_device_map_offloads_layers_and_saves_them_whole(device, folder, elsewhere, is_float):
    need("accelerate")
    # accelerate offloads to "cpu" from any device that is not that very text.
    main = torch.device(device) if device == elsewhere else device
    places = dict.fromkeys(["model.embed_tokens", "model.layers.0", "model.rotary_emb"], main)
    places |= dict.fromkeys(["model.layers.1", "model.norm", "lm_head"], elsewhere)
    options = {"device_map": places, "offload_folder": folder.path / "disk", "dtype": torch.float32}
    if is_float:
        model = load(folder.save(), quantization_config=Config(), **options)
        reference = quantize(load(folder.path, dtype=torch.float32))
    else:
        model = from_pretrained(folder.gptq(act_order=True).save(), **options)
        reference = float_model(folder)
    assert distance(model, reference) < 1e-4
    assert model.model.layers[1].mlp.up_proj.weight.is_meta
    model.save_pretrained(folder.path / "saved")
    assert distance(from_pretrained(folder.path / "saved", "cpu"), reference) < 1e-4


def test_an_automatic_device_map_counts_quantized_bytes(folder):
    need("accelerate")
    options = {"device_map": "auto", "max_memory": {"cpu": 220_000}}  # the floats take 271,000
    model = from_pretrained(folder.awq().save(), **options)
    assert distance(model, float_model(folder)) < 1e-2
    assert not any(parameter.is_meta for parameter in model.parameters())


def test_a_config_that_json_cannot_hold(tmp_path):
    sizes = {"hidden_size": 64, "num_heads": 8, "head_dim": 16, "n_groups": 1, "state_size": 16}
    config = transformers.Mamba2Config(**sizes, num_hidden_layers=1, vocab_size=288, chunk_size=8)
    model = quantize(transformers.Mamba2ForCausalLM(config).eval())
    model.save_pretrained(tmp_path)
    assert "__float__" in (tmp_path / "config.json").read_text()
    assert_same(logits(from_pretrained(tmp_path, "cpu")), logits(model))


def test_layers_that_transformers_keeps_in_float32(tmp_path):
    reference = tiny("T5ForConditionalGeneration", **T5)
    reference.encoder.block[0].layer[1].DenseReluDense.wo.weight.data *= 1e5
    reference.save_pretrained(tmp_path / "float")
    quantize(copy.deepcopy(reference), 8).save_pretrained(tmp_path / "saved")
    expected = reference.encoder(TOKENS)[0]
    for model in (
        from_pretrained(tmp_path / "saved", "cpu", torch.float16),
        type(reference).from_pretrained(
            tmp_path / "float", dtype=torch.float16, quantization_config=Config(8)
        ),
    ):
        assert model.encoder.block[0].layer[1].DenseReluDense.wo.weight.dtype == torch.float32
        assert (model.encoder(TOKENS)[0] - expected).norm() < 0.05 * expected.norm()


def test_an_embedder_without_a_head_gives_its_body(folder, tmp_path):
    del folder.awq().tensors["lm_head.weight"]
    body = from_pretrained(folder.save(), "cpu")
    assert distance(body, float_model(folder).model) < 1e-2
    body.save_pretrained(tmp_path / "saved")
    assert_same(logits(from_pretrained(tmp_path / "saved", "cpu")), logits(body))


@pytest.mark.parametrize("tied", [False, True])
def test_a_packed_table_stays_quantized(device, folder, tmp_path, tied):
    table = "model.embed_tokens"
    folder.compressed().store(table, compressed_tensors(folder.plain(table, 4), 4))
    folder.settings["config_groups"]["group_0"]["targets"] += ("Embedding",)
    if tied:
        folder.config["tie_word_embeddings"] = True
        del folder.tensors["lm_head.weight"]
        folder.floats["lm_head.weight"] = folder.floats[f"{table}.weight"]
    model = from_pretrained(folder.save(), device, torch.float32)
    assert isinstance(model.get_submodule(table), Embedding)
    assert distance(model, float_model(folder)) < 1e-4
    model.save_pretrained(tmp_path / "saved")
    assert_same(logits(from_pretrained(tmp_path / "saved", device)), logits(model))


def test_files_that_transformers_would_not_find_or_read(folder):
    (folder.awq().save(shards=2) / "model.safetensors.index.json").unlink()
    config = folder.config | {"model_type": "Llama"}
    (folder.path / "config.json").write_text(json.dumps(config), encoding="utf-8-sig")
    assert distance(from_pretrained(folder.path, "cpu"), float_model(folder)) < 1e-2


def test_a_folder_and_a_state_of_release_1_0(folder):
    """They have the plain entries, and no quantization_config."""
    for layer in folder.layers:
        plain = folder.plain(layer, 3)
        del plain["g_idx"]
        folder.store(layer, plain | {"bits": np.array(3), "group_size": np.array(GROUP_SIZE)})
    reference, model = float_model(folder), quantize(float_model(folder), 8, ignore="lm_head")
    assert distance(from_pretrained(folder.save(), "cpu", torch.float32), reference) < 1e-4
    model.load_state_dict(load_file(folder.path / "model.safetensors"))
    assert distance(model, reference) < 1e-4
    with refused("load it with qkernels.torch.from_pretrained"):
        load(folder.path, quantization_config=Config())


def by_hand(model, *names):
    for name in names:
        model.set_submodule(name, Linear.from_float(model.get_submodule(name), 4, 32))
    return model


def test_a_state_from_before_the_first_save_gets_the_folders_form(tmp_path):
    model = by_hand(tiny(), "lm_head")
    model.save_pretrained(tmp_path, state_dict=model.state_dict())
    assert load_file(tmp_path / "model.safetensors").keys() == model.state_dict().keys()
    assert "lm_head.weight_packed" in model.state_dict()
    assert_same(logits(from_pretrained(tmp_path, "cpu")), logits(model))


@pytest.mark.parametrize(
    ("family", "name", "n"),
    [("GPT2LMHeadModel", "transformer.h.0.mlp.c_fc", 256), ("LlamaForCausalLM", "lm_head", 288)],
    ids=["Conv1D", "no bias"],
)
def test_a_layer_unlike_the_architectures_is_saved_for_us_alone(tmp_path, family, name, n):
    model = tiny(family)
    model.set_submodule(name, Linear.from_float(torch.nn.Linear(64, n), 4, 32))
    model.save_pretrained(tmp_path)
    assert "needs qkernels.torch.from_pretrained" in (tmp_path / "config.json").read_text()
    assert_same(logits(from_pretrained(tmp_path, "cpu")), logits(model))


def test_saving_keeps_the_config_object(tmp_path):
    model = by_hand(quantize(tiny(), ignore="lm_head"), "lm_head")
    config = model.config
    model.save_pretrained(tmp_path)
    assert model.config is config


@pytest.mark.parametrize("is_unpickled", [False, True])
def test_saving_is_watched_though_transformers_is_imported_later(monkeypatch, is_unpickled):
    class Later(torch.nn.Module):
        def save_pretrained(self): ...

    monkeypatch.setattr(sys.modules["transformers.modeling_utils"], "PreTrainedModel", Later)
    unwatched = Later.save_pretrained
    if is_unpickled:
        copy.deepcopy(Linear(8, 8))
    else:
        Later().add_module("child", torch.nn.ReLU())
    assert Later.save_pretrained.__wrapped__ is unwatched


ALONE = """
import sys, torch, transformers
results = {}
for folder in sys.argv[2:]:
    try:
        model = transformers.AutoModelForCausalLM.from_pretrained(folder)
        results[folder] = model(torch.tensor([[5, 17, 200, 3, 99, 42]])).logits.detach()
    except Exception as error:
        results[folder] = str(error)
assert "qkernels" not in sys.modules
torch.save(results, sys.argv[1])
"""


@pytest.mark.filterwarnings("error::UserWarning:qkernels._checkpoint.checkpoint")
def test_transformers_alone_loads_a_saved_model_or_names_us(tmp_path):
    need("compressed_tensors")

    def in_part(path, **scheme):
        model = tiny(tie_word_embeddings=True)
        quantize(model.get_submodule(path), **scheme)
        return model

    def loaded(name, method):
        return from_pretrained(method(Folder(tmp_path / name)).save(), "cpu", torch.float32)

    standard = {
        "defaults": quantize(tiny(tie_word_embeddings=True)),
        "mixed": quantize(quantize(tiny(), 3, ignore="*.1.mlp.*"), 8, -1),
        "2 bits": quantize(tiny(tie_word_embeddings=True), 2, 64, ignore="lm_head"),
        "renamed": quantize(tiny("GPTNeoXForCausalLM")),
        "float experts": quantize(
            tiny("MixtralForCausalLM", num_key_value_heads=2), ignore="*.experts"
        ),
        "body": in_part("model"),
        "blocks": in_part("model.layers"),
        "by hand": by_hand(tiny(tie_word_embeddings=True), "model.layers.1.mlp.up_proj", "lm_head"),
        "awq": loaded("from awq", Folder.awq),
    }
    ours = {
        "short group": quantize(tiny(), 4, 128),
        "codebook": quantize(tiny(), codebook="E8P12", ignore="lm_head"),
        "Conv1D": quantize(tiny("GPT2LMHeadModel")),
        "half tied": quantize(tiny("BertLMHeadModel")),
        "reads its weights": quantize(tiny("MambaForCausalLM")),
        "activation order": loaded("from gptq", lambda folder: folder.gptq(act_order=True)),
    }
    for name, model in (standard | ours).items():
        model.save_pretrained(tmp_path / name)
        assert_same(logits(from_pretrained(tmp_path / name, "cpu")), logits(model))
    assert (
        tmp_path / "short group/model.safetensors"
    ).stat().st_size < 180_000  # not a byte a code

    subprocess.run(
        [sys.executable, "-c", ALONE, "results", *standard, *ours], cwd=tmp_path, check=True
    )
    results = torch.load(tmp_path / "results")
    for name, model in standard.items():
        assert not isinstance(results[name], str), (name, results[name])
        assert (results[name] - logits(model)).norm() < 1e-3 * logits(model).norm(), name
    for name in ours:
        assert "qkernels.torch.from_pretrained" in results[name], name


@pytest.mark.parametrize(
    "answer", sorted(SHARED.glob("*/logits.npy")), ids=lambda path: path.parent.name
)
def test_the_folders_of_other_writers(device, answer):
    model, expected = from_pretrained(answer.parent, device, torch.float32), np.load(answer)
    with torch.no_grad():
        actual = model(torch.arange(3, 19, device=device)[None]).logits.cpu().numpy()
    assert np.linalg.norm(actual - expected) < 0.02 * np.linalg.norm(expected)
