"""`qkernels inspect` and `qkernels quantize`."""

import json
import os
import re
import signal
import struct
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from safetensors.numpy import load_file, save_file

import qkernels
from folders import Folder, compressed_tensors
from qkernels._checkpoint import writing
from qkernels._command import draft
from qkernels._command.main import main
from qkernels._names import ignored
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


@pytest.mark.parametrize("format", ["fp8", "mxfp4", "nvfp4", "nf4"])
def test_a_format_is_what_quantizing_in_memory_gives(folder, out, format):
    ctx, attention = open_context("cpu"), "model.layers.0.self_attn"
    folder.tensors[f"{attention}.k_proj.weight"] *= 8
    assert quantize(folder.save(), out, "--format", format) == 0
    layers = qkernels.Checkpoint(out).layers
    assert ("lm_head" in layers) == (format != "nf4")
    options = {"scale_dtype": "float16"} if format == "fp8" else {}
    down = "model.layers.1.mlp.down_proj"
    expected = ctx.quantize(folder.tensors[f"{down}.weight"], format=format, **options)
    assert_array_equal(layers[down].pack(ctx).dequantize(), expected.dequantize())
    if format == "nvfp4":
        fused = [layers[f"{attention}.{name}_proj"].read() for name in "qkv"]
        assert len({part["weight_global_scale"].item() for part in fused}) == 1


def test_a_format_needs_whole_groups(tmp_path, out, capsys):
    assert quantize(Folder(tmp_path / "model", inner=96).save(), out, "--format", "nf4") == 1
    assert "K = 96, which 64 does not divide; choose another --format" in capsys.readouterr().err


@pytest.mark.parametrize("device", ["cpu", "cuda:0"])
@pytest.mark.parametrize(
    ("bits", "symmetric", "dtype"),
    [(4, True, BFLOAT16), (4, False, "float16"), (8, False, "float32")],
)
def test_the_folder_holds_what_quantizing_in_memory_gives(
    tmp_path, out, device, bits, symmetric, dtype
):
    ctx, folder = open_context(device), Folder(tmp_path / "model", dtype, vocabulary=101)
    options = [f"--bits={bits}", f"--head-bits={bits}", "--group-size=64", f"--device={device}"]
    options.append("--symmetric" if symmetric else "--zero-points")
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
    weights = open_context("cpu").quantize(folder.tensors[f"{UP}.weight"], 4, 32, False)
    written = load_file(out / "model.safetensors")
    for name, expected in compressed_tensors(weights.unpack()[1], 4).items():
        assert_array_equal(written[f"{UP}.{name}"], expected, strict=True)


def test_the_default_schemes_and_their_targets(folder, out, capsys):
    assert quantize(folder.save(), out) == 0
    output = capsys.readouterr()
    assert "15 layers to 4 bits in groups of 32, with zero points" in output.out
    assert "The head gets 8 bits in groups of 32, symmetric" in output.out
    assert re.fullmatch(r"0/15\n(\d+/15\n)+15/15\n", output.err)
    groups = read_config(out)["quantization_config"]["config_groups"].values()
    bits = [(group["targets"], group["weights"]["num_bits"]) for group in groups]
    assert bits == [(["Linear"], 4), (["lm_head"], 8)]
    ctx = open_context("cpu")
    head = ctx.quantize(folder.tensors["lm_head.weight"], 8, 32)
    assert_array_equal(
        qkernels.load_checkpoint(out, ctx)["lm_head"].dequantize(), head.dequantize()
    )


@pytest.mark.parametrize("prefix", ["", "model."])
def test_a_model_without_a_head_gets_none(folder, out, prefix):
    folder.config["tie_word_embeddings"] = not prefix
    del folder.tensors["lm_head.weight"]
    folder.tensors = {prefix + name[6:]: tensor for name, tensor in folder.tensors.items()}
    assert quantize(folder.save(), out) == 0
    assert len(qkernels.Checkpoint(out).layers) == 14
    assert "lm_head" in read_config(out)["quantization_config"]["ignore"]


def test_a_k_that_no_group_divides(tmp_path, out, capsys):
    source = Folder(tmp_path / "model", inner=80).save()
    assert quantize(source, out) == 1
    assert "model.layers.0.mlp.down_proj has K = 80" in capsys.readouterr().err
    assert quantize(source, out, "--ignore", "*.down_proj") == 0
    assert "model.layers.1.mlp.down_proj" in read_config(out)["quantization_config"]["ignore"]
    assert "model.layers.1.mlp.down_proj.weight" in qkernels.Checkpoint(out).tensors


