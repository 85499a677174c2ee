"""DLPack arrays on the host. test_frameworks.py has those in device memory."""

import weakref

import numpy as np
import pytest

from support import Foreign, assert_product, normal, open_context, random_weights, refused


class Unversioned(Foreign):
    def __dlpack__(self, stream=None):
        return super().__dlpack__(stream=stream)


class OnAnotherKindOfDevice(Foreign):
    def __dlpack_device__(self):
        return 10, 0


@pytest.mark.parametrize("hide", [Foreign, Unversioned])
def test_every_operand_may_be_foreign(ctx, rng, hide):
    weights, matrix = random_weights(ctx, rng)
    x, bias, y = normal(rng, 2, 3, 96), normal(rng, 24), np.empty((2, 3, 24), np.float32)
    out = hide(y)
    assert weights.matmul(hide(x), hide(bias), out) is out
    assert_product(y, x, matrix, bias)


def test_strides_are_followed_or_refused(rng):
    weights, matrix = random_weights(open_context("cpu"), rng)
    wide, y = normal(rng, 3, 192), np.empty((3, 24), np.float16)
    weights.matmul(Foreign(wide[:, 5:101]), out=y)
    assert_product(y, wide[:, 5:101], matrix)
    with refused("contiguous"):
        weights.matmul(Foreign(wide[:, ::2]), out=y)


def test_the_array_is_given_back(ctx, rng):
    floats = normal(rng, 4, 128)
    watcher = weakref.ref(floats)
    weights = ctx.quantize(Foreign(floats))
    del floats
    assert watcher() is None
    assert weights.shape == (4, 128)


def test_unusable_arrays_are_refused(ctx, rng):
    weights, _ = random_weights(ctx, rng)
    x, y = normal(rng, 96), normal(rng, 24)
    with refused("x has type float64"):
        weights.matmul(Foreign(x.astype(float)), out=y)
    with refused("device type 10"):
        weights.matmul(OnAnotherKindOfDevice(x), out=y)
    y.flags.writeable = False
    with refused("out (is read-only|cannot be shared)"):
        weights.matmul(x, out=Foreign(y))
