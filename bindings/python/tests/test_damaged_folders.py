"""Seeded damage to folders of each format. The reader refuses it, or still gives the right values.

No damage here turns a folder into another valid one, as a changed code or zero rule would.
"""

import copy
import json
import random
import re
import shutil
import struct

import numpy as np
import pytest
from numpy.testing import assert_allclose

import qkernels
from folders import Folder
from qkernels._checkpoint.state import state_of
from qkernels._command.inspect import inspect
from support import open_context, refused

ROUNDS = 60
INDEX = "model.safetensors.index.json"
ODD_VALUES = [
    *(None, True, False, 0, -1, 3, 2**31, 2**64, -(10**400), 0.5, float("nan"), float("-inf")),
    *(
        "",
        "x",
        "..",
        "a\0b",
        "\ud800",
        "9" * 5000,
        "gptqmodel:" + "9" * 5000,
        "re:(",
        "re:a{9999999999}",
    ),
    *([], [None], [[]], [0, 0], [2**63, 0], {}, {"": None}, {"a{9999999999}": {}}, {".*": 1}),
]
FREE_SETTING = "resid_scale_override"  # any number makes it another valid folder
ODD_TYPES = ["BOOL", "I16", "U16", "U32", "U64", "F32", "F64", "C64", "F8_E4M3", "F4", "f16"]

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def saved_state(folder):
    for layer, scheme in zip(folder.layers, [{"bits": 3}, {"codebook": "E8P12"}], strict=True):
        weights = open_context("cpu").quantize(folder.floats[f"{layer}.weight"], **scheme)
        folder.store(layer, state_of(weights, compact=False))


def act_order_compressed(folder):
    folder.compressed().settings["config_groups"]["group_0"]["weights"]["actorder"] = "group"
    for layer in folder.layers:
        folder.store(layer, {"weight_g_idx": np.arange(64, dtype=np.int32) % 2})


FORMATS = {
    "gptq": lambda folder: folder.gptq(3, act_order=True, dynamic={}, meta={"quantizer": ["x"]}),
    "awq": Folder.awq,
    "compressed-tensors": act_order_compressed,
    "quip": lambda folder: folder.quip(open_context("cpu"), "E8P12RVQ3B", fused=True),
    "state": saved_state,
}


def places_in(node):
    """Each (container, key) of a JSON document."""
    if isinstance(node, dict | list):
        for key in node if isinstance(node, dict) else range(len(node)):
            yield node, key
            yield from places_in(node[key])


def damaged_json(text, rng):
    document = json.loads(text)
    container, key = rng.choice([at for at in places_in(document) if at[1] != FREE_SETTING])
    if rng.random() < 0.15:
        del container[key]
    else:
        container[key] = rng.choice(ODD_TYPES if key == "dtype" else ODD_VALUES)
    return json.dumps(document).encode()


def damaged_bytes(text, rng):
    at = rng.randrange(len(text))
    return text[:at] + rng.choice([b"\0", b"\xff", b'"', b"~", b"}"]) + text[at + 1 :]


def damage_text(text, rng):
    return rng.choice([damaged_json] * 3 + [damaged_bytes])(text, rng)


def damage_config(folder, rng):
    file = folder.path / "config.json"
    file.write_bytes(damage_text(file.read_bytes(), rng))


def damage_index(folder, rng):
    file = folder.path / INDEX
    file.write_bytes(damage_text(file.read_bytes(), rng))


def damage_header(folder, rng):
    if rng.random() < 0.5:
        (folder.path / INDEX).unlink()
    file = rng.choice(sorted(folder.path.glob("*.safetensors")))
    content = file.read_bytes()
    (length,) = struct.unpack_from("<Q", content)
    header = damage_text(content[8 : 8 + length], rng)
    stated = rng.choice([len(header)] * 12 + [0, len(header) + 1, 2**64 - 1])
    file.write_bytes(struct.pack("<Q", stated) + header + content[8 + length :])


def damage_tensor(folder, rng):
    name = rng.choice([name for name in folder.tensors if "_proj" in name])
    tensor = folder.tensors.pop(name)
    changes = [tensor.ravel(), tensor[None], tensor.ravel()[:0], np.stack([tensor, tensor])]
    changes += [tensor.astype(kind) for kind in (np.float64, np.uint16, np.bool_)]
    changes += [np.full(tensor.shape, np.nan, np.float32)]
    if tensor.ndim:
        changes += [tensor[1:], tensor[..., :0], np.concatenate([tensor, tensor], axis=-1)]
    if rng.random() < 0.8:
        folder.tensors[name] = rng.choice(changes)
    folder.save(shards=2)


