import copy
import ctypes
import gc
import pickle
import subprocess
import sys

import pytest

import qkernels
from support import assert_product, environment, normal, open_context, random_weights, refused


@pytest.mark.parametrize("device", ["cpu", "cuda:0"])
def test_a_context_describes_its_device(device):
    ctx = open_context(device)
    assert ctx.device == device
    assert ctx.processors >= 1
    assert ctx.device_name
    assert ctx.device_name in repr(ctx)
    ctx.synchronize()


def test_the_default_is_the_gpu_if_there_is_one():
    try:
        expected = qkernels.Context("cuda").device
    except qkernels.Error:
        expected = "cpu"
    assert qkernels.Context().device == expected


def test_threads_can_be_chosen():
    assert qkernels.Context("cpu", threads=3).processors == 3
    assert qkernels.Context("cpu", threads=2, spin_microseconds=0).processors == 2
    for spin in (-1, 2_000_000, 0.5):
        with refused("spin_microseconds"):
            qkernels.Context("cpu", spin_microseconds=spin)


def test_a_context_runs_on_the_callers_loop(rng):
    index, address, loops = ctypes.c_int64, ctypes.c_void_p, []
    body_type = ctypes.CFUNCTYPE(None, index, index, address)

    @ctypes.CFUNCTYPE(None, index, index, index, body_type, address, address)
    def in_turn(begin, end, grain, body, data, user):
        loops.append((begin, end))
        body(begin, end, data)

    ctx = qkernels.Context("cpu", threads=3, parallel_for=ctypes.cast(in_turn, address).value)
    weights, x = ctx.quantize(normal(rng, 512, 256)), normal(rng, 20, 256)
    loops.clear()
    y = weights.matmul(x)
    assert loops == [(0, 3)]
    assert_product(y, x, weights.dequantize())


@pytest.mark.parametrize("device", ["gpu", "cuda:", "cuda:-1", "cpu:0", 0, "cuda:4294967296"])
def test_a_malformed_device_is_refused(device):
    with refused("device"):
        qkernels.Context(device)


def test_an_absent_device_is_an_error_and_not_the_cpu():
    with pytest.raises(qkernels.Error, match="qk_create"):
        qkernels.Context("cuda:999")


@pytest.mark.parametrize("device", ["cpu", "cuda:0"])
def test_weights_outlive_their_context_and_their_shallow_original(device, rng):
    short_lived = qkernels.Context(open_context(device).device, dependent_launch=False)
    original, matrix = random_weights(short_lived, rng)
    weights = copy.copy(original)
    del short_lived, original
    gc.collect()
    x = normal(rng, 2, 96)
    assert_product(weights.matmul(x), x, matrix)


@pytest.mark.parametrize("duplicate", [pickle.dumps, copy.deepcopy])
def test_handles_are_not_duplicated(ctx, rng, duplicate):
    with pytest.raises(TypeError, match="unpack"):
        duplicate(random_weights(ctx, rng)[0])
    with pytest.raises(TypeError, match=r"rows\(\)"):
        duplicate(ctx.quantize_embedding(normal(rng, 2, 8), 8))


FORKING = """
import os, numpy as np, qkernels
x = np.ones((8, 128), np.float16)
weights = qkernels.Context("cuda").quantize(x)
if os.fork():
    os.wait()
else:
    for call in (lambda: weights.matmul(x), lambda: qkernels.Context("cuda"), qkernels.Context):
        try:
            call()
        except qkernels.Error as error:
            print(error, flush=True)
    os._exit(0)
"""


def test_cuda_after_a_fork_names_the_fork():
    open_context("cuda:0")
    command = [sys.executable, "-c", FORKING]
    output = subprocess.check_output(command, env=environment(), text=True, timeout=120)
    assert output.count("spawn it instead") == 3, output


def test_an_error_crosses_processes_with_its_status():
    error = pickle.loads(pickle.dumps(qkernels.Error("why", 2)))
    assert (str(error), error.status) == ("why", qkernels.Status.UNSUPPORTED)
    assert qkernels.Error("from a later library", 99).status == 99
