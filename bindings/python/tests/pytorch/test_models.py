"""Whole models: quantized in place, and built from folders."""

import copy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import qkernels.torch
from folders import VOCABULARY, WIDTH, Folder
from model_support import TOKENS, distance, float_model, generate, logits, need, transformers
from qkernels._command.main import main
from qkernels.torch import EmbeddingBag, Linear, from_pretrained, quantize
from support import BFLOAT16, environment, refused, run_examples
from torch_support import BACKENDS, assert_same

UP = "model.layers.0.mlp.up_proj"
METHODS = {
    "gptq": lambda folder: folder.gptq(act_order=True),
    "gptq v2": lambda folder: folder.gptq(3, "none", checkpoint_format="gptq_v2"),
    "awq": Folder.awq,
    "compressed-tensors": Folder.compressed,
    "quip": lambda folder: folder.quip(qkernels.torch.context("cpu")),
    "fused quip": lambda folder: folder.quip(qkernels.torch.context("cpu"), "E8P12RVQ4B", True),
}


def test_quantizing_replaces_each_layer_once():
    shared = nn.Linear(32, 32)
    model = nn.Sequential(nn.EmbeddingBag(9, 32), shared, nn.ReLU(), shared, nn.Linear(32, 5))
    indices = torch.tensor([[1, 2], [8, 0]])
    expected = model(indices)
    assert quantize(model, 8, ignore="4") is model
    assert list(map(type, model)) == [EmbeddingBag, Linear, nn.ReLU, Linear, nn.Linear]
    assert model[1] is model[3]
    assert 0 < (model(indices) - expected).abs().max() < 0.01


def test_a_refusal_names_the_layer_and_leaves_the_model_alone():
    model = nn.Sequential(nn.Linear(8, 8), nn.Linear(8, 8))
    nn.init.constant_(model[1].weight, torch.inf)
    with refused("^1: "):
        quantize(model)
    with refused("'head', which is the whole name of no layer"):
        quantize(model, ignore=["head"])
    assert list(map(type, model)) == [nn.Linear, nn.Linear]
    with refused("use from_float"):
        quantize(model[0])


def test_a_parent_that_reads_its_layers_weights():
    model, x = nn.TransformerEncoderLayer(32, 2, 64, batch_first=True).eval(), torch.randn(1, 3, 32)
    with torch.no_grad():
        assert 0 < (model(x) - quantize(model, 8)(x)).abs().max() < 0.02


@pytest.mark.parametrize("method", METHODS)
def test_a_folder_generates_as_its_dequantized_model_does(device, folder, method):
    reference = float_model(METHODS[method](folder))
    model = from_pretrained(folder.save(shards=2), device)
    assert (model.dtype, model.device) == (torch.float16, torch.device(device))
    assert all(isinstance(model.get_submodule(layer), Linear) for layer in folder.layers)
    assert distance(model, reference) < 1e-2
    model = from_pretrained(folder.path, device, torch.float32)
    assert distance(model, reference) < 1e-4
    assert generate(model) == generate(reference)


