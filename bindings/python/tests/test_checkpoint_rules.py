"""What a config and its tensors mean together, when they agree and when they do not."""

import json
import random
import re
import struct
import warnings

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import qkernels
from folders import (
    Folder,
    assert_holds,
    awq_tensors,
    compressed_tensors,
    config_group,
    gptq_tensors,
    load,
)
from support import decode, open_context, refused

UNSUPPORTED = qkernels.Status.UNSUPPORTED
DOWN, UP = "model.layers.1.mlp.down_proj", "model.layers.0.mlp.up_proj"
INDEX = "model.safetensors.index.json"

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def folder(tmp_path):
    """Two quantized layers. DOWN has 192 columns, and UP 64."""
    folder = Folder(tmp_path / "model")
    folder.layers = [UP, DOWN]
    return folder


def symmetric(folder, layer, bits, group_size=32):
    plain = folder.plain(layer, bits, group_size)
    plain["zeros"][...] = 2 ** (bits - 1)
    folder.floats[f"{layer}.weight"] = decode(plain, bits, group_size)
    return plain


def without(tensors, name):
    return {key: value for key, value in tensors.items() if key != name}


def assert_loads_with_one_warning(folder, words):
    with pytest.warns(UserWarning, match=words) as caught:
        assert_holds(load(folder.save()), folder)
    assert len(caught) == 1


@pytest.mark.parametrize(
    ("bits", "stored", "settings"),
    [
        (4, "none", {}),
        (8, "none", {"meta": {"quantizer": "gptqmodel:2.2.0"}}),
        (2, "wrap", {"checkpoint_format": "gptq_v2"}),
        (3, "carry3", {}),
        (3, "wrap", {"meta": {"quantizer": "gptqmodel:2.2.0"}}),
    ],
)
def test_symmetric_zero_points_tell_the_version_of_gptq(folder, bits, stored, settings):
    folder.gptq(bits, sym=True, **settings)
    for layer in folder.layers:
        folder.store(layer, gptq_tensors(symmetric(folder, layer, bits), bits, stored))
    assert_loads_with_one_warning(folder, f"{UP}.qzeros .* zero point is {2 ** (bits - 1)}")


SYMMETRIC = {
    "gptq": lambda folder: folder.gptq(sym=True),
    "awq": lambda folder: folder.awq().settings.update(zero_point=False),
    "compressed": lambda folder: (
        folder.compressed().settings["config_groups"]["group_0"]["weights"].update(symmetric=True)
    ),
}


@pytest.mark.parametrize("method", SYMMETRIC)
def test_zero_points_under_a_symmetric_config(folder, method):
    SYMMETRIC[method](folder)
    assert_loads_with_one_warning(folder, "vary, though .* says symmetric; they are applied")
    name = f"{UP}.{'weight_zero_point' if method == 'compressed' else 'qzeros'}"
    folder.tensors[name] = np.zeros_like(folder.tensors[name])
    with refused(f"every zero point in {name} is [01], but"):
        load(folder.save())


@pytest.mark.parametrize(
    ("method", "change", "words"),
    [
        (Folder.gptq, {"bits": 8}, "does not fit the 8 bits .* read with 4"),
        (Folder.gptq, {"group_size": -1}, "2 groups in 64 columns"),
        (Folder.awq, {"group_size": 128}, "2 groups in 64 columns"),
        (Folder.compressed, {"config_groups": {"g": config_group(8, "Linear")}}, "read with 4"),
        (lambda folder: folder.gptq(act_order=True), {"desc_act": False}, "tensor is followed"),
        (Folder.gptq, {"twist": 3}, "twist in quantization_config .* does not know"),
        (Folder.awq, {"dynamic": {"a": {"twist": 1}, "b": {"twist": 2}}}, "twist in a of dynamic"),
        (Folder.compressed, {"twist": 3}, "twist in quantization_config"),
    ],
)
def test_the_tensors_settle_what_the_config_has_wrong(folder, method, change, words):
    method(folder).settings.update(change)
    assert_loads_with_one_warning(folder, words)


