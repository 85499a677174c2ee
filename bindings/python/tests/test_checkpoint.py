"""Reading Hugging Face folders."""

import json
import re
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import qkernels
from folders import (
    INNER,
    WIDTH,
    Folder,
    assert_holds,
    compressed_tensors,
    config_group,
    gptq_tensors,
    load,
    words,
)
from support import BFLOAT16, assert_product, environment, normal, open_context, refused

UNSUPPORTED = qkernels.Status.UNSUPPORTED
DOWN, UP = "model.layers.1.mlp.down_proj", "model.layers.0.mlp.up_proj"
INDEX, SHARD = "model.safetensors.index.json", "model-00002-of-00003.safetensors"

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def folder(tmp_path):
    return Folder(tmp_path / "model")


@pytest.mark.parametrize("shards", [1, 3])
@pytest.mark.parametrize("method", [Folder.gptq, Folder.awq, Folder.compressed])
def test_each_format_in_one_file_or_several(ctx, folder, method, shards):
    assert_holds(qkernels.load_checkpoint(str(method(folder).save(shards)), ctx), folder)


@pytest.mark.parametrize(
    ("bits", "rule", "settings"),
    [
        (4, "none", {"checkpoint_format": "gptq_v2"}),
        (3, "none", {"format": "GPTQ_V2", "meta": {"quantizer": "gptqmodel:2.2.0"}}),
        (2, "wrap", {"checkpoint_format": "gptq", "meta": {"quantizer": ["optimum:1.2"]}}),
        (4, "carry", {"meta": {"quantizer": "GPTQModel:2.2.0"}}),
        (8, "carry", {"meta": {"quantizer": ["optimum:1.2", "gptqmodel:7.1.0"]}}),
        (3, "carry3", {"meta": {"quantizer": ["gptqmodel:6.9.0"]}}),
        (3, "wrap", {"meta": {"quantizer": ["gptqmodel:10.0.0"]}}),
    ],
)
def test_the_config_tells_how_gptq_stores_zero_points(folder, bits, rule, settings):
    assert_holds(load(folder.gptq(bits, rule, act_order=True, **settings).save()), folder)


def test_zero_points_that_autogptq_may_have_lost_get_one_warning(folder):
    folder.gptq()
    for layer in (UP, DOWN):
        folder.tensors[f"{layer}.qzeros"][0, 0] |= 0xF0
    with pytest.warns(UserWarning, match=f"{UP}.qzeros holds a zero point of 0") as caught:
        load(folder.save())
    assert len(caught) == 1


def test_gptq_overrides_and_layers_left_in_float(folder):
    folder.layers.remove(UP)
    overrides = {
        r"-:.*0\.mlp\.up": {},
        r"+:.*1\.mlp\.down": {"bits": 8, "group_size": 64},
        ".*": {},
    }
    folder.gptq(dynamic=overrides).store(DOWN, gptq_tensors(folder.plain(DOWN, 8, 64), 8, "wrap"))
    assert_holds(load(folder.save()), folder)


def test_a_target_by_name_comes_before_a_pattern_and_that_before_a_class(folder):
    folder.compressed(4).store(UP, compressed_tensors(folder.plain(UP, 8), 8))
    groups = folder.settings["config_groups"]
    groups["pattern"] = config_group(8, "re:.*up_proj$")
    groups["name"] = config_group(4, UP.replace("0", "1"))
    assert_holds(load(folder.save()), folder)


def test_quantize_config_alone_or_with_what_config_json_lacks(folder):
    settings = folder.gptq(4, "none").config.pop("quantization_config")
    del settings["quant_method"]
    folder.write_json("quantize_config.json", settings | {"checkpoint_format": "gptq_v2"})
    assert_holds(load(folder.save()), folder)
    (folder.path / "config.json").unlink()
    assert_holds(load(folder.path), folder)

    folder.config["quantization_config"] = settings | {"quant_method": "gptq", "meta": None}
    assert_holds(load(folder.save()), folder)
    folder.settings["format"] = "gptq"
    with refused("disagree on the version of GPTQ"):
        load(folder.save())