def test_no_float_matrix_is_ever_filled(folder):
    class Watch(torch.utils._python_dispatch.TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            result = function(*args, **(kwargs or {}))
            real = isinstance(result, torch.Tensor) and not result.is_meta
            if real and result.is_floating_point() and "empty" not in function.name():
                shapes.add(tuple(result.shape))
            return result

    shapes = set()
    with Watch():
        from_pretrained(folder.awq().save(), "cpu", torch.float32)
    assert {shape for shape in shapes if len(shape) == 2} == {(VOCABULARY, WIDTH)}


def test_a_tied_head_biases_and_settings(folder):
    folder.gptq().config["tie_word_embeddings"] = True
    del folder.tensors["lm_head.weight"]
    folder.floats["lm_head.weight"] = folder.floats["model.embed_tokens.weight"]
    for layer in folder.layers:
        folder.tensors[f"{layer}.bias"] = np.zeros(len(folder.floats[f"{layer}.weight"]), "e")
    folder.tensors[f"{UP}.bias"] += 1
    folder.write_json("generation_config.json", {"eos_token_id": 77})
    model = from_pretrained(folder.save(), "cpu", attn_implementation="eager", use_cache=False)

    reference = float_model(folder)
    reference.get_submodule(UP).bias = nn.Parameter(torch.ones(reference.config.intermediate_size))
    assert distance(model, reference) < 1e-2
    assert [name for name in model.state_dict() if "bias" in name] == [f"{UP}.bias"]
    assert model.lm_head.weight is model.model.embed_tokens.weight
    assert model.generation_config.eos_token_id == 77
    assert (model.config._attn_implementation, model.config.use_cache) == ("eager", False)


def test_a_name_on_the_hub(folder, monkeypatch):
    def download(name, revision, allow_patterns, **_):
        assert all(pattern.endswith((".json", ".safetensors")) for pattern in allow_patterns)
        return {("someone/tiny-AWQ", "v2"): str(folder.path)}[name, revision]

    folder.awq().save()
    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    model = from_pretrained("someone/tiny-AWQ", "cpu", revision="v2")
    assert distance(model, float_model(folder)) < 1e-2
    with refused("someone/else is not a folder, and cannot be had from the Hub"):
        from_pretrained("someone/else")


def test_the_options_that_choose_files_are_obeyed_or_refused(folder, monkeypatch):
    from huggingface_hub.utils import filter_repo_objects

    folder.awq().save()
    hub = {"cache_dir": "cache", "local_files_only": True, "token": False, "revision": None}
    files = ["config.json", "model/config.json", "model/onnx/config.json", "other/a.safetensors"]

    def download(name, allow_patterns, ignore_patterns, **options):
        patterns = {"allow_patterns": allow_patterns, "ignore_patterns": ignore_patterns}
        assert list(filter_repo_objects(files, **patterns)) == ["model/config.json"]
        assert options == hub
        return str(folder.path.parent)

    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    for name in (folder.path.parent, "someone/several"):
        model = from_pretrained(name, "cpu", subfolder="model", **hub)
        assert distance(model, float_model(folder)) < 1e-2
    with refused("variant is 'fp16'", qkernels.Status.UNSUPPORTED):
        from_pretrained(folder.path, "cpu", variant="fp16")


@pytest.mark.parametrize(
    ("alter", "message"),
    [
        (lambda f: f.tensors.pop("model.norm.weight"), "has no model.norm.weight"),
        (lambda f: f.config.update(intermediate_size=96), r"down_proj has shape \(64, 192\)"),
        (lambda f: f.config.update(vocab_size=96), r"embed_tokens.weight has shape \(288, 64\)"),
        (lambda f: f.config.update(num_hidden_layers=1), "has no linear layer model.layers.1"),
        (lambda f: f.config.update(model_type="homemade"), "'homemade', which transformers"),
        (lambda f: f.store("model.act", {"scales": np.ones(3)}), "AWQ's scaling of an activation"),
    ],
)
def test_a_folder_that_does_not_fit_its_model(folder, alter, message):
    alter(folder.awq())
    with pytest.raises(qkernels.Error, match=message):
        from_pretrained(folder.save(), "cpu")


def test_a_float_folder_and_wrong_arguments(folder):
    with refused("has no quantized layer"):
        from_pretrained(folder.save(), "cpu")
    with refused("device and device_map are both given"):
        from_pretrained(folder.awq().save(), "cpu", device_map="auto")
    with pytest.raises(TypeError, match="hiden_size"):
        from_pretrained(folder.path, "cpu", hiden_size=3)


def write_quantized(folder, *options):
    """Returns the folder that `qkernels quantize` makes of a model with a tied head."""
    folder.config["tie_word_embeddings"] = True
    del folder.tensors["lm_head.weight"]
    out = folder.path.with_name("out")
    assert main(["quantize", str(folder.save()), str(out), "--device", "cpu", *options]) == 0
    return out


def test_the_command_and_quantizing_in_memory_give_one_model(device, tmp_path):
    folder = Folder(tmp_path / "model", BFLOAT16)
    loaded = from_pretrained(write_quantized(folder), device)
    model = transformers.AutoModelForCausalLM.from_pretrained(folder.path)
    quantize(model).to(device).tie_weights()
    assert_same(logits(loaded), logits(model))
    assert generate(loaded) == generate(model)


@pytest.mark.parametrize(
    "options", ["", "--bits 8 --zero-points", "--zero-points --ignore lm_head"]
)
def test_transformers_reads_what_the_command_writes(tmp_path, options):
    pytest.importorskip("compressed_tensors", reason="NOT TESTED WITH compressed-tensors")
    out = write_quantized(Folder(tmp_path / "model", np.float32), *options.split())
    theirs = transformers.AutoModelForCausalLM.from_pretrained(out)
    assert distance(from_pretrained(out, "cpu"), theirs) < 1e-5


@pytest.mark.parametrize("family", ["GPTNeoXForCausalLM", "BertForMaskedLM", "BertModel"])
def test_a_head_that_transformers_renames_ties_or_lacks(tmp_path, family):
    pytest.importorskip("compressed_tensors", reason="NOT TESTED WITH compressed-tensors")
    kind, out = getattr(transformers, family), tmp_path / "out"
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2}
    reference = kind(kind.config_class(**sizes, num_hidden_layers=1, vocab_size=VOCABULARY)).eval()
    reference.save_pretrained(tmp_path / "model")
    assert main(["quantize", str(tmp_path / "model"), str(out), "--bits=8", "--device=cpu"]) == 0
    for model in (from_pretrained(out, "cpu"), kind.from_pretrained(out)):
        assert 0 < distance(model, reference) < 0.02


