import numpy as np
import pytest

import compare_devices
import qkernels
from support import open_context
from tiny_models import DEVICES, write_model


def record(folder, kind="llama"):
    file = folder / "recorded" / "blocks.safetensors"
    compare_devices.main(["record", str(file), "--model", str(write_model(folder, kind))])
    return file


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("kind", ["llama", "gpt2"])
def test_the_devices_agree_from_the_file_alone(tmp_path, capsys, device, kind):
    context = open_context(device)
    file = record(tmp_path, kind)
    (tmp_path / "model.safetensors").unlink()
    compare_devices.main(["compare", str(file), "--device", device])
    assert f"2 blocks on {device} ({context.device_name})" in capsys.readouterr().out


@pytest.mark.parametrize("factor", [1.005, np.nan])
def test_a_device_that_is_slightly_wrong_fails(tmp_path, monkeypatch, factor):
    file = record(tmp_path)
    contexts = qkernels.Context("cpu"), qkernels.Context("cpu")
    quantize = contexts[1].quantize

    def quantize_for_wrong_products(*arguments, **options):
        weights = quantize(*arguments, **options)
        matmul = weights.matmul
        weights.matmul = lambda *arguments, **options: matmul(*arguments, **options) * factor
        return weights

    monkeypatch.setattr(contexts[1], "quantize", quantize_for_wrong_products)
    monkeypatch.setattr(qkernels, "Context", dict(zip(DEVICES, contexts, strict=True)).get)
    with pytest.raises(SystemExit, match="above their bounds"):
        compare_devices.main(["compare", str(file)])


def test_only_the_blocks_that_fit_are_recorded(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(compare_devices, "MAX_FILE_BYTES", 180_000)
    assert record(tmp_path).stat().st_size < 180_000
    assert "1 blocks" in capsys.readouterr().out


def test_another_kind_of_file_is_refused(tmp_path):
    file = write_model(tmp_path) / "model.safetensors"
    with pytest.raises(SystemExit, match="was not written by `record`"):
        compare_devices.main(["compare", str(file), "--device", "cpu"])