def test_an_old_awq_folder(folder):
    del folder.awq().config["quantization_config"]
    old = {"w_bit": 4, "q_group_size": 32, "zero_point": True, "version": "GEMM"}
    folder.write_json("quant_config.json", old)
    (folder.save() / "model.safetensors").rename(folder.path / "awq_model_w4_g32.safetensors")
    assert_holds(load(folder.path), folder)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("method", [Folder.gptq, Folder.awq, Folder.compressed])
def test_values_in_capitals_as_windows_saves_them(folder, method, encoding):
    folder.config |= {"limit": float("inf"), "名前": 1}
    for file in method(folder).save(shards=3).glob("*.json"):
        text = json.dumps(json.loads(file.read_text()), indent="\t", ensure_ascii=False)
        text = text.replace("\n", "\r\n")
        if file.name == "config.json":
            text = re.sub(r'"[^"\n]*"(?=,?\r)', lambda value: value[0].upper(), text)
        file.write_bytes(text.encode(encoding))
    assert_holds(load(folder.path), folder)
    assert qkernels.Checkpoint(folder.path).config["名前"] == 1


def test_integers_as_floats_and_as_text(folder):
    folder.gptq().settings.update(bits=4.0, group_size="32")
    assert_holds(load(folder.save()), folder)


def test_another_encoding_is_named(folder):
    (folder.save() / "config.json").write_bytes('{\n"name": "modèle"}'.encode("cp1252"))
    with refused("config.json is not valid JSON, at line 2: Its encoding is not UTF-8"):
        load(folder.path)


@pytest.mark.parametrize("codebook", ["E8P12", "E8P12RVQ3B", "E8P12RVQ4B"])
def test_quip_layers_plain_and_fused(folder, codebook):
    folder.quip(open_context("cpu"), codebook, fused=True)
    folder.config["quip_params"]["codebook"] = codebook.lower()
    loaded = load(folder.save(shards=3))
    assert [name for name in loaded if name not in folder.tensors] == sorted(folder.layers)
    stacks = {"mlp.down": "mlp.down", "mlp.upgate": "mlp.up mlp.gate"}
    stacks["self_attn.qkv"] = "self_attn.q self_attn.k self_attn.v"
    for layer, parts in stacks.items():
        matrices = [folder.floats[f"model.layers.1.{part}_proj.weight"] for part in parts.split()]
        actual = loaded[f"model.layers.1.{layer}_proj"].dequantize()
        assert_allclose(actual, np.concatenate(matrices), atol=1e-5)


def test_the_bias_of_a_fused_quip_layer_is_scaled_with_its_part(folder):
    name = "model.layers.0.mlp.upgate_proj"
    folder.quip(open_context("cpu"), fused=True).store(name, {"bias": np.ones(2 * INNER, "e")})
    loaded = load(folder.save())
    y = loaded[name].matmul(np.zeros(WIDTH, np.float16), loaded[f"{name}.bias"])
    assert_array_equal(y, np.repeat([1, 2], INNER))


def test_quip_settings_reach_the_layers(folder):
    folder.quip(open_context("cpu"), "E8P12RVQ4B")
    for layer in folder.layers:
        folder.tensors[f"{layer}.scaleWH"] = np.full_like(folder.tensors[f"{layer}.SU"], 2)
    expected = folder.floats[f"{UP}.weight"]
    with refused("scaleWH is not among the tensors that its config gives", UNSUPPORTED):
        load(folder.save())
    folder.config["quip_params"]["rescale_WH"] = True
    assert_allclose(load(folder.save())[UP].dequantize(), expected / 2, atol=1e-5)
    folder.config["quip_params"]["resid_scale_override"] = 2
    assert load(folder.save())[UP].unpack()[2]["resid_scale_override"] == 2


def test_a_float_folder_gives_arrays(tmp_path):
    folder = Folder(tmp_path, BFLOAT16)
    loaded = load(folder.save())
    assert_holds(loaded, folder)
    assert loaded["lm_head.weight"].dtype == BFLOAT16