FALCON = {"hidden_size": 64, "num_hidden_layers": 1, "num_attention_heads": 4}
T5 = {"d_model": 64, "d_kv": 16, "d_ff": 64, "num_layers": 1, "decoder_start_token_id": 0}


@pytest.mark.parametrize(
    ("family", "sizes"),
    [
        ("FalconForCausalLM", FALCON),
        ("FalconForCausalLM", FALCON | {"bias": True, "new_decoder_architecture": True}),
        ("T5ForConditionalGeneration", T5),
        ("T5ForConditionalGeneration", T5 | {"feed_forward_proj": "gated-gelu"}),
    ],
)
def test_models_that_read_their_layers_weights(device, tmp_path, family, sizes):
    kind, out = getattr(transformers, family), tmp_path / "out"
    reference = kind(kind.config_class(**sizes, vocab_size=VOCABULARY)).eval()
    reference.save_pretrained(tmp_path / "model")
    assert main(["quantize", str(tmp_path / "model"), str(out), "--bits=8", "--device=cpu"]) == 0
    expected = reference(TOKENS, labels=TOKENS).logits
    for dtype in (torch.float32, torch.float16):
        model, tokens = from_pretrained(out, device, dtype), TOKENS.to(device)
        actual = model(tokens, labels=tokens).logits.float().cpu()
        assert 0 < (actual - expected).norm() < 0.03 * expected.norm()
        assert len(generate(model)[0]) > 8


def test_every_way_of_quantizing_rounds_the_body_of_a_falcon(tmp_path):
    kind, floats, out = transformers.FalconForCausalLM, tmp_path / "floats", tmp_path / "out"
    model = kind(kind.config_class(**FALCON, vocab_size=VOCABULARY, tie_word_embeddings=False))
    model.eval().save_pretrained(floats)
    assert main(["quantize", str(floats), str(out), "--device=cpu"]) == 0
    expected = logits(from_pretrained(out, "cpu"))
    loaded = kind.from_pretrained(floats, quantization_config=qkernels.torch.Config())
    qkernels.torch.quantize(model).save_pretrained(tmp_path / "saved")
    for one in (model, loaded, from_pretrained(tmp_path / "saved", "cpu")):
        assert type(one.transformer.h[0].mlp.dense_h_to_4h) is qkernels.torch.Linear
        assert_same(logits(one), expected)


