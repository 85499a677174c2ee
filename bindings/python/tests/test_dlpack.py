"""DLPack arrays on the host. test_frameworks.py has those in device memory."""

import functools
import weakref
from unittest import mock

import numpy as np
import pytest

import qkernels
from qkernels import _driver
from qkernels._arrays import dlpack, in_flight
from support import Foreign, assert_product, normal, open_context, random_weights, refused


class Unversioned(Foreign):
    def __dlpack__(self, stream=None):
        return super().__dlpack__(stream=stream)


class OnAnotherKindOfDevice(Foreign):
    def __dlpack_device__(self):
        return 10, 0


class Managed(Foreign):
    def __dlpack__(self, stream, max_version):
        return super().__dlpack__()

    def __dlpack_device__(self):
        return 13, 0


class OfVersion2(Foreign):
    def __dlpack__(self, **options):
        capsule = super().__dlpack__(**options)
        address = dlpack._capsule_pointer(capsule, b"dltensor_versioned")
        dlpack._VersionedTensor.from_address(address).major = 2
        return capsule


@pytest.fixture
def driver(monkeypatch):
    """A mock driver, whose events have not happened yet."""
    driver = mock.Mock()
    for name in ("DeviceGet", "DevicePrimaryCtxRetain", "CtxPushCurrent_v2", "StreamIsCapturing"):
        getattr(driver, f"cu{name}").return_value = 0
    driver.cuEventCreate.return_value = driver.cuEventRecord.return_value = 0
    driver.cuEventQuery.return_value = 600
    for module in (_driver, in_flight):
        monkeypatch.setattr(module, "driver", lambda: driver)
    monkeypatch.setattr("qkernels._device.in_flight", functools.cache(in_flight.InFlight))
    return driver


@pytest.fixture
def second_gpu(driver):
    """A CPU context that takes itself for cuda:1."""
    context = qkernels.Context("cpu")
    context._device.location = 1
    return context


def test_managed_memory_is_on_every_gpu(second_gpu, rng):
    weights, matrix = random_weights(second_gpu, rng)
    x, y = normal(rng, 3, 96), np.empty((3, 24), np.float32)
    weights.matmul(Managed(x), out=Managed(y))
    assert_product(y, x, matrix)
    with refused("x is on CUDA's managed memory, but the context is on cpu"):
        random_weights(open_context("cpu"), rng)[0].matmul(Managed(x), out=y)


def test_a_call_that_waits_only_for_its_mapping_raises_its_fault(second_gpu, rng):
    table = second_gpu.quantize_embedding(normal(rng, 4, 24), 4)
    indices, out = Managed(np.array([[1]])), Managed(np.empty((1, 24), np.float32))
    with refused(r"^mapping\[1\] is 9", qkernels.Status.BAD_INDEX):  # from the call's own record
        table.bag(indices, compressed_indices_mapping=np.int32([0, 9]), out=out)


def test_a_temporary_lives_until_its_event(second_gpu, driver, rng):
    weights, _ = random_weights(second_gpu, rng)
    table = second_gpu.quantize_embedding(normal(rng, 4, 24), 4)
    out = Managed(np.empty((3, 24), np.float32))
    for make, call in [
        (lambda: normal(rng, 3, 96), lambda x: weights.matmul(x, out=out)),
        (lambda: normal(rng, 3, 24), lambda x: second_gpu.hadamard(x, out=out)),
        (lambda: np.zeros(3, np.int64), lambda x: table.lookup(x, out=out)),
        (lambda: normal(rng, 24, 96), lambda x: weights.dequantize(out=x)),
    ]:
        driver.cuEventQuery.return_value = 600
        temporary = make()
        watcher = weakref.ref(temporary)
        call(Managed(temporary))
        del temporary
        second_gpu.synchronize(7)
        assert watcher() is not None
        driver.cuEventQuery.return_value = 0
        second_gpu.synchronize(0)
        assert watcher() is None
    assert driver.cuEventDestroy_v2.call_count == driver.cuEventCreate.call_count == 4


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
    if np.lib.NumpyVersion(np.__version__) >= "2.1.0":  # which has versions
        with refused("x came as DLPack 2", qkernels.Status.UNSUPPORTED):
            weights.matmul(OfVersion2(x), out=y)
    y.flags.writeable = False
    with refused("out (is read-only|cannot be shared)"):
        weights.matmul(x, out=Foreign(y))