@pytest.mark.parametrize("left", [False, True])
def test_a_tied_head_is_quantized_unless_ignored(folder, out, left):
    folder.config["tie_word_embeddings"] = True
    del folder.tensors["lm_head.weight"]
    assert quantize(folder.save(), out, *["--ignore", "lm_head"] * left) == 0
    checkpoint = qkernels.Checkpoint(out)
    assert checkpoint.config["tie_word_embeddings"] == left
    assert ("lm_head" in checkpoint.layers) != left
    assert "model.embed_tokens.weight" in checkpoint.tensors


def test_shards_the_tokenizer_and_the_usual_permissions(folder, out, monkeypatch):
    monkeypatch.setattr(writing, "SHARD_BYTES", 55_000)
    for name in ("tokenizer.json", "pytorch_model.bin.index.json", "pytorch_model.bin"):
        folder.write_json(name, {})
    for shard in folder.save(shards=2).glob("*.safetensors"):
        shard.chmod((folder.path / "config.json").stat().st_mode)
    assert quantize(folder.path, out) == 0
    shards = {f"model-0000{i}-of-00003.safetensors" for i in (1, 2, 3)}
    others = {"config.json", "tokenizer.json", "model.safetensors.index.json"}
    assert {file.name for file in out.iterdir()} == shards | others
    assert len(qkernels.Checkpoint(out).layers) == 15
    assert out.stat().st_mode == folder.path.stat().st_mode
    assert {f.stat().st_mode for f in out.iterdir()} == {
        (folder.path / "config.json").stat().st_mode
    }


def files_of(path):
    return {str(f.relative_to(path)): f.read_bytes() for f in path.rglob("*") if f.is_file()}


def add_files(path, *names):
    for name in names:
        (path / name).parent.mkdir(parents=True, exist_ok=True)
        (path / name).write_text(name)


def test_everything_but_the_weights_is_kept(folder, out, tmp_path, capsys):
    kept = ["additional_chat_templates/tool_use.jinja", "1_Pooling/config.json", "source.spm"]
    kept += ["README.md", ".gitattributes", "modeling.py", "0", "2_Dense/model.safetensors"]
    dropped = ["pytorch_model.bin", "original/consolidated.00.pth", "onnx/q4.onnx", ".git/HEAD"]
    source = folder.save(shards=2)
    add_files(source, *kept, *dropped, "../blobs/a", "../tables/b")
    save_file({"value.weight": np.ones(2)}, source / "value_head.safetensors")
    (source / "vocab").symlink_to("../blobs/a")
    (source / "tables").symlink_to("../tables")
    (source / "modeling.py").chmod(0o700)
    os.mkfifo(source / "pipe")
    assert quantize(source, out) == 0
    copies = files_of(out)
    del copies["config.json"], copies["model.safetensors"]
    expected = [*kept, "value_head.safetensors", "vocab", "tables/b"]
    assert copies == {name: (source / name).read_bytes() for name in expected}
    assert not any(path.is_symlink() for path in out.rglob("*"))
    assert os.access(out / "modeling.py", os.X_OK)
    assert re.search("Not copied: '.git', .*'pytorch_model.bin'", capsys.readouterr().out)


def test_a_variant_of_the_weights_is_listed_as_not_copied(folder, out, capsys):
    source = folder.save()
    (source / "model.fp16.safetensors").write_bytes((source / "model.safetensors").read_bytes())
    assert quantize(source, out) == 0
    assert files_of(out).keys() == {"config.json", "model.safetensors"}
    assert "Not copied: 'model.fp16.safetensors'\n" in capsys.readouterr().out


@pytest.mark.parametrize(("leads_to", "message"), [("gone", "cannot read"), ("..", "a link to")])
def test_a_link_that_cannot_be_copied(folder, out, capsys, leads_to, message):
    (folder.save() / "link").symlink_to(leads_to)
    assert quantize(folder.path, out) == 1
    assert message in capsys.readouterr().err
    assert not out.exists()


@pytest.mark.parametrize(
    ("private", "expected"),
    [
        ("model", ". config.json model.safetensors notes notes/a vocab"),
        ("model/model.safetensors", "model.safetensors"),
        ("model/config.json", "config.json"),
        ("model/notes", "notes notes/a"),
        ("blobs", "vocab"),
        (".", ". config.json model.safetensors notes notes/a vocab"),
    ],
)
def test_nothing_becomes_more_readable(tmp_path, out, private, expected):
    usual = os.umask(0o022)
    try:
        source = Folder(tmp_path / "home/model").save()
        add_files(source, "notes/a", "../blobs/b")
        (source / "vocab").symlink_to("../blobs/b")
        (source / "model.safetensors").chmod(0o644)
        (source.parent / private).chmod(0o700)
        assert quantize(source, out) == 0
    finally:
        os.umask(usual)
    closed = [path for path in [out, *out.rglob("*")] if not path.stat().st_mode & 0o077]
    assert {str(path.relative_to(out)) for path in closed} == set(expected.split())