@pytest.mark.parametrize("method", ["gptq", "fused quip"])
def test_a_model_is_saved_copied_and_moved(device, folder, tmp_path, method):
    model = from_pretrained(METHODS[method](folder).save(), device)
    model.save_pretrained(tmp_path / "saved")
    assert_same(logits(from_pretrained(tmp_path / "saved", device)), logits(model))
    assert distance(copy.deepcopy(model).to("cpu", torch.float32), float_model(folder)) < 1e-4


def test_a_state_fills_a_model_of_empty_layers(device, folder):
    model = quantize(float_model(folder).to(device), 3, 32, symmetric=False)
    with torch.device("meta"):
        empty = quantize(transformers.LlamaForCausalLM(model.config))
    empty.to_empty(device=device).model.rotary_emb = model.model.rotary_emb  # it has no state
    empty.load_state_dict(model.state_dict())
    assert_same(logits(empty), logits(model))


def test_gpt2_with_its_transposed_layers(tmp_path):
    config = transformers.GPT2Config(n_embd=32, n_layer=1, n_head=2, vocab_size=VOCABULARY)
    reference = transformers.GPT2LMHeadModel(config).eval()
    model = quantize(copy.deepcopy(reference), 8)
    assert isinstance(model.transformer.h[0].mlp.c_fc, Linear)
    assert 0 < distance(model, reference) < 0.02
    model.save_pretrained(tmp_path)
    assert_same(logits(from_pretrained(tmp_path, "cpu")), logits(model))


def test_gradients_reach_the_embeddings(device, folder):
    models = from_pretrained(folder.awq().save(), device, torch.float32), float_model(folder)
    for model in models:
        tokens = TOKENS.to(model.device)
        model(tokens, labels=tokens).loss.backward()
    actual, expected = (model.model.embed_tokens.weight.grad.cpu() for model in models)
    assert (actual - expected).norm() < 1e-4 * expected.norm()


def test_generating_with_a_static_cache_and_one_compiled_graph(device, folder):
    model = from_pretrained(folder.gptq(act_order=True).save(), device, torch.float32)
    expected = generate(model)
    mode = None if device == "cpu" else "reduce-overhead"
    compiling = transformers.CompileConfig(fullgraph=True, backend=BACKENDS[device], mode=mode)
    compiling._compile_all_devices = True
    graphs = torch._dynamo.utils.counters["stats"]["unique_graphs"]
    assert generate(model, cache_implementation="static", compile_config=compiling) == expected
    assert torch._dynamo.utils.counters["stats"]["unique_graphs"] == graphs + 1


def test_the_manuals_examples_run(folder, tmp_path):
    need("peft")
    folders = {"FOLDER": folder.awq().save(), "FLOAT_FOLDER": Folder(tmp_path / "float").save()}
    with torch.compiler.set_stance("force_eager"):  # the test above compiles
        assert run_examples("pytorch.md", **folders)["tokens"].shape[1] > 3


def test_the_tensor_parallel_example(device, tmp_path):
    """Two ranks split 96 columns in activation order, so that both begin inside groups."""
    ranks = 2 if device == "cpu" else min(2, torch.cuda.device_count())
    example = Path(__file__).parents[4] / "examples/tensor_parallel/mlp.py"
    launch = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    path = Folder(tmp_path, inner=96).gptq(act_order=True).save()
    arguments = [f"--nproc-per-node={ranks}", example, path, *["--cpu"] * (device == "cpu")]
    output = subprocess.check_output([sys.executable, *launch, *arguments], env=environment())
    assert f"holds range({96 - 96 // ranks}, 96)".encode() in output
    assert f"{ranks} ranks on {'gloo' if device == 'cpu' else 'nccl'} differ".encode() in output
