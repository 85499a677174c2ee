"""The rules of folders with FP8, int8, MXFP4, NVFP4 and bitsandbytes layers."""

import json

import numpy as np
import pytest
from ml_dtypes import float8_e5m2
from numpy.testing import assert_array_equal
from safetensors.numpy import save_file

import float_layouts as make
import qkernels
from qkernels import Status
from support import open_context, refused

pytestmark = pytest.mark.filterwarnings("ignore:.*asks for quantized activations")

FP8 = {"quant_method": "fp8", "weight_block_size": [128, 128]}


def write(folder, config, layers):
    tensors = {f"{name}.{role}": t for name, layer in layers.items() for role, t in layer.items()}
    save_file(tensors, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps({"quantization_config": config}))
    return tensors


def renamed(tensors, **names):
    return {names.get(name, name): tensor for name, tensor in tensors.items()}


def precisions(folder):
    return {name: layer.x_precision for name, layer in qkernels.Checkpoint(folder).layers.items()}


def assert_loads(folder, config, layers):
    """From files and from a host's tensors. `layers` has each one's tensors and matrix."""
    tensors = write(folder, config, {name: layer[0] for name, layer in layers.items()})
    assert_layers(folder, config, tensors, {name: layer[1] for name, layer in layers.items()})


def assert_layers(folder, config, tensors, matrices):
    ctx = open_context("cpu")
    attached = qkernels.Checkpoint.from_config(config).attach(tensors)
    for checkpoint in (qkernels.Checkpoint(folder), attached):
        assert checkpoint.layers.keys() == matrices.keys()
        for name, layer in checkpoint.layers.items():
            assert_array_equal(layer.pack(ctx).dequantize(), matrices[name])
            by_hand = ctx.pack_weights(layer.layout, layer.read(), **layer.params)
            assert_array_equal(by_hand.dequantize(), matrices[name])


def test_fp8_under_each_name_of_its_scales(tmp_path, rng):
    tensors, matrix = make.fp8(rng, 192, 200)
    extras = {"k_scale": np.float32([1]), "activation_scale": np.float32([2])}
    layers = {
        name: (renamed(tensors, weight_scale_inv=name) | extras, matrix)
        for name in ("weight_scale_inv", "weight_scale", "scale")
    }
    assert_loads(tmp_path, FP8, layers)
    assert set(precisions(tmp_path).values()) == {"fp8"}
    assert qkernels.Checkpoint(tmp_path).tensors.keys() == {f"{name}.k_scale" for name in layers}


def group(target, kind, bits, **weights):
    return {"targets": [target], "weights": {"type": kind, "num_bits": bits, **weights}}


def compressed(*groups):
    return {
        "quant_method": "compressed-tensors",
        "format": "mixed-precision",
        "config_groups": {f"group_{i}": group for i, group in enumerate(groups)},
    }


def test_compressed_tensors_of_mixed_precision(tmp_path, rng):
    def fp8(block):
        tensors, matrix = make.fp8(rng, 160, 160, block)
        return renamed(tensors, weight_scale_inv="weight_scale"), matrix

    nv, _ = make.nvfp4(rng, 8, 64)
    nv_matrix = make.E2M1[np.stack([nv["weight"] & 15, nv["weight"] >> 4], -1).reshape(8, -1)]
    nv_matrix *= make.spread(nv["weight_scale"], 1, 16, (8, 64)) / 1024
    nv = renamed(nv, weight="weight_packed", weight_scale_2="weight_global_scale")
    config = compressed(
        group("a", "float", 8, strategy="block", block_structure=[128, 128]),
        group("re:b", "float", 8, strategy="block", block_structure=[96, 96]),  # the same shapes
        group("c", "float", 8, strategy="channel"),
        group("d", "int", 8, strategy="group", group_size=64, symmetric=False),
        group("e", "float", 4, strategy="group", group_size=32),
        group("f", "float", 4, strategy="tensor_group", group_size=16),
    )
    layers = {"a": fp8((128, 128)), "b": fp8((96, 96)), "c": fp8((1, 160))}
    layers |= {"d": make.int8(rng, 8, 128), "e": make.mxfp4(rng, 8, 64)}
    layers["f"] = nv | {"weight_global_scale": np.float32([1024])}, nv_matrix
    assert_loads(tmp_path, config, layers)


def test_modelopt_of_mixed_precision(tmp_path, rng):
    tensors, matrix = make.fp8(rng, 16, 64, (1, 64))
    by_channel = {"weight": tensors["weight"], "weight_scale": tensors["weight_scale_inv"][:, 0]}
    algorithms = {"a": {"quant_algo": "FP8_PER_CHANNEL_PER_TOKEN"}, "b": {"quant_algo": "NVFP4"}}
    config = {"quant_method": "modelopt", "quant_algo": "MIXED_PRECISION"}
    layers = {"a": (by_channel, matrix), "b": make.nvfp4(rng, 8, 64)}
    assert_loads(tmp_path, config | {"quantized_layers": algorithms}, layers)
    with pytest.warns(UserWarning, match="asks for quantized activations"):
        assert precisions(tmp_path) == {"a": "fp8", "b": None}


