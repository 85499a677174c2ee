"""Golden vectors of FP8, int8, MXFP4, NVFP4 and bitsandbytes, as tensors and as folders."""

import json

import numpy as np
import pytest
from safetensors.numpy import save_file

import qkernels
from support import assert_products, refused
from vectors import assert_expected, each_vector, load

each_float_vector = each_vector("fp8", "int8", "mxfp4", "nvfp4", "bnb")
pytestmark = pytest.mark.filterwarnings("ignore:.*asks for quantized activations")


def pack(ctx, tensors, metadata):
    config = json.loads(metadata["config"])
    group = config.get("config_groups", {}).get("group_0", {}).get("weights", {})
    block = config.get("weight_block_size") or group.get("block_structure") or ()
    parts = {name: tensors[name] for name in tensors.keys() - {"expected"}}
    if "parts" in metadata:
        parts = [
            {role: tensors[f"{part}.{role}"] for role in ("weight", "weight_scale")}
            for part in json.loads(metadata["parts"])
        ]
    elif "gate_up_proj_blocks" in tensors:
        stacks = tensors["gate_up_proj_blocks"], tensors["gate_up_proj_scales"]
        parts = [{"blocks": b, "scales": s} for b, s in zip(*stacks, strict=True)]
    params = dict(zip(["group_rows", "group_size"], block, strict=False))
    return ctx.pack_weights(metadata["layout"], parts, **params)


@each_float_vector
def test_as_tensors(ctx, rng, path):
    tensors, metadata = load(path)
    if np.isnan(tensors["expected"]).any():
        row, column = np.argwhere(np.isnan(tensors["expected"]))[0]
        with refused(rf"weight\[{row}, {column}\] is .* a NaN"):
            pack(ctx, tensors, metadata)
        return
    weights = pack(ctx, tensors, metadata)
    assert_expected(weights.dequantize(), tensors, metadata)
    if np.abs(tensors["expected"]).max() < 1e3:  # or y would overflow float16
        assert_products(weights, tensors["expected"], rng)
    layout, plain, params = weights.unpack()
    again = ctx.pack_weights(layout, plain, **params)
    np.testing.assert_array_equal(again.copy_block(), weights.copy_block())


def stacked(layers, metadata):
    """The vector's matrix, from the layers that its folder gives."""
    matrices = {name: w.dequantize() for name, w in layers.items() if hasattr(w, "dequantize")}
    if "parts" in metadata:
        return np.vstack([matrices[f"layer.{part}"] for part in json.loads(metadata["parts"])])
    if "layer" in matrices:
        return matrices["layer"]
    experts = [
        np.stack([matrices[f"layer.{expert}.{name}_proj"] for name in ("gate", "up")], axis=1)
        for expert in range(len(matrices) // 2)
    ]
    return np.vstack(experts).reshape(-1, experts[0].shape[-1])


@each_float_vector
def test_as_a_folder(ctx, tmp_path, path):
    tensors, metadata = load(path)
    stored = {f"layer.{name}": tensors[name] for name in tensors.keys() - {"expected"}}
    save_file(stored, tmp_path / "model.safetensors")
    files = [{"config.json": f'{{"quantization_config": {metadata["config"]}}}'}]
    if own := metadata.get("hf_quant_config"):
        files += [{"hf_quant_config.json": own}, {"config.json": "{}"}]  # both, then that alone
    for changed in files:
        for name, text in changed.items():
            (tmp_path / name).write_text(text)
        if np.isnan(tensors["expected"]).any():
            with refused("layer: .* a NaN"):
                qkernels.load_checkpoint(tmp_path, ctx)
        else:
            layers = qkernels.load_checkpoint(tmp_path, ctx)
            assert_expected(stacked(layers, metadata), tensors, metadata)
