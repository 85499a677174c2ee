"""Inputs and double-precision references for the tests."""

import contextlib
import functools
import itertools
import os
import re
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import qkernels

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
TOLERANCES = {"float16": 2e-3, "bfloat16": 1.6e-2, "float32": 1e-5}
NORM_TOLERANCES = {"float16": 1e-3, "bfloat16": 5e-3, "float32": 1e-5}


@functools.cache
def open_context(device):
    try:
        return qkernels.Context(device)
    except qkernels.Error as error:
        absent = error.status in (qkernels.Status.DEVICE_UNAVAILABLE, qkernels.Status.UNSUPPORTED)
        if not absent or os.environ.get("QKERNELS_REQUIRE_CUDA") == "1":
            raise
        reason = str(error)
    pytest.skip(f"NOT TESTED ON {device}: {reason}")


def environment(**variables):
    """For a new Python process that is to find the same packages."""
    package_folder = Path(qkernels.__file__).parents[1]
    return (
        os.environ | {"PYTHONPATH": os.pathsep.join([str(package_folder), *sys.path])} | variables
    )


def run_examples(page, **names):
    """Runs the Python code of a page of the manual."""
    text = (Path(__file__).parents[3] / "docs" / page).read_text(encoding="utf-8")
    examples = re.findall(r"```python\n(.*?)```", text, re.DOTALL)
    assert examples
    exec("\n".join(examples), names)
    return names


def load_torch(device):
    torch = pytest.importorskip("torch", reason="NOT TESTED WITH PyTorch: it is not installed")
    if device != "cpu" and not torch.cuda.is_available():
        pytest.skip("NOT TESTED WITH PyTorch ON A GPU: this PyTorch cannot use one")
    return torch


def normal(rng, *shape, dtype="float16"):
    return rng.standard_normal(shape).astype(dtype)


def plain_tensors(rng, n, k, bits=4, group_size=32):
    groups = -(-k // group_size)
    return {
        "codes": rng.integers(0, 2**bits, (n, k), dtype=np.uint8),
        "scales": (rng.uniform(0.5, 2, (n, groups)) / 2**bits).astype(np.float16),
        "zeros": rng.integers(0, 2**bits, (n, groups), dtype=np.uint8),
    }


def decode(tensors, bits=4, group_size=32):
    codes = tensors["codes"].astype(np.float64)
    group = tensors.get("g_idx", np.arange(codes.shape[1]) // group_size)
    spread = {
        name: tensors[name].astype(np.float64)[:, group]
        for name in tensors.keys() - {"codes", "g_idx"}
    }
    zeros = spread.get("zeros", 2 ** (bits - 1))
    return spread["scales"] * (codes - zeros) + spread.get("offsets", 0)


def random_weights(ctx, rng, n=24, k=96, bits=4):
    """Packed weights, and the matrix that they stand for."""
    tensors = plain_tensors(rng, n, k, bits)
    return ctx.pack_weights("plain", tensors, bits=bits, group_size=32), decode(tensors, bits)


def assert_product(y, x, matrix, *terms):
    """Checks y = x @ matrix.T + terms, within the library's bound for each element."""
    tolerance = max(TOLERANCES[x.dtype.name], TOLERANCES[y.dtype.name])
    x, terms = x.astype(np.float64), [term.astype(np.float64) for term in terms]
    expected = x @ matrix.T + sum(terms)
    bound = tolerance * (np.abs(x) @ np.abs(matrix.T) + sum(map(np.abs, terms)))
    assert y.shape == expected.shape
    assert np.all(np.abs(y.astype(np.float64) - expected) <= bound)


@contextlib.contextmanager
def refused(message, status=qkernels.Status.INVALID_ARGUMENT):
    with pytest.raises(qkernels.Error, match=message) as caught:
        yield
    assert caught.value.status == status


def assert_products(weights, matrix, rng, mean=0):
    """In both directions and every type, for few rows and for many."""
    for transpose, dtype, m in itertools.product([False, True], TOLERANCES, [1, 40]):
        oriented = matrix.T if transpose else matrix
        x = (rng.standard_normal((m, oriented.shape[1])) + mean).astype(dtype)
        y = weights.matmul(x, transpose=transpose)
        assert_product(y, x, oriented.astype(np.float64))
        exact = x.astype(np.float64) @ oriented.T
        error = np.linalg.norm(y.astype(np.float64) - exact)
        assert y.size < 256 or error <= NORM_TOLERANCES[dtype] * np.linalg.norm(exact)


def aligned_bytes(size, misalignment=0):
    memory = np.zeros(size + 512, np.uint8)
    return memory[-memory.ctypes.data % 256 + misalignment :][:size]


def _inside(array, padding, index):
    view = np.pad(array, padding)[index]
    view[...] = array
    return view


def _unaligned(array):
    view = aligned_bytes(array.nbytes, misalignment=1).view(array.dtype).reshape(array.shape)
    view[...] = array
    return view


# Each gives the same values in a new, writable array that lies differently in memory.
ARRANGEMENTS = {
    "dense": np.copy,
    "padded rows": lambda a: _inside(a, [(0, 0)] * (a.ndim - 1) + [(1, 2)], np.s_[..., 1:-2]),
    "padded everywhere": lambda a: _inside(a, 1, (np.s_[1:-1],) * a.ndim),
    "every other column": lambda a: a.repeat(2, axis=-1)[..., ::2],
    "column-major": lambda a: a.copy(order="F"),
    "reversed rows": lambda a: a[::-1].copy()[::-1],
    "reversed columns": lambda a: a[..., ::-1].copy()[..., ::-1],
    "byte-swapped": lambda a: a.astype(a.dtype.newbyteorder()),
    "unaligned": _unaligned,
}


class Foreign:
    """Hides an array behind DLPack."""

    def __init__(self, array):
        self._array = array

    def __dlpack__(self, **options):
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self._array.__dlpack_device__()
