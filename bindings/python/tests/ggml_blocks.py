"""Random rows of each type of GGUF."""

from typing import NamedTuple

import numpy as np

from support import open_context


class Block(NamedTuple):
    columns: int
    size: int
    floats: tuple[int, ...]  # the bytes at which its float16 scale, and any offset, begin
    reach: int  # about the largest weight, in units of that scale


TYPES = {
    "Q4_0": Block(32, 18, (0,), 8),
    "Q4_1": Block(32, 20, (0, 2), 16),
    "Q5_0": Block(32, 22, (0,), 16),
    "Q5_1": Block(32, 24, (0, 2), 32),
    "Q8_0": Block(32, 34, (0,), 128),
    "Q2_K": Block(256, 84, (80, 82), 48),
    "Q3_K": Block(256, 110, (108,), 128),
    "Q4_K": Block(256, 144, (0, 2), 1024),
    "Q5_K": Block(256, 176, (0, 2), 2048),
    "Q6_K": Block(256, 210, (208,), 4096),
    "IQ4_NL": Block(32, 18, (0,), 128),
    "IQ4_XS": Block(256, 136, (0,), 4096),
    "MXFP4": Block(32, 17, (), 6),
}


def random_blocks(rng, name, n, k, largest=0.1):
    """Scales have either sign. With the default, those of some types are subnormal."""
    block = TYPES[name]
    blocks = rng.integers(0, 256, (n, k // block.columns, block.size), np.uint8)
    shape = *blocks.shape[:2], 1
    for at in block.floats:
        floats = rng.choice([-1, 1], shape) * rng.uniform(0.3, 1, shape) * largest / block.reach
        blocks[..., at : at + 2] = floats.astype(np.float16).view(np.uint8)
    if not block.floats:
        blocks[..., :1] = rng.integers(-2, 1, shape) + 127 + int(np.log2(largest / block.reach))
    return blocks.reshape(n, -1)


def pack(ctx, blocks, name, **params):
    return ctx.pack_weights("gguf", {"weight": blocks}, ggml_type=name, **params)


def matrix_of(blocks, name):
    """As the CPU decodes them, which one test holds against the `gguf` package."""
    return pack(open_context("cpu"), blocks, name).dequantize()
