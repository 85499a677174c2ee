"""Golden vectors from QuIP#."""

import hashlib
import json

import numpy as np

from quip_reference import relative_error, small_residuals
from vectors import assert_expected, each_vector, load


def params_of(metadata):
    return {
        "codebook": metadata["codebook"],
        "resid_scale_override": float(metadata.get("resid_scale_override", -1)),
        "fuse_sizes": json.loads(metadata.get("fuse_sizes", "null")),
    }


@each_vector("e8ptables")
def test_tables(ctx, path):
    tensors, metadata = load(path)

    def decoded(codes, codebook="E8P12", **params):
        codes = {"codes": codes.astype(np.int32)[:, None]}
        return ctx.pack_weights("quip", codes, codebook=codebook, **params).dequantize()

    assert_expected(decoded(tensors["codes"]), tensors, metadata)
    values = decoded(np.arange(65536))
    digest = hashlib.sha256((4 * values).astype(np.int8)).hexdigest()
    assert digest == metadata["all_codes_sha256"]

    shapes = values[::256] - 0.25
    np.testing.assert_array_equal(np.abs(shapes), tensors["abs_table"])
    nibbles = tensors["packed_abs"][:, None] >> 4 * np.array([0, 4, 1, 5, 2, 6, 3, 7]) & 15
    np.testing.assert_array_equal(8 + 2 * shapes, nibbles)

    sums = decoded(np.arange(256) << 16, "E8P12RVQ3B", resid_scale_override=1)
    np.testing.assert_array_equal(sums - values[0], tensors["residual_table"])
    np.testing.assert_array_equal(small_residuals(), tensors["residual_table"])


@each_vector("e8p")
def test_matrices(ctx, path):
    tensors, metadata = load(path)
    weights = ctx.pack_weights("quip", {"Qidxs": tensors["Qidxs"]}, **params_of(metadata))
    assert_expected(weights.dequantize(), tensors, metadata)
    codes = tensors["codes"] | tensors.get("residual_codes", 0) << 16
    np.testing.assert_array_equal(weights.unpack()[1]["codes"], codes)
    if "x" in tensors:
        assert relative_error(weights.matmul(tensors["x"]), tensors["y"]) < 1e-3


@each_vector("hadamard")
def test_transforms(ctx, path):
    tensors, metadata = load(path)
    for name, tensor in tensors.items():
        if name.startswith("h"):
            order = len(tensor)
            signs = 1 - 2.0 * np.unpackbits(tensor, axis=1, count=order, bitorder="little")
            matrix = ctx.hadamard(np.eye(order, dtype=np.float32)).T
            np.testing.assert_allclose(matrix * np.sqrt(order), signs, rtol=1e-6)
        elif name.startswith("x"):
            for transpose, result in enumerate(("expected", "expected_t")):
                expected = {"expected": tensors[result + name[1:]]}
                assert_expected(ctx.hadamard(tensor, transpose), expected, metadata)


@each_vector("quiplayer")
def test_layers(ctx, path):
    tensors, metadata = load(path)
    layer = {name: tensors[name] for name in tensors.keys() - {"x", "expected"}}
    weights = ctx.pack_weights("quip", layer, **params_of(metadata))
    for dtype in (np.float16, np.float32):
        y = weights.matmul(tensors["x"].astype(dtype), tensors.get("bias"))
        assert_expected(y, tensors, metadata)