@pytest.mark.parametrize("method", ["gptq", "awq", "compressed"])
def test_a_short_last_group_needs_its_config(folder, method):
    folder.layers = [DOWN]
    getattr(folder, method)()
    plain = folder.plain(DOWN, 4, 128)
    tensors = {
        "gptq": gptq_tensors(plain, 4, "wrap"),
        "awq": awq_tensors(plain),
        "compressed": compressed_tensors(plain, 4),
    }
    folder.store(DOWN, tensors[method])
    folder.tensors.pop(f"{DOWN}.g_idx", None)
    with refused(f"{DOWN} has 2 groups in 192 columns, but the group_size .* is 32"):
        load(folder.save())  # they might be 96 each
    groups = folder.settings.get("config_groups")
    (groups["group_0"]["weights"] if groups else folder.settings)["group_size"] = 128
    assert_holds(load(folder.save()), folder)


def test_a_g_idx_that_does_not_go_with_the_scales(folder):
    g_idx = folder.gptq().tensors[f"{DOWN}.g_idx"]
    g_idx[...] = 0
    assert_loads_with_one_warning(folder, f"{DOWN}.g_idx holds only zeros")
    folder.settings["desc_act"] = True
    with refused(f"{DOWN}.g_idx puts no column in group 1"):
        load(folder.save())
    g_idx[5] = 6
    with refused(rf"{DOWN}.g_idx\[5\] is 6"):
        load(folder.save())


def test_the_scales_of_padding_are_left_unused(folder):
    folder.gptq(version="0.7.1")
    for role in ("scales", "qzeros"):
        tensor = folder.tensors[f"{DOWN}.{role}"]
        folder.tensors[f"{DOWN}.{role}"] = np.concatenate([tensor, tensor[:2]])
    assert_loads_with_one_warning(folder, "8 groups in 192 columns")


@pytest.mark.parametrize("extra", ["lora_A.weight", "weight", "pre_quant_scale"])
@pytest.mark.parametrize("method", [Folder.gptq, Folder.awq, Folder.compressed])
def test_an_unknown_tensor_in_a_layer_is_refused(folder, method, extra):
    method(folder).tensors[f"{UP}.{extra}"] = np.ones(64, np.float16)
    with refused(f"{UP}.{extra} is not among the tensors", UNSUPPORTED):
        load(folder.save())


@pytest.mark.parametrize(
    ("packing", "rule"),
    [
        ("auto_round:auto_gptq", "wrap"),
        ("auto_round", "none"),
        ("auto_round:gptqmodel", "none"),
        ("auto_round:auto_awq", None),
    ],
)
def test_auto_round(folder, packing, rule):
    settings = (folder.gptq(4, rule) if rule else folder.awq()).settings
    settings |= {"quant_method": "auto-round", "packing_format": packing, "iters": 50}
    settings["extra_config"] = {"lm_head": {"bits": 16, "data_type": "float"}}
    if rule:
        folder.store(DOWN, gptq_tensors(folder.plain(DOWN, 8, 128), 8, rule))
        del folder.tensors[f"{DOWN}.g_idx"]
        settings["extra_config"][DOWN] = {"bits": 8, "group_size": 128}
    assert_holds(load(folder.save()), folder)