def let_one_user_read(path, kind):
    """As `setfacl -m u:1234:rx` does to a private path, whose group then seems to have rights."""
    entries = [(1, 7, -1), (2, 5, 1234), (4, 0, -1), (16, 5, -1), (32, 0, -1)]
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    try:
        os.setxattr(path, f"system.posix_acl_{kind}", acl)
    except OSError:
        pytest.skip("this file system has no access control lists")


def test_the_group_gets_nothing_from_the_sources_access_control_list(folder, out):
    let_one_user_read(folder.save() / "config.json", "access")
    assert quantize(folder.path, out) == 0
    assert not (out / "config.json").stat().st_mode & 0o077


def test_an_inherited_access_control_list_gets_nothing_of_the_groups(folder, out):
    (folder.save() / "config.json").chmod(0o640)
    out.mkdir()
    let_one_user_read(out, "default")
    assert quantize(folder.path, out) == 0
    assert not (out / "config.json").stat().st_mode & 0o077


@pytest.mark.parametrize("name", [".", "../out"])
def test_an_empty_folder_is_filled_in_place(folder, out, monkeypatch, name):
    out.mkdir(0o700)
    (out / "lost+found").mkdir()  # as at the top of a new file system
    before = out.stat()
    monkeypatch.chdir(out)
    assert quantize(folder.save(), name) == 0
    assert set(map(str, Path().iterdir())) == {"config.json", "model.safetensors", "lost+found"}
    assert (out.stat().st_ino, out.stat().st_mode) == (before.st_ino, before.st_mode)


def test_the_new_folder_may_be_inside_the_source(folder):
    (folder.save() / "out").mkdir()
    assert quantize(folder.path, folder.path / "out") == 0
    assert set(files_of(folder.path / "out")) == {"config.json", "model.safetensors"}


@pytest.mark.parametrize("in_place", [False, True])
def test_the_draft_of_a_killed_run_is_removed(folder, out, tmp_path, in_place):
    if in_place:
        out.mkdir()
    script = (
        "import os, pathlib, sys; from qkernels._command.draft import new_folder\n"
        "with new_folder(pathlib.Path(sys.argv[1])): os.kill(os.getpid(), 9)"
    )
    paths = {"PYTHONPATH": os.pathsep.join(sys.path)}
    assert subprocess.run([sys.executable, "-c", script, out], env=os.environ | paths).returncode
    assert list(tmp_path.rglob(".*"))
    assert quantize(folder.save(), out) == 0
    assert not list(tmp_path.rglob(".*"))


def test_the_draft_of_a_live_run_is_left_alone(folder, out, capsys):
    out.mkdir()
    with draft.new_folder(out) as live:
        (live / "mine").touch()
        assert quantize(folder.save(), out) == 1
    assert "already exists" in capsys.readouterr().err
    assert list(out.iterdir()) == [out / "mine"]


def test_only_a_star_is_special_in_a_name():
    layers = ["blocks[0].fc", "blocks0.fc", "a?", "ab"]
    assert ignored(layers, ["blocks[0].fc", "a?"]) == {"blocks[0].fc", "a?"}
    assert ignored(layers, ["*[0]*", "*?"]) == {"blocks[0].fc", "a?"}


def test_the_time_is_linear_in_the_layers(folder, tmp_path):
    def seconds(count):
        matrix = np.ones((1, 32), np.float16)
        folder.tensors = {f"model.layers.{i}.mlp.up_proj.weight": matrix for i in range(count)}
        source, start = folder.save(), time.process_time()
        assert quantize(source, tmp_path / str(count)) == 0
        return time.process_time() - start

    assert seconds(2000) < 25 * seconds(200)  # quadratic work takes 70 times as long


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

    monkeypatch.setattr(draft, "_flush", interrupt)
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


def with_tensor(name, *shape):
    return lambda folder: folder.tensors.update({name: np.ones(shape, np.float16)})


@pytest.mark.parametrize(
    ("alter", "options", "message"),
    [
        (with_tensor("mlp.experts.gate_up_proj", 4, 8, 32), [], "only transformers can tell"),
        (with_tensor("mlp.switch.weight", 4, 32), [], "only transformers can tell"),
        (lambda folder: folder.write_json("adapter_config.json", {}), [], "belongs to an adapter"),
        (Folder.awq, [], "is already quantized"),
        (lambda folder: folder.config.update(model_type="gpt2"), [], "Conv1D"),
        (lambda folder: None, ["--ignore", "down_proj"], "the whole name of no layer"),
        (lambda folder: None, ["--ignore", "*"], "no linear layer to quantize"),
    ],
)
def test_what_cannot_be_quantized(folder, out, capsys, monkeypatch, alter, options, message):
    monkeypatch.setitem(sys.modules, "transformers", None)
    alter(folder)
    assert quantize(folder.save(), out, *options) == 1
    assert message in capsys.readouterr().err
    assert not out.exists()