def test_a_stored_layer_packs_shards(ctx, folder, rng):
    layer = qkernels.Checkpoint(folder.gptq(act_order=True).save()).layers[DOWN]
    assert layer.shape == (WIDTH, INNER)
    assert layer.nbytes == sum(tensor.nbytes for tensor in layer.read().values())
    x, shard = normal(rng, 3, 90), layer.pack(ctx, range(8, 40), range(10, 100))
    assert_product(shard.matmul(x), x, folder.floats[f"{DOWN}.weight"][8:40, 10:100])


@pytest.mark.parametrize(
    ("method", "change", "message"),
    [
        (Folder.gptq, {"quant_method": "hqq"}, 'quant_method .* is "hqq"'),
        (Folder.gptq, {"checkpoint_format": "marlin"}, 'checkpoint_format .* is "marlin"'),
        (Folder.gptq, {"is_marlin_format": True}, "is_marlin_format"),
        (Folder.gptq, {"pack_dtype": "int4"}, 'pack_dtype .* is "int4"'),
        (Folder.gptq, {"bits": 5}, "bits .* is 5, but qkernels reads only 2, 3, 4, 8"),
        (Folder.awq, {"version": "GEMV"}, 'version .* is "GEMV"'),
        (Folder.gptq, {"rotation": "hadamard"}, 'rotation .* is "hadamard"'),
        (Folder.gptq, {"adapter": {"name": "lora"}}, "adapter in"),
        (Folder.gptq, {"dynamic": {"x": {"adapter": {"rank": 8}}}}, "adapter in x of dynamic"),
        (Folder.gptq, {"dynamic": {"x": {"format": "gptq_v2"}}}, "one layout"),
        (Folder.gptq, {"spinquant_config": {"r4": True}}, "spinquant_config in"),
        (Folder.gptq, {"extra_config": {UP: {"act_bits": 8}}}, "act_bits .* is 8"),
        (Folder.gptq, {"data_type": "mx_fp"}, 'data_type .* is "mx_fp"'),
        (Folder.gptq, {"quant_method": "auto-round", "packing_format": "mlx"}, '"mlx"'),
        (Folder.awq, {"format": "gemv_fast"}, 'format .* is "gemv_fast"'),
        (Folder.awq, {"backend": "llm-awq"}, 'backend .* is "llm-awq"'),
        (Folder.compressed, {"format": "marlin-24"}, "marlin-24"),
        (
            Folder.compressed,
            {"transform_config": {"config_groups": {"u": {"apply": [{"location": "input"}]}}}},
            'transform_config .* is "input"',
        ),
        (Folder.compressed, {"sparsity_config": {"format": "sparse-bitmask"}}, "sparse-bitmask"),
        (Folder.compressed, {"config_groups": {"g": {"weights": {"type": "posit"}}}}, '"posit"'),
    ],
)
def test_an_unsupported_scheme_is_named(folder, method, change, message):
    method(folder).settings.update(change)
    with refused(message, UNSUPPORTED):
        load(folder.save())


@pytest.mark.parametrize(
    "change",
    [
        {"codebook": "D4"},
        {"codebook_version": 0},
        {"lora_rank": 8},
        {"outlier_channel_split": True},
    ],
)
def test_an_unsupported_quip_scheme_is_named(folder, change):
    folder.config["quip_params"] = {"codebook": "E8P12", "codebook_version": 1} | change
    with refused(f"{next(iter(change))} in quip_params", UNSUPPORTED):
        load(folder.save())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"bits": None}, "config.json has no bits"),
        ({"bits": "four"}, 'is "four", but must be an integer'),
        ({"dynamic": {"(": {}}}, r"bad pattern '\('"),
        ({"dynamic": []}, "must be an object"),
    ],
)
def test_a_bad_setting_is_named(folder, change, message):
    folder.gptq().settings.update(change)
    with refused(message):
        load(folder.save())


def test_a_bad_or_missing_tensor_is_named(folder):
    folder.compressed().tensors[f"{DOWN}.weight_packed"] = words(np.zeros((3, 64), np.uint8), 4)
    with refused(f"{DOWN}.weight_scale is .* but must be .*3, any"):
        load(folder.save())
    del folder.tensors[f"{UP}.weight_zero_point"]
    with refused(f"no {UP}.weight_zero_point"):
        load(folder.save())