def test_gpt_oss_has_a_layer_for_each_expert_and_projection(tmp_path, rng):
    stacks, matrices = {}, {}
    for stack, projections in {"gate_up": ("gate", "up"), "down": ("down",)}.items():
        tensors, matrix = make.mxfp4(rng, 3 * 40, 96)
        stacks[f"{stack}_proj_blocks"] = tensors["weight_packed"].reshape(3, 40, 3, 16)
        stacks[f"{stack}_proj_scales"] = tensors["weight_scale"].reshape(3, 40, 3)
        for expert, rows in enumerate(np.split(matrix, 3)):
            for first, name in enumerate(projections):
                matrices[f"experts.{expert}.{name}_proj"] = rows[first :: len(projections)]
    config = {"quant_method": "mxfp4"}
    assert_layers(tmp_path, config, write(tmp_path, config, {"experts": stacks}), matrices)


def test_bitsandbytes(tmp_path, rng):
    tensors, matrix = make.bnb(rng, 8, 64)
    relabelled = tensors | {"weight": tensors["weight"].reshape(-1).view(np.float16)[:, None]}
    layers = {"a": make.bnb(rng, 3, 33), "b": (relabelled, matrix)}
    assert_loads(tmp_path, {"quant_method": "bitsandbytes", "load_in_4bit": True}, layers)


def without(name):
    return lambda tensors: {role: t for role, t in tensors.items() if role != name}


NVFP4 = {"quant_method": "modelopt", "quant_algo": "NVFP4"}
BNB = {"quant_method": "bitsandbytes"}
INT8 = compressed(group("Linear", "int", 8, strategy="group", group_size=64, symmetric=False))
INVALID, UNSUPPORTED = Status.INVALID_ARGUMENT, Status.UNSUPPORTED
REFUSALS = [
    (make.fp8, FP8, without("weight_scale_inv"), "has no a.weight_scale_inv", INVALID),
    (make.fp8, FP8, without("weight"), "has no a.weight,", INVALID),
    (make.fp8, FP8 | {"weight_block_size": [64, 64]}, dict, "in blocks of 64 x 64", INVALID),
    (make.fp8, FP8 | {"weight_block_size": [128]}, dict, r"must be \[rows, columns\]", INVALID),
    (make.fp8, {"quant_method": "fp8"}, dict, "has it scaled per channel", INVALID),
    (make.fp8, FP8 | {"fmt": "e5m2"}, dict, 'reads only "e4m3"', UNSUPPORTED),
    (make.fp8, None, dict, "no config describes such a layer", INVALID),
    (
        make.fp8,
        FP8,
        lambda tensors: tensors | {"weight": tensors["weight"].view(float8_e5m2)},
        "is float8_e5m2 .* but must be float8_e4m3fn",
        INVALID,
    ),
    (
        make.fp8,
        FP8,
        lambda t: {"up_proj": t["weight"][None], "up_proj_scale_inv": t["weight_scale_inv"][None]},
        "a.up_proj_scale_inv is quantized",
        INVALID,
    ),
    *(
        (
            make.fp8,
            FP8,
            lambda t, end=end: {end: t["weight"][None]},
            f"a.{end} is quantized",
            INVALID,
        )
        for end in ("gate_up_proj_scale", "down_proj_scale", "up_proj_packed", "down_proj.absmax")
    ),
    (make.int8, INT8, without("weight_zero_point"), "has no a.weight_zero_point", INVALID),
    (make.mxfp4, INT8, dict, "no group in .* has MXFP4", INVALID),
    (make.nvfp4, NVFP4, without("weight_scale_2"), "has no a.weight_scale_2", INVALID),
    (make.nvfp4, NVFP4 | {"quant_algo": "FP8"}, dict, "like those of NVFP4", INVALID),
    (make.nvfp4, NVFP4 | {"quant_algo": "NVFP4_AWQ"}, dict, "NVFP4_AWQ", UNSUPPORTED),
    (
        make.nvfp4,
        NVFP4,
        lambda tensors: tensors | {"pre_quant_scale": np.ones(256, np.float32)},
        "a.pre_quant_scale is not among",
        UNSUPPORTED,
    ),
    (make.bnb, BNB | {"load_in_8bit": True}, dict, "only in 4 bits", UNSUPPORTED),
    (make.bnb, BNB, without(make.NF4_STATE), "has no a.weight.quant_state", INVALID),
    (make.bnb, BNB, without("weight"), "a.weight.absmax is quantized", INVALID),
]


@pytest.mark.parametrize(("maker", "config", "change", "message", "status"), REFUSALS)
def test_what_cannot_be_right_is_refused(tmp_path, rng, maker, config, change, message, status):
    write(tmp_path, config, {"a": change(maker(rng, 192, 256)[0])})
    with refused(message, status):
        qkernels.Checkpoint(tmp_path)
