"""QuIP#'s codebooks, layouts and layer in double precision, from their definitions alone."""

import functools
from itertools import product

import numpy as np

CODEBOOK_BITS = {"E8P12": 2, "E8P12RVQ3B": 3, "E8P12RVQ4B": 4}
RESIDUAL_SCALES = {"E8P12RVQ3B": 2.04, "E8P12RVQ4B": 3.45}
ORDERS = (1, 12, 20, 28, 36, 52, 60, 108, 116, 124, 140, 156, 172)

_LAST_SHAPES = (
    "123 023 013 012 367 357 347 356 346 345 267 257 247 256 246 245 167 157 147 156 146 045 067 "
    "057 047 056 046 014 237"
)
_WILLIAMSON_ROWS = {
    52: (0x161A, 0x1C0E, 0xB34, 0x1EDE),
    116: (0xDA2116C, 0x25C0E90, 0x17340B3A, 0x735EB38),
    124: (0x62DE7B46, 0x62DE7B46, 0x7C566A3E, 0x3A995C0),
    156: (0x1AFB3CDF58, 0xECF5AF370, 0x1975BDAE98, 0x72BE247D4E),
    172: (0x730A26450CE, 0x207AC935E04, 0x14D42F42B28, 0x385B3FCDA1C),
}


def _vectors(*coordinates):
    return np.array(list(product(coordinates, repeat=8)), np.float64)


@functools.cache
def codewords():
    """[65536, 8]"""
    vectors = _vectors(0.5, 1.5, 2.5)
    last = [[0.5 if str(e) in places else 1.5 for e in range(8)] for places in _LAST_SHAPES.split()]
    shapes = np.concatenate([vectors[(vectors**2).sum(1) <= 10], last])
    shapes[shapes.sum(1) % 2 == 1, 7] *= -1
    low = np.arange(256)[:, None]
    parity = (low >> np.arange(8) & 1).sum(1, keepdims=True) % 2
    signs = 1 - 2 * ((low ^ parity) >> np.array([0, 4, 1, 5, 2, 6, 3, 7]) & 1)
    return (shapes[:, None] * signs + (0.25 - parity / 2)).reshape(-1, 8)


@functools.cache
def small_residuals():
    """[256, 8]"""
    integers, halves = _vectors(-1, 0, 1), _vectors(-0.5, 0.5)
    kinds = integers[np.isin((integers**2).sum(1), (0, 2))], halves[(halves < 0).sum(1) % 2 == 0]
    return np.concatenate([*kinds, 2 * np.eye(8), -2 * np.eye(8)[:7]])


def residual_table(codebook):
    return small_residuals() if codebook == "E8P12RVQ3B" else codewords()


def random_codes(rng, n, k, codebook="E8P12"):
    return rng.integers(0, 256 ** CODEBOOK_BITS[codebook], (n, k // 8), np.uint32).view(np.int32)


def decode_codes(codes, codebook="E8P12", residual_scale=None, dtype=np.float64):
    codes = codes.view(np.uint32)
    matrix = codewords()[codes & 0xFFFF].astype(dtype)
    if codebook != "E8P12":
        residuals = residual_table(codebook)[codes >> 16].astype(dtype)
        matrix += residuals / dtype(residual_scale or RESIDUAL_SCALES[codebook])
    return matrix.reshape(len(codes), -1)


def _tiled(codes):
    n, k = np.indices(codes.shape)
    k, slot = 8 * k, (n % 2 + 2 * (k % 2)).astype(np.uint64)
    fields = codes >> 8 << 8 * slot
    for bit in range(8):
        fields |= (codes >> bit & 1) << 32 + 4 * bit + slot
    words = np.zeros((codes.shape[0] // 16, codes.shape[1] // 8, 8, 4), np.uint64)
    np.bitwise_or.at(words, (n // 16, k // 64, n % 16 // 2, k % 64 // 16), fields)
    return words.reshape(len(codes), -1)


def qidxs_of(codes, codebook):
    codes = codes.view(np.uint32).astype(np.uint64)
    columns = [_tiled(codes & 0xFFFF)]
    if codebook == "E8P12RVQ3B":
        columns.append((codes >> 16).astype(np.uint8).view(np.uint64))
    elif codebook == "E8P12RVQ4B":
        columns.append(_tiled(codes >> 16))
    return np.hstack(columns).view(np.int64)


def _circulant(first_row):
    return np.array([np.roll(first_row, shift) for shift in range(len(first_row))])


def _characters(prime):
    squares = {root * root % prime for root in range(prime)}
    return _circulant([0] + [1 if value in squares else -1 for value in range(1, prime)])


@functools.cache
def hadamard_matrix(order):
    if order == 1:
        return np.ones((1, 1))
    if order in _WILLIAMSON_ROWS:
        bits = np.array(_WILLIAMSON_ROWS[order])[:, None] >> np.arange(order // 4) & 1
        e, f, j, m = map(_circulant, 1 - 2 * bits)
        return np.block([[e, f, j, m], [-f, e, -m, j], [-j, m, e, -f], [-m, -j, f, e]])
    if order in (28, 36):
        c = np.pad(_characters(order // 2 - 1), (1, 0), constant_values=1)
        c[0, 0], i = 0, np.eye(order // 2)
        return np.block([[c + i, c - i], [c - i, -c - i]])
    matrix = np.pad(np.eye(order - 1) - _characters(order - 1), (1, 0), constant_values=1)
    matrix[0, 1:] = -1
    return matrix


def transform(x, transpose=False):
    """U, or its transpose, times each row."""
    length = x.shape[-1]
    odd = length // (length & -length)
    order = 1 if odd == 1 else 4 * odd
    y, stride = x.astype(np.float64), 1
    while stride < length // order:
        y = np.array([[1, 1], [1, -1]]) @ y.reshape(-1, 2, stride)
        stride *= 2
    matrix = hadamard_matrix(order)
    y = (matrix.T if transpose else matrix) @ y.reshape(-1, order, length // order)
    return y.reshape(x.shape) / np.sqrt(length)


def layer_matrix(bare, inputs, outputs):
    return outputs[:, None] * transform(transform(bare).T).T * inputs


def relative_error(result, expected):
    assert result.shape == expected.shape
    return np.linalg.norm(result.astype(np.float64) - expected) / np.linalg.norm(expected)
