"""A writer of GGUF that is the tests' own, so that it can also write what no other would."""

import struct
from typing import NamedTuple

import numpy as np

from ggml_blocks import TYPES
from qkernels._layouts import GGML_TYPES

VALUE_TYPES = ["uint8", "int8", "uint16", "int16", "uint32", "int32", "float32", "bool"]
VALUE_TYPES += ["text", "list", "uint64", "int64", "float64"]
ELEMENT_TYPES = {"float32": 0, "float16": 1, "int8": 24, "int16": 25, "int32": 26, "bfloat16": 30}


class Tensor(NamedTuple):
    type: int
    shape: tuple[int, ...]
    data: bytes


def quantized(name, blocks):
    k = blocks.shape[-1] // TYPES[name].size * TYPES[name].columns
    return Tensor(GGML_TYPES[name], (*blocks.shape[:-1], k), blocks.tobytes())


def text(value):
    data = value.encode() if isinstance(value, str) else value
    return struct.pack("<Q", len(data)) + data


def typed(value):
    """The number of its type, and its bytes."""
    if isinstance(value, str | bytes):
        return VALUE_TYPES.index("text"), text(value)
    if isinstance(value, list):
        kinds, items = zip(*map(typed, value), strict=True)
        return VALUE_TYPES.index("list"), struct.pack("<IQ", kinds[0], len(items)) + b"".join(items)
    array = np.asarray(value, {int: np.uint32, float: np.float32}.get(type(value)))
    return VALUE_TYPES.index(array.dtype.name), array.tobytes()


def gguf_bytes(metadata, tensors):
    alignment = int(metadata.get("general.alignment", 32)) or 1
    header = bytearray(b"GGUF" + struct.pack("<IQQ", 3, len(tensors), len(metadata)))
    for key, value in metadata.items():
        kind, stored = typed(value)
        header += text(key) + struct.pack("<I", kind) + stored
    data = bytearray()
    for name, given in tensors.items():
        tensor = given
        if isinstance(given, np.ndarray):
            tensor = Tensor(ELEMENT_TYPES[given.dtype.name], given.shape, given.tobytes())
        data += bytes(-len(data) % alignment)
        rank = len(tensor.shape)
        header += text(name)
        header += struct.pack(f"<I{rank}QIQ", rank, *tensor.shape[::-1], tensor.type, len(data))
        data += tensor.data
    return bytes(header + bytes(-len(header) % alignment) + data)


def write_gguf(path, metadata, tensors):
    path.write_bytes(gguf_bytes(metadata, tensors))
    return path
