"""`qkernels inspect` and `qkernels quantize`."""

import json
import os
import re
import signal

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from safetensors.numpy import load_file

import qkernels
from folders import Folder, compressed_tensors
from qkernels._checkpoint import writing
from qkernels._command.main import main
from support import BFLOAT16, open_context

UP = "model.layers.0.mlp.up_proj"


@pytest.fixture
def folder(tmp_path):
    return Folder(tmp_path / "model")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def quantize(source, out, *options):
    return main(["quantize", str(source), str(out), "--device", "cpu", *options])


def read_config(path):
    return json.loads((path / "config.json").read_text())


def test_inspect_shows_each_layers_scheme_and_size(tmp_path, capsys):
    folder = Folder(tmp_path, width=256, inner=1024).gptq(3, act_order=True)
    assert main(["inspect", str(folder.save(shards=2))]) == 0
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    scheme = "GPTQ v1, 3 bits in groups of 32, with zero points, activation order"
    assert f"{UP} 1024 x 256 0.12 {scheme}" in lines
    assert sum(scheme in line for line in lines) == 14
    assert "lm_head.weight 288 x 256 0.15 float16" in lines
    assert lines[-2:] == [
        "14 quantized layers: 0.90 MB, 3.68 bits a weight",
        "7 other tensors: 0.30 MB",
    ]


def test_inspect_names_what_is_wrong(tmp_path, capsys):
    assert main(["inspect", str(tmp_path / "nothing")]) == 1
    assert capsys.readouterr().err == f"qkernels: {tmp_path}/nothing is not a folder\n"


@pytest.mark.parametrize("device", ["cpu", "cuda:0"])
@pytest.mark.parametrize(
    ("bits", "symmetric", "dtype"),
    [(4, True, BFLOAT16), (4, False, "float16"), (8, False, "float32")],
)
def test_the_folder_holds_what_quantizing_in_memory_gives(
    tmp_path, out, device, bits, symmetric, dtype
):
    ctx, folder = open_context(device), Folder(tmp_path / "model", dtype, vocabulary=101)
    options = ["--bits", str(bits), "--device", device, *["--zero-points"] * (not symmetric)]
    assert quantize(folder.save(shards=2), out, *options) == 0
    loaded = qkernels.load_checkpoint(out, ctx)
    assert len(loaded) == len(folder.tensors)
    for layer in [*folder.layers, "lm_head"]:
        expected = ctx.quantize(folder.tensors.pop(f"{layer}.weight"), bits, 64, symmetric)
        assert_array_equal(loaded[layer].dequantize(), expected.dequantize())
    for name, tensor in folder.tensors.items():
        assert_array_equal(loaded[name], tensor, strict=True)


def test_the_bytes_are_those_of_compressed_tensors(folder, out):
    assert quantize(folder.save(), out, "--zero-points") == 0
    weights = open_context("cpu").quantize(folder.tensors[f"{UP}.weight"], 4, 64, False)
    written = load_file(out / "model.safetensors")
    for name, expected in compressed_tensors(weights.unpack()[1], 4).items():
        assert_array_equal(written[f"{UP}.{name}"], expected, strict=True)


@pytest.mark.parametrize(
    ("width", "inner", "size"), [(128, 256, 128), (128, 192, 64), (128, 96, 32)]
)
def test_the_largest_group_that_divides_every_k(tmp_path, out, capsys, width, inner, size):
    assert quantize(Folder(tmp_path / "model", width=width, inner=inner).save(), out) == 0
    output = capsys.readouterr()
    assert f"15 layers to 4 bits in groups of {size}, symmetric" in output.out
    assert re.fullmatch(r"0/15\n(\d+/15\n)+15/15\n", output.err)
    group = read_config(out)["quantization_config"]["config_groups"]["group_0"]
    assert group["weights"]["group_size"] == size


def test_a_k_that_no_group_divides(tmp_path, out, capsys):
    source = Folder(tmp_path / "model", inner=80).save()
    assert quantize(source, out) == 1
    assert "model.layers.0.mlp.down_proj has K = 80" in capsys.readouterr().err
    assert quantize(source, out, "--ignore", "*.down_proj") == 0
    assert "model.layers.1.mlp.down_proj" in read_config(out)["quantization_config"]["ignore"]
    assert "model.layers.1.mlp.down_proj.weight" in qkernels.Checkpoint(out).tensors


@pytest.mark.parametrize("ignored", [False, True])
def test_a_tied_head_is_quantized_unless_ignored(folder, out, ignored):
    folder.config["tie_word_embeddings"] = True
    del folder.tensors["lm_head.weight"]
    assert quantize(folder.save(), out, *["--ignore", "lm_head"] * ignored) == 0
    checkpoint = qkernels.Checkpoint(out)
    assert checkpoint.config["tie_word_embeddings"] == ignored
    assert ("lm_head" in checkpoint.layers) != ignored
    assert "model.embed_tokens.weight" in checkpoint.tensors


def test_shards_the_tokenizer_and_the_usual_permissions(folder, out, monkeypatch):
    monkeypatch.setattr(writing, "SHARD_BYTES", 40_000)
    for name in ("tokenizer.json", "pytorch_model.bin.index.json", "pytorch_model.bin"):
        folder.write_json(name, {})
    out.mkdir()
    assert quantize(folder.save(shards=2), out) == 0
    shards = {f"model-0000{i}-of-00003.safetensors" for i in (1, 2, 3)}
    others = {"config.json", "tokenizer.json", "model.safetensors.index.json"}
    assert {file.name for file in out.iterdir()} == shards | others
    assert len(qkernels.Checkpoint(out).layers) == 15
    assert out.stat().st_mode == folder.path.stat().st_mode
    assert {f.stat().st_mode for f in out.iterdir()} == {
        (folder.path / "config.json").stat().st_mode
    }


def test_a_failure_late_in_the_work_leaves_nothing(folder, out, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(writing, "SHARD_BYTES", 1)
    folder.tensors["model.layers.1.self_attn.v_proj.weight"][3, 4] = np.nan
    assert quantize(folder.save(), out) == 1
    assert "qkernels: model.layers.1.self_attn.v_proj: " in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == [folder.path]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interruption_leaves_nothing(folder, out, tmp_path, monkeypatch, number):
    def interrupt(_file):
        assert not out.exists()
        os.kill(os.getpid(), number)

    monkeypatch.setattr(writing, "_flush", interrupt)
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    try:
        status = quantize(folder.save(), out)
    except SystemExit as stop:
        status = stop.code
    finally:
        signal.signal(signal.SIGINT, usual)
    assert status == 128 + number
    assert list(tmp_path.iterdir()) == [folder.path]


def test_a_folder_is_never_overwritten(folder, capsys):
    before = {file: file.read_bytes() for file in folder.save().iterdir()}
    assert quantize(folder.path, folder.path) == 1
    assert "already exists" in capsys.readouterr().err
    assert before == {file: file.read_bytes() for file in folder.path.iterdir()}


@pytest.mark.parametrize(
    ("alter", "options", "message"),
    [
        (Folder.awq, [], "is already quantized"),
        (lambda folder: folder.config.update(model_type="gpt2"), [], "Conv1D"),
        (lambda folder: None, ["--ignore", "down_proj"], "the whole name of no layer"),
        (lambda folder: None, ["--ignore", "*"], "no linear layer to quantize"),
    ],
)
def test_what_cannot_be_quantized(folder, out, capsys, alter, options, message):
    alter(folder)
    assert quantize(folder.save(), out, *options) == 1
    assert message in capsys.readouterr().err
    assert not out.exists()
