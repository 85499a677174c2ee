import codecs
import json
import re

import pytest

import demo
import download
from checkpoint import read_checkpoint
from folders import Folder
from model import architecture_of
from qkernels._command.main import main as command
from support import BFLOAT16, open_context
from text import Text
from tiny_models import DEVICES, VOCABULARY, add_tokenizer, write_model


@pytest.fixture
def run_demo(capsys):
    def run(*arguments):
        demo.main(["--device", "cpu", "--tokens", "8", *map(str, arguments)])
        return capsys.readouterr()

    return run


def without_speed(report):
    return re.sub("speed .*", "", report.out)


def read_text(folder):
    checkpoint = read_checkpoint(folder)
    return Text(folder, checkpoint, architecture_of(checkpoint))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("kind", ["llama", "gpt2"])
def test_the_report(run_demo, tmp_path, device, kind):
    name = open_context(device).device_name
    report = run_demo("--model", write_model(tmp_path, kind), "--bits", 8, "--device", device).out
    assert f"{device} ({name})" in report
    assert "tokens/s over 8 tokens" in report
    quantized, original = re.search(r"perplexity +([\d.]+), float ([\d.]+)", report).groups()
    assert quantized != original
    assert float(quantized) == pytest.approx(float(original), rel=0.01)
    assert float(re.search(r"KL divergence +([\d.]+)", report)[1]) < 0.01


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("options", ["", "--symmetric --head-bits 4", "--bits 8 --zero-points"])
def test_a_written_folder_gives_the_text_of_quantizing_in_memory(
    run_demo, capsys, tmp_path, device, options
):
    folder, out = Folder(tmp_path / "floats", BFLOAT16), tmp_path / "out"
    folder.config["tie_word_embeddings"] = True
    del folder.tensors["lm_head.weight"]
    source, on_device = add_tokenizer(folder.save()), ["--device", open_context(device).device]
    command(["quantize", str(source), str(out), *on_device, *options.split()])
    capsys.readouterr()

    loaded = run_demo("--model", out, *on_device).out
    in_memory = run_demo("--model", source, *on_device, *options.split())
    for pattern in (r"(?s)\A.*\nmodel", r"perplexity +[\d.]+"):
        assert re.search(pattern, loaded)[0] == re.search(pattern, in_memory.out)[0]
    with pytest.raises(SystemExit, match="already quantized, so --group-size does not apply"):
        run_demo("--model", out, "--group-size", 32)


def test_a_codebook(run_demo, tmp_path):
    report = run_demo("--model", add_tokenizer(Folder(tmp_path).save()), "--codebook", "e8p12").out
    assert "E8P12; the head at 8 bits" in report


def test_a_format(run_demo, tmp_path):
    source = add_tokenizer(Folder(tmp_path / "floats").save())
    report = run_demo("--model", source, "--format", "nvfp4").out
    assert "NVFP4; the head at 8 bits" in report
    assert 0 < float(re.search(r"KL divergence +([\d.]+)", report)[1]) < 0.1


def test_an_end_token_ends_the_text(run_demo, tmp_path):
    folder = write_model(tmp_path, eos_token_id=list(range(VOCABULARY)))
    assert "too few tokens" in run_demo("--model", folder).out


@pytest.mark.parametrize("mark", [codecs.BOM_UTF8, codecs.BOM_UTF16_LE])
def test_files_saved_on_windows(run_demo, tmp_path, mark):
    expected = without_speed(run_demo("--model", write_model(tmp_path)))
    for file in tmp_path.glob("*.json"):
        content = file.read_text(encoding="utf-8").replace("\n", "\r\n")
        file.write_bytes(mark + content.encode("utf-8" if mark == codecs.BOM_UTF8 else "utf-16-le"))
    assert without_speed(run_demo("--model", tmp_path)) == expected


def test_a_chat_model_is_asked_a_question(tmp_path):
    assert len(read_text(write_model(tmp_path)).prompt("Hi")) == 2
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"chat_template": "<|im_start|>"}))
    text = read_text(tmp_path)
    assert "".join(text.pieces(text.prompt("Hi"))) == "user\nHi\nassistant\n"


def test_a_character_is_shown_only_when_it_is_whole(tmp_path):
    text = read_text(write_model(tmp_path))
    assert list(text.pieces(text.prompt("a€b"))) == ["a", "", "", "€", "b"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model_type": "mamba"}, "'mamba', but the demo runs only llama and gpt2"),
        ({"hidden_size": None}, "config.json has no hidden_size"),
        ({"hidden_size": "48"}, "hidden_size in config.json is '48'"),
        ({"num_attention_heads": 0}, "num_attention_heads in config.json is 0"),
        ({"intermediate_size": 64}, r"up_proj.weight has shape \(80, 48\)"),
        ({"num_hidden_layers": 3}, "no model.layers.2"),
        ({"vocab_size": 100}, "has 258 tokens"),
        ({"rope_scaling": {"factor": 8}}, "rope_scaling"),
        ({"rope_parameters": {"rope_type": "yarn"}}, "yarn"),
        ({"quantization_config": {"quant_method": "hqq"}}, 'quant_method .* is "hqq"'),
    ],
)
def test_a_bad_config_is_explained(run_demo, tmp_path, settings, message):
    with pytest.raises(SystemExit, match=message):
        run_demo("--model", write_model(tmp_path, **settings))


@pytest.mark.parametrize("name", ["config.json", "tokenizer.json", "model.safetensors"])
def test_a_cut_or_missing_file_is_named(run_demo, tmp_path, name):
    file = write_model(tmp_path) / name
    file.write_bytes(file.read_bytes()[:-20])
    with pytest.raises(SystemExit, match=name):
        run_demo("--model", tmp_path)
    file.unlink()
    with pytest.raises(SystemExit, match=name.removeprefix("model")):
        run_demo("--model", tmp_path)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--model", "no/such/folder"], "is not a folder"),
        (["--prompt", " "], "the prompt is empty"),
        (["--prompt", "x" * 200], "the prompt has 200 tokens"),
        (["--device", "tpu"], "device is 'tpu'"),
    ],
)
def test_bad_arguments_are_explained(run_demo, tmp_path, arguments, message):
    with pytest.raises(SystemExit, match=message):
        run_demo("--model", write_model(tmp_path), *arguments)


def test_the_fallback_is_announced(run_demo, tmp_path, monkeypatch):
    available = {download.FALLBACK: write_model(tmp_path, "gpt2")}
    monkeypatch.setattr(download, "fetch", available.__getitem__)
    report = run_demo()
    assert f"{download.MODEL} cannot be had" in report.err
    assert download.FALLBACK in report.out

    available.clear()
    with pytest.raises(SystemExit, match="--model"):
        run_demo()
