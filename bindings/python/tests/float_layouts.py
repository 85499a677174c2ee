"""Random tensors of the layouts with float codes, and the matrices that they stand for."""

import json

import numpy as np
from ml_dtypes import float4_e2m1fn, float8_e4m3fn, float8_e8m0fnu

NF4 = np.float32(
    [
        *(-1.0, -0.6961928, -0.52507305, -0.3949175, -0.28444138, -0.18477343, -0.091050036, 0.0),
        *(0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1.0),
    ]
)
E2M1 = np.arange(16, dtype=np.uint8).view(float4_e2m1fn).astype(np.float32)
NF4_STATE = "weight.quant_state.bitsandbytes__nf4"


def spread(grid, rows, columns, shape):
    wide = grid.astype(np.float32).repeat(rows, axis=0).repeat(columns, axis=1)
    return wide[: shape[0], : shape[1]]


def fp8(rng, n, k, block=(128, 128)):
    weight = rng.normal(0, 100, (n, k)).clip(-448, 448).astype(float8_e4m3fn)
    scales = rng.uniform(1e-4, 3e-4, (-(-n // block[0]), -(-k // block[1]))).astype(np.float32)
    matrix = weight.astype(np.float32) * spread(scales, *block, (n, k))
    return {"weight": weight, "weight_scale_inv": scales}, matrix


def int8(rng, n, k, block=(1, 64)):
    weight = rng.integers(-128, 128, (n, k), np.int8)
    grid = -(-n // block[0]), -(-k // block[1])
    scales, zeros = rng.uniform(1e-3, 2e-3, grid).astype("f2"), rng.integers(-9, 9, grid, np.int8)
    matrix = (weight - spread(zeros, *block, (n, k))) * spread(scales, *block, (n, k))
    return {"weight": weight, "weight_scale": scales, "weight_zero_point": zeros}, matrix


def nibbles(codes):
    return (codes[:, ::2] | codes[:, 1::2] << 4).astype(np.uint8)


def mxfp4(rng, n, k):
    codes, scales = rng.integers(0, 16, (n, k)), rng.integers(118, 123, (n, k // 32), np.uint8)
    matrix = E2M1[codes] * spread(scales.view(float8_e8m0fnu), 1, 32, (n, k))
    return {"weight_packed": nibbles(codes), "weight_scale": scales}, matrix


def nvfp4(rng, n, k):
    codes, factor = rng.integers(0, 16, (n, k)), np.float32(rng.uniform(3e-5, 9e-5))
    scales = rng.uniform(20, 448, (n, k // 16)).astype(float8_e4m3fn)
    matrix = E2M1[codes] * (spread(scales, 1, 16, (n, k)) * factor)
    tensors = {"weight": nibbles(codes), "weight_scale": scales}
    return tensors | {"weight_scale_2": np.array(factor)}, matrix


def quant_state(n, k, **changes):
    state = {"quant_type": "nf4", "blocksize": 64, "dtype": "float16", "shape": [n, k]}
    return np.frombuffer(json.dumps(state | changes).encode(), np.uint8)


def bnb(rng, n, k):
    codes = rng.integers(0, 16, n * k + n * k % 2)
    absmax = rng.uniform(0.05, 0.2, -(-n * k // 64)).astype(np.float32)
    tensors = {
        "weight": (codes[::2] << 4 | codes[1::2]).astype(np.uint8)[:, None],
        "weight.absmax": absmax,
        "weight.quant_map": NF4.copy(),
        NF4_STATE: quant_state(n, k),
    }
    return tensors, (NF4[codes[: n * k]] * absmax.repeat(64)[: n * k]).reshape(n, k)


# Each layout's maker, and its params.
LAYOUTS = {
    "fp8": (fp8, {"group_rows": 128, "group_size": 128}),
    "int8": (int8, {"group_size": 64}),
    "mxfp4": (mxfp4, {}),
    "nvfp4": (nvfp4, {}),
    "bnb": (bnb, {}),
}