def small_folder(path, form):
    """Two layers, or a fused one and a plain one."""
    folder = Folder(path, inner=64, vocabulary=8)
    kept = ("0.mlp.down_proj", "0.mlp.upgate_proj" if form == "quip" else "0.mlp.up_proj")
    if form != "quip":
        folder.layers = [layer for layer in folder.layers if layer.endswith(kept)]
    FORMATS[form](folder)
    wanted = (*kept, "model.norm")
    folder.tensors = {
        name: tensor
        for name, tensor in folder.tensors.items()
        if name.rpartition(".")[0].endswith(wanted)
    }
    return folder


def layers_of(path):
    loaded = qkernels.load_checkpoint(path, open_context("cpu"))
    return {name: w.dequantize() for name, w in loaded.items() if isinstance(w, qkernels.Weights)}


def refusal_of(action, path):
    try:
        return action(path), None
    except qkernels.Error as error:
        return None, error


@pytest.mark.parametrize("damage", [damage_config, damage_index, damage_header, damage_tensor])
@pytest.mark.parametrize("form", FORMATS)
def test_damage_is_refused_or_harmless(tmp_path, form, damage):
    intact = small_folder(tmp_path / "model", form)
    expected = layers_of(intact.save(shards=2))
    assert len(expected) == 2
    refusals = 0
    for seed in range(ROUNDS):
        folder = copy.copy(intact)
        folder.tensors = dict(intact.tensors)
        shutil.rmtree(folder.path)
        folder.save(shards=2)
        damage(folder, random.Random(f"{form} {seed}"))

        _, inspect_error = refusal_of(inspect, folder.path)
        layers, error = refusal_of(layers_of, folder.path)
        if error:
            refusals += 1
            assert error.status in (qkernels.Status.INVALID_ARGUMENT, qkernels.Status.UNSUPPORTED)
            assert re.search("model|layers|proj", str(error)), "it names a file or a layer"
            continue
        assert not inspect_error, seed
        assert layers.keys() == expected.keys(), seed
        for name, stored in qkernels.Checkpoint(folder.path).layers.items():
            assert stored.shape == expected[name].shape, seed
            if "upgate" in name and "fuse_sizes" not in stored.params:
                continue  # without its fuse_scales, it is a valid layer that is not fused
            assert_allclose(layers[name], expected[name], atol=1e-6, err_msg=f"seed {seed}")
    assert refusals


@pytest.mark.parametrize(
    ("form", "lost"),
    [
        *(("gptq", name) for name in ("qweight", "g_idx")),
        ("awq", "qweight"),
        *(("compressed-tensors", name) for name in ("weight_packed", "weight_g_idx")),
        *(("quip", name) for name in ("Qidxs", "Wscale")),
        *(("state", name) for name in ("codes", "scales", "bits", "codebook_id")),
    ],
)
def test_a_lost_tensor_is_named(tmp_path, form, lost):
    folder = small_folder(tmp_path, form)
    name = next(name for name in folder.tensors if name.endswith(f".{lost}"))
    del folder.tensors[name]
    with refused(name if lost != "codebook_id" else name.removesuffix(lost)):
        layers_of(folder.save())


@pytest.mark.parametrize(
    ("form", "change", "message"),
    [
        ("gptq", {"dynamic": {"a{9999999999}": {}}}, "bad pattern"),
        ("gptq", {"dynamic": {"(" * 9999 + ")" * 9999: {}}}, "bad pattern"),
        ("gptq", {"dynamic": {"a{999}{999}": {}}}, "bad pattern .* too large"),
        ("gptq", {"dynamic": {f"{i}": {"group_size": i} for i in range(300)}}, "more than 256"),
        ("gptq", {"dynamic": {f"a{{{2**64 + 1}}}": {}}}, "bad pattern .* too large"),
        ("quip", {FREE_SETTING: float("nan")}, "must be finite"),
        ("quip", {FREE_SETTING: 10**400}, "Number too big"),
    ],
)
def test_a_setting_beyond_the_limits(tmp_path, form, change, message):
    folder = small_folder(tmp_path, form)
    folder.config["quip_params" if form == "quip" else "quantization_config"].update(change)
    with refused(message):
        layers_of(folder.save())


@pytest.mark.parametrize("shape", [[0] * 65, [0, 2**63], [0, 2**62, 2**62], [2**62, 4]])
def test_a_shape_beyond_the_limits(tmp_path, shape):
    header = json.dumps({"odd": {"dtype": "F16", "shape": shape, "data_offsets": [0, 0]}}).encode()
    (tmp_path / "config.json").write_text("{}")
    (tmp_path / "model.safetensors").write_bytes(struct.pack("<Q", len(header)) + header)
    with refused("shape of odd|'odd' cannot be an array"):
        layers_of(tmp_path)