def test_codes_without_a_config_are_not_passed_off_as_arrays(folder):
    del folder.gptq().config["quantization_config"]
    with refused("qweight is quantized, but no config"):
        load(folder.save())


@pytest.mark.parametrize("indexed", [True, False])
def test_a_missing_shard_is_named(folder, indexed):
    (folder.awq().save(shards=3) / SHARD).unlink()
    if not indexed:
        (folder.path / INDEX).unlink()
    with refused(f"{SHARD} is missing"):
        load(folder.path)


@pytest.mark.parametrize("kept", [0, 5, 100, -1])
@pytest.mark.parametrize("name", [SHARD, INDEX, "config.json"])
def test_a_cut_file_is_named(folder, name, kept):
    file = folder.awq().save(shards=3) / name
    file.write_bytes(file.read_bytes()[:kept])
    with refused(f"{name} is (cut short|not valid JSON)"):
        load(folder.path)


def test_a_clone_without_git_lfs_is_explained(folder):
    (folder.save() / "model.safetensors").write_text("version https://git-lfs.github.com/spec/v1")
    with refused("git lfs pull"):
        load(folder.path)


@pytest.mark.parametrize("place", ["../{name}", "{outside}/{name}", "link/{name}"])
def test_an_index_cannot_leave_its_folder(folder, tmp_path, place):
    (folder.awq().save(shards=3) / SHARD).rename(tmp_path / SHARD)
    (folder.path / "link").symlink_to(tmp_path)
    index = folder.path / INDEX
    index.write_text(index.read_text().replace(SHARD, place.format(name=SHARD, outside=tmp_path)))
    with refused("may name only files of its folder"):
        load(folder.path)


def test_an_index_that_misplaces_a_tensor(folder):
    index = json.loads((folder.save(shards=3) / INDEX).read_text())
    index["weight_map"]["model.extra"] = SHARD
    folder.write_json(INDEX, index)
    with refused(f"puts model.extra in {SHARD}, which has no such tensor"):
        load(folder.path)


def test_the_links_of_the_hubs_cache(folder, tmp_path):
    snapshot = tmp_path / "snapshots" / "main"
    snapshot.mkdir(parents=True)
    for number, file in enumerate(list(folder.gptq().save(shards=3).iterdir())):
        file.rename(folder.path / f"blob{number}")
        (snapshot / file.name).symlink_to(f"../../model/blob{number}")
    assert_holds(load(snapshot), folder)


def test_pickles_are_never_opened(folder):
    trap = folder.path / "sprung"
    (folder.save() / "model.safetensors").unlink()
    (folder.path / "pytorch_model.bin").write_bytes(f"cos\nmkdir\n(V{trap}\ntR.".encode())
    with refused("no .safetensors file; pickled weights"):
        load(folder.path)
    folder.write_json(INDEX, {"weight_map": {"lm_head.weight": "pytorch_model.bin"}})
    with refused("pytorch_model.bin is cut short or damaged"):
        load(folder.path)
    assert not trap.exists()


MEASURE_PEAK = r"""
import re, sys, qkernels
def peak():
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", open("/proc/self/status").read())[1])
ctx = qkernels.Context("cpu", threads=1)
before = peak()
loaded = qkernels.load_checkpoint(sys.argv[1], ctx)
print(peak() - before - sum(weights.nbytes for weights in loaded.values()))
"""


def test_host_memory_stays_near_one_layer(folder):
    layer_bytes, side = 2 << 20, 2048
    layer = {
        "qweight": np.ones((side, side // 8), np.int32),
        "qzeros": np.ones((1, side // 8), np.int32),
        "scales": np.ones((1, side), np.float16),
    }
    folder.awq().tensors = {f"{i}.{name}": layer[name] for i in range(32) for name in layer}
    command = [sys.executable, "-c", MEASURE_PEAK, folder.save()]
    overhead = subprocess.check_output(command, env=environment())
    assert int(overhead) < 5 * layer_bytes