def in_other_words(folder, dtype, bits, version):
    """As GPTQModel writes a `pack_dtype`. In v1, each word of zero points has its own borrows."""
    meta = {"quantizer": ["gptqmodel:2.2.0"]}
    folder.gptq(bits, "none", True, pack_dtype=dtype, checkpoint_format=version, meta=meta)
    for layer in folder.layers:
        codes, zeros = (folder.tensors[f"{layer}.{role}"] for role in ("qweight", "qzeros"))
        zeros = np.ascontiguousarray(zeros).view(dtype)
        if version == "gptq":
            zeros = zeros - np.array(2**32 // (2**bits - 1)).astype(dtype)
        folder.store(layer, {"qweight": codes.T.copy().view(dtype).T, "qzeros": zeros})
    return folder.save()


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize(
    ("dtype", "version"),
    [("int8", "gptq"), ("int16", "gptq"), ("int16", "gptq_v2"), ("int64", "gptq_v2")],
)
def test_gptq_in_words_of_another_size(folder, dtype, version, bits):
    assert_holds(load(in_other_words(folder, dtype, bits, version)), folder)
    del folder.settings["pack_dtype"]
    with refused(f"qweight is {dtype} .* must be int32"):
        load(folder.save())


@pytest.mark.parametrize(("dtype", "bits"), [("int16", 3), ("int64", 4)])
def test_words_that_their_writer_reads_in_another_way(folder, dtype, bits):
    with refused(f"qzeros is {dtype}, but", UNSUPPORTED):
        load(in_other_words(folder, dtype, bits, "gptq"))


@pytest.mark.parametrize("side", ["input", "output"])
def test_quantized_activations_are_left_as_they_are(folder, side):
    group = folder.compressed().settings["config_groups"]["group_0"]
    folder.store(UP, {f"{side}_scale": np.float16([2]), f"{side}_zero_point": np.int8([3])})
    with refused(f"{UP}.{side}_scale is not among the tensors", UNSUPPORTED):
        load(folder.save())
    group[f"{side}_activations"] = {"num_bits": 4, "type": "int"}
    assert_loads_with_one_warning(folder, "group_0 .* asks for quantized activations")


@pytest.mark.parametrize(
    ("inputs", "precision"),
    [
        ({"type": "float", "strategy": "group", "group_size": 128}, "fp8"),
        ({"type": "INT", "num_bits": "8", "strategy": "tensor"}, "int8"),
        ({"type": "int", "symmetric": False}, None),
        ({"type": "int", "strategy": "group"}, None),
        ({"type": "float", "num_bits": 4}, None),
    ],
)
def test_each_layer_has_its_own_groups_activations(folder, inputs, precision):
    groups = folder.compressed().settings["config_groups"]
    groups["up"] = groups["group_0"] | {"targets": ["re:.*up_proj"], "input_activations": inputs}
    with warnings.catch_warnings(record=True, action="always") as caught:
        layers = qkernels.Checkpoint(folder.save()).layers
    assert len(caught) == (precision is None)
    for name, layer in layers.items():
        assert layer.x_precision == (precision if name.endswith("up_proj") else None)


def test_signed_zero_points_under_a_symmetric_config(folder):
    SYMMETRIC["compressed"](folder)
    for layer in folder.layers:
        plain = symmetric(folder, layer, 4)
        zeros = np.zeros(plain["zeros"].shape, np.int8)
        folder.store(layer, compressed_tensors(plain, 4) | {"weight_zero_point": zeros})
    assert_holds(load(folder.save()), folder)
    zeros[...] = -8
    with refused(f"every zero point in {DOWN}.weight_zero_point is 0, but"):
        load(folder.save())


def test_only_a_whole_g_idx_is_a_placeholder(folder):
    g_idx = folder.compressed().tensors[f"{UP}.weight_g_idx"] = np.full(64, -1, np.int32)
    assert_holds(load(folder.save()), folder)
    g_idx[1:] = np.arange(63) % 2
    with refused(rf"{UP}.weight_g_idx\[0\] is -1"):
        load(folder.save())


AUTO_ROUND = {"quant_method": "auto-round", "packing_format": "auto_round:auto_gptq"}


@pytest.mark.parametrize("file", ["quantize_config", "quant_config", "quantization_config"])
@pytest.mark.parametrize(
    ("first", "second", "words"),
    [
        ({"format": "gptq"}, {"format": "gptq_v2"}, "disagree on the version"),
        (AUTO_ROUND, {"packing_format": "auto_round"}, "disagree on how"),
        (AUTO_ROUND, {"checkpoint_format": "gptq_v2"}, 'packing_format .* means "gptq"'),
        ({"rotation": False}, {"rotation": "hadamard"}, 'rotation .* is "hadamard"'),
    ],
)
def test_no_config_file_is_overlooked(folder, file, first, second, words):
    folder.gptq(**first).write_json("quantize_config.json", {"desc_act": 0})
    folder.write_json(f"{file}.json", second)
    with pytest.raises(qkernels.Error, match=words):
        load(folder.save())


def test_any_config_file_may_name_the_writer(folder):
    folder.gptq(4, "carry", desc_act=0, meta={"quantizer": ["optimum:1.24"]})
    folder.write_json("quantize_config.json", {"meta": {"quantizer": ["gptqmodel:2.2.0"]}})
    assert_holds(load(folder.save()), folder)


@pytest.mark.parametrize("setting", ["model_file_base_name", "transformers_weights"])
def test_a_file_that_the_config_names_is_a_second_model(folder, setting):
    named, usual = folder.path / "4bit.safetensors", folder.path / "model.safetensors"
    if setting == "transformers_weights":
        folder.gptq().config[setting] = named.name
    else:
        folder.gptq().settings[setting] = named.stem
    assert_holds(load(folder.save()), folder)  # the file was renamed
    named.symlink_to(usual)
    assert_holds(load(folder.path), folder)
    usual.replace(named)
    with refused("both model.safetensors and 4bit.safetensors, which its config names"):
        load(folder.save())


def test_symmetric_awq(folder):
    folder.awq().settings["zero_point"] = False
    for layer in folder.layers:
        folder.store(layer, awq_tensors(symmetric(folder, layer, 4)))
    assert_holds(load(folder.save()), folder)


@pytest.mark.parametrize("bits", [2, 3])
def test_narrow_compressed_tensors(folder, bits):
    assert_holds(load(folder.compressed(bits).save()), folder)


def test_targets_in_the_names_of_another_model_and_an_embedding(folder):
    table = "model.embed_tokens"
    folder.compressed(4).store(UP, compressed_tensors(folder.plain(UP, 8), 8))
    tensors = compressed_tensors(symmetric(folder, table, 4), 4)
    folder.store(table, without(tensors, "weight_zero_point"))
    folder.settings["config_groups"] = {
        "a": config_group(8, r"re:model\.language_model\..*up_proj$"),
        "b": config_group(4, "Linear"),
        "c": config_group(4, "Embedding"),
        "unused": config_group(5, "re:vision"),
    }
    folder.settings["config_groups"]["c"]["weights"]["symmetric"] = True
    assert_holds(load(folder.save()), folder)


def test_of_overlapping_targets_the_first_in_sorted_order_wins(folder):
    """Only the patterns tell whether the layer's zero points are missing."""
    tensors = compressed_tensors(symmetric(folder.compressed(), DOWN, 4), 4)
    del folder.tensors[f"{DOWN}.weight_zero_point"]
    folder.store(DOWN, without(tensors, "weight_zero_point"))
    groups = {"a": config_group(4, "re:model.*_proj$"), "b": config_group(4, "re:.*down_proj$")}
    groups["b"]["weights"]["symmetric"] = True
    folder.settings["config_groups"] = groups
    assert_holds(load(folder.save()), folder)
    groups["a"]["targets"], groups["b"]["targets"] = groups["b"]["targets"], groups["a"]["targets"]
    with refused(f"no {DOWN}.weight_zero_point"):
        load(folder.save())


def test_settings_that_leave_the_products_as_they_are(folder):
    fused = {"type": "hadamard", "apply": [{"location": "weight_input", "targets": ["Linear"]}]}
    folder.compressed().settings.update(
        kv_cache_scheme={"num_bits": 8, "type": "float"},
        sparsity_config={"format": "dense", "sparsity_structure": "2:4"},
        transform_config={"config_groups": {"R1": fused}},
    )
    assert_holds(load(folder.save()), folder)


def test_floats_whose_config_is_about_the_cache_alone(folder):
    settings = {"quant_method": "compressed-tensors", "format": "dense", "kv_cache_scheme": {}}
    folder.config["quantization_config"] = settings
    assert_holds(load(folder.save()), folder)
    settings["config_groups"] = {"g": config_group(4, "Linear")}
    with refused('format .* is "dense"', UNSUPPORTED):
        load(folder.save())
    settings["format"] = "pack-quantized"
    assert_loads_with_one_warning(folder, "describes quantized layers, but there is none")


def with_a_deciding_pattern(folder, pattern):
    """Groups of 96 and of 128 both make two of DOWN's columns."""
    folder.layers = [DOWN]
    folder.gptq(group_size=96, dynamic={pattern: {"group_size": 128}})
    folder.store(DOWN, gptq_tensors(folder.plain(DOWN, 4, 128), 4, "wrap"))
    del folder.tensors[f"{DOWN}.g_idx"]
    return folder.save()


@pytest.mark.parametrize(
    ("pattern", "matches"),
    [
        (r"+:.*\.(1|2)\..*down_proj$", True),
        (r"^model\.layers\.\d+\.[a-z]{3}", True),
        (r"(?!.*attn)(?=.*mlp).*?_proj", True),
        (r"((?!down).)*$", False),
        ("down_proj", False),
        (r"(.*)*(.*)*(.*)*x", False),
    ],
)
def test_patterns_match_as_in_python(folder, pattern, matches):
    layer = qkernels.Checkpoint(with_a_deciding_pattern(folder, pattern)).layers[DOWN]
    assert layer.params["group_size"] == (128 if matches else 96)


def test_random_patterns_match_as_in_python():
    pieces = [*"aab1_.", r"\.", r"\d", r"\w", "[a-b]", "[^.]", "(a|b1)", "(?:1.)"]
    pieces = [piece + times for piece in pieces for times in ("", "", "", "*", "+", "?", "{1,2}")]
    pieces += ["^", "$", "|", ".*", ".*?", "(?!a)", "(?=.*1)", "(?!.*b$)"]
    shapes = {
        "qweight": ("int32", (24, 8)),
        "qzeros": ("int32", (2, 1)),
        "scales": ("float16", (2, 8)),
    }
    rng = random.Random(0)
    names = {"".join(rng.choices("ab1_.", k=rng.randint(1, 5))) for _ in range(30)}
    for _ in range(300):
        pattern = "".join(rng.choices(pieces, k=rng.randint(1, 4)))
        config = {"quant_method": "gptq", "bits": 4, "group_size": 96}
        base = qkernels.Checkpoint.from_config(config | {"dynamic": {pattern: {"group_size": 128}}})
        tensors = {f"{name}-.{role}": shapes[role] for name in names for role in shapes}
        for name, layer in base.attach(tensors).layers.items():
            assert ("128" in layer.scheme) == bool(re.match(pattern, name)), (pattern, name)


@pytest.mark.parametrize("pattern", [r".*(?<!up)_proj\Z", "(?=.*" * 12 + "x" + ")" * 12])
def test_a_pattern_that_cannot_be_matched_matters_only_if_it_decides(folder, pattern):
    with refused("the pattern", UNSUPPORTED):
        load(with_a_deciding_pattern(folder, pattern))
    folder.settings["group_size"] = 32
    assert_holds(load(folder.save()), folder)


def test_one_file_and_shards_are_two_models(folder):
    folder.gptq(4).save()
    folder.gptq(8).save(shards=2)
    with refused(f"both model.safetensors and {INDEX} with the shard model-0000"):
        load(folder.path)
    for shard in folder.path.glob("model-*"):
        shard.unlink()
    assert_holds(load(folder.save()), folder)  # the index alone is no model


def test_an_index_may_name_the_single_file_and_omit_a_tensor(folder):
    places = json.loads((folder.gptq(act_order=True).save(shards=2) / INDEX).read_text())
    first = "model-00001-of-00002.safetensors"
    (folder.path / first).rename(folder.path / "model.safetensors")
    del places["weight_map"][f"{UP}.g_idx"]
    (folder.path / INDEX).write_text(json.dumps(places).replace(first, "model.safetensors"))
    assert_holds(load(folder.path), folder)


def test_shards_whose_two_numbers_differ_in_width(folder):
    (folder.awq().save(shards=2) / INDEX).unlink()
    for shard in list(folder.path.glob("model-*")):
        shard.rename(shard.with_name(shard.name.replace("-of-", "-of-0")))
    assert_holds(load(folder.path), folder)
    (folder.path / "model-00001-of-000002.safetensors").unlink()
    with refused("model-00001-of-000002.safetensors is missing"):
        load(folder.path)


@pytest.mark.parametrize("name", ["adapter_model.safetensors", "adapter_config.json"])
def test_an_adapter_is_left_out_only_on_request(folder, name):
    (folder.awq().save() / name).touch()
    with refused(f"{name} belongs to an adapter", UNSUPPORTED):
        load(folder.path)
    loaded = qkernels.load_checkpoint(folder.path, open_context("cpu"), ignore_adapter=True)
    assert_holds(loaded, folder)


def test_a_tensor_that_is_not_needed_is_not_looked_at(folder):
    (folder.awq().save() / "model.safetensors").rename(folder.path / "a.safetensors")
    header = {
        "new": {"dtype": "F6_E2M3", "shape": [4], "data_offsets": [0, 3]},
        "small": {"dtype": "F8_E4M3", "shape": [1, 1, 1, 1, 1], "data_offsets": [3, 4]},
    }
    text = json.dumps(header).encode()
    (folder.path / "b.safetensors").write_bytes(struct.pack("<Q", len(text)) + text + b"abc\x40")
    checkpoint = qkernels.Checkpoint(folder.path)
    assert checkpoint.layers.keys() == {UP, DOWN}
    assert checkpoint.tensors["small"].astype(float).tolist() == [[[[[2]]]]]
    with refused("'new' has the type F6_E2M3", UNSUPPORTED):
        checkpoint.tensors["new"]


@pytest.mark.parametrize(
    "method",
    [
        lambda folder: folder.gptq(3, "carry3", act_order=True, meta={"quantizer": "gptqmodel:2"}),
        Folder.awq,
        Folder.compressed,
        lambda folder: folder.quip(open_context("cpu")),
    ],
)
def test_a_host_gets_the_description_that_the_folder_gives(folder, method):
    stored = qkernels.Checkpoint(method(folder).save())
    base = qkernels.Checkpoint.from_config((folder.path / "config.json").read_text())
    ctx = open_context("cpu")
    for name, expected in stored.layers.items():
        tensors = {key: value for key, value in folder.tensors.items() if key.startswith(name)}
        layer = base.attach(tensors).layers[name]
        for field in ("shape", "scheme", "layout", "nbytes", "params"):
            assert getattr(layer, field) == getattr(expected, field)
        assert layer.read().keys() == expected.read().keys()
        assert_array_equal(layer.pack(ctx).dequantize(), expected.pack(ctx).dequantize())

    shapes = {name: (array.dtype.name, array.shape) for name, array in folder.tensors.items()}
    unread = base.attach(shapes)
    assert unread.tensors.keys() == stored.tensors.keys()
    assert [layer.shape for layer in unread.layers.values()] == [(192, 64), (64, 192)]
    with refused("attached with NULL data"):
        unread.layers[UP].pack(ctx)
