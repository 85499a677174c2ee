"""PyTorch and CuPy arrays."""

import gc
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from support import (
    Foreign,
    assert_product,
    decode,
    load_torch,
    normal,
    open_context,
    plain_tensors,
    random_weights,
    refused,
)

BUSY_CYCLES = 100_000_000  # long enough for work in a wrong stream to overtake


@pytest.fixture
def gpu():
    return open_context("cuda:0")


@pytest.fixture
def torch(gpu):
    return load_torch(gpu.device)


@pytest.fixture
def cupy(gpu):
    return pytest.importorskip("cupy", reason="NOT TESTED WITH CuPy: it is not installed")


@pytest.fixture(params=["torch on cpu", "torch on cuda:0", "cupy on cuda:0"])
def kit(request):
    """A context, and functions that take numpy arrays to a framework on its device and back."""
    framework, device = request.param.split(" on ")
    ctx = open_context(device)
    if framework == "cupy":
        cupy = request.getfixturevalue("cupy")
        return SimpleNamespace(ctx=ctx, put=cupy.asarray, get=cupy.asnumpy)
    torch = load_torch(device)
    return SimpleNamespace(
        ctx=ctx, put=lambda a: torch.tensor(a, device=device), get=lambda a: a.cpu().numpy()
    )


def test_views_that_pytorch_negates_lazily(rng):
    torch, ctx = load_torch("cpu"), open_context("cpu")
    weights, matrix = random_weights(ctx, rng)
    x, bias = normal(rng, 3, 96), normal(rng, 24)

    def lazy(array):
        return torch._neg_view(torch.tensor(-array))

    out = weights.matmul(lazy(x), lazy(bias), lazy(normal(rng, 3, 24)))
    assert_array_equal(out.resolve_neg().numpy(), weights.matmul(x, bias))
    floats = matrix[:, :64].astype(np.float32)
    assert_array_equal(ctx.quantize(lazy(floats)).dequantize(), ctx.quantize(floats).dequantize())


def test_the_result_is_of_the_same_kind(kit, rng):
    weights, matrix = random_weights(kit.ctx, rng)
    for leading in [(), (2, 3), (40,), (0,)]:
        x, bias = normal(rng, *leading, 96), normal(rng, 24)
        given = kit.put(x)
        y = weights.matmul(given, kit.put(bias))
        assert (type(y), y.dtype, y.device) == (type(given), given.dtype, given.device)
        assert_product(kit.get(y), x, matrix, bias)


@pytest.mark.parametrize("columns", [np.s_[1:97], np.s_[::2]], ids=["in place", "copied"])
def test_strided_arrays(kit, rng, columns):
    weights, matrix = random_weights(kit.ctx, rng, 96, 96)
    x, before = normal(rng, 3, 192), normal(rng, 3, 192)
    wide = kit.put(before)
    out = wide[:, columns]
    assert weights.matmul(kit.put(x)[:, columns], out=out, addend=out) is out
    after = kit.get(wide).copy()
    assert_product(after[:, columns], x[:, columns], matrix, before[:, columns])
    after[:, columns] = before[:, columns]
    assert_array_equal(after, before)


def test_kinds_can_be_mixed(kit, rng):
    weights, matrix = random_weights(kit.ctx, rng)
    x, bias = normal(rng, 3, 96), normal(rng, 24)
    assert_product(kit.get(weights.matmul(kit.put(x), bias)), x, matrix, bias)
    assert_product(weights.matmul(x, kit.put(bias)), x, matrix, bias)
    out = kit.put(np.zeros((3, 24), np.float32))
    weights.matmul(Foreign(kit.put(x)), out=Foreign(out))
    assert_product(kit.get(out), x, matrix)


def test_packing_and_dequantizing_in_place(kit, rng):
    tensors = plain_tensors(rng, 24, 96)
    placed = {name: kit.put(array) for name, array in tensors.items()}
    weights = kit.ctx.pack_weights("plain", placed, bits=4, group_size=32)
    transposed = kit.put(np.zeros((96, 24), np.float32))
    weights.dequantize(out=transposed.T)
    assert_array_equal(kit.get(transposed).T, decode(tensors))

    quantized, expected = kit.ctx.quantize(transposed.T), kit.ctx.quantize(weights.dequantize())
    assert_array_equal(quantized.dequantize(), expected.dequantize())


def test_the_callers_block_and_workspace_on_a_gpu(gpu, torch, rng):
    def device_bytes(size):
        return torch.full((size,), 0xFF, dtype=torch.uint8, device="cuda")

    sizes = gpu.query_sizes((48, 200), max_m=40)
    weights = gpu.quantize(normal(rng, 48, 200), block=device_bytes(sizes.block_size))
    block = weights.copy_block(device_bytes(weights.nbytes))
    attached, x = gpu.attach(block, early_reads=True), normal(rng, 40, 200)
    y = attached.matmul(x, workspace=device_bytes(sizes.workspace_size))
    assert_product(y, x, weights.dequantize())

    shifted = weights.copy_block(device_bytes(weights.nbytes + 16)[16:])
    with refused("in_place=False"):
        gpu.attach(shifted)
    assert_array_equal(gpu.attach(shifted, in_place=False).dequantize(), weights.dequantize())

    replacement = gpu.quantize(normal(rng, 48, 200), block=block)
    assert_array_equal(attached.dequantize(), replacement.dequantize())


@pytest.mark.parametrize(
    ("device", "place"), [("cpu", "cpu"), ("cuda:0", "cpu"), ("cuda:0", "cuda:0")]
)
def test_torch_parameters_and_types(rng, device, place):
    ctx = open_context(device)
    torch = load_torch(place)
    weights, matrix = random_weights(ctx, rng)
    x = normal(rng, 96, 3, dtype="bfloat16").T
    given = torch.nn.Parameter(torch.tensor(x.T.astype("float32")).to(place, torch.bfloat16).T)
    y = weights.matmul(given, out_dtype=torch.float32)
    assert (y.dtype, y.device, y.requires_grad) == (torch.float32, given.device, False)
    assert_product(y.cpu().numpy(), x, matrix)


@pytest.mark.parametrize("call", ["matmul", "dequantize", "gather_rows"])
def test_autograd_sees_a_write_to_a_tensor_that_it_saved(rng, call):
    torch = load_torch("cpu")
    weights, _ = random_weights(open_context("cpu"), rng)
    inputs, shape = {
        "matmul": ([torch.ones(3, 96)], (3, 24)),
        "dequantize": ([], (24, 96)),
        "gather_rows": ([torch.tensor([1, 2])], (2, 96)),
    }[call]
    out = torch.zeros(shape)
    loss = (torch.ones(shape, requires_grad=True) * out).sum()
    getattr(weights, call)(*inputs, out=out)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
    with torch.inference_mode():
        assert getattr(weights, call)(*inputs, out=torch.zeros(shape)).equal(out)


def test_unusable_tensors_are_refused(rng):
    torch = load_torch("cpu")
    weights, _ = random_weights(open_context("cpu"), rng)
    x = torch.ones(2, 96, dtype=torch.float16)
    for bad, message in [
        (x.double(), "float64"),
        (x.to("meta"), "meta"),
        (x.to_sparse(), "sparse"),
    ]:
        with refused(message):
            weights.matmul(bad)


def test_a_cpu_context_refuses_device_memory(torch, rng):
    weights, _ = random_weights(open_context("cpu"), rng)
    with refused("x is on cuda:0, but the context is on cpu"):
        weights.matmul(torch.ones(96, dtype=torch.float16, device="cuda"))


@pytest.mark.parametrize("choice", ["current", "object", "address", "generic"])
def test_torch_work_is_ordered_in_the_chosen_stream(gpu, torch, rng, choice):
    weights, matrix = random_weights(gpu, rng)
    x, side = normal(rng, 3, 96), torch.cuda.Stream()
    source = torch.tensor(x, device="cuda")
    late = torch.zeros(96, 3, dtype=torch.float16, device="cuda").T  # so it needs a copy, too
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        torch.cuda._sleep(BUSY_CYCLES)
        late.copy_(source)
        if choice == "current":
            y = weights.matmul(late)
            gpu.synchronize()
    if choice != "current":
        generic = torch.Stream(side.stream_id, side.device_index, side.device_type)
        stream = {"object": side, "address": side.cuda_stream, "generic": generic}[choice]
        y = weights.matmul(late, stream=stream)
        gpu.synchronize(stream)
    assert side.query()
    assert torch.cuda.current_stream() == torch.cuda.default_stream()
    assert_product(y.cpu().numpy(), x, matrix)


def test_pytorchs_cpu_streams_are_ignored(rng):
    torch = load_torch("cpu")
    weights, matrix = random_weights(open_context("cpu"), rng)
    x = normal(rng, 3, 96)
    for stream in (torch.Stream("cpu"), torch.cpu.current_stream()):
        assert_product(weights.matmul(x, stream=stream), x, matrix)


@pytest.mark.parametrize("hide", [Foreign, lambda x: x], ids=["DLPack", "PyTorch"])
def test_a_temporary_is_not_reused_before_another_stream_reads_it(gpu, torch, rng, hide):
    weights, matrix = random_weights(gpu, rng)
    x, side = normal(rng, 3, 96), torch.cuda.Stream()
    temporary, out = torch.tensor(x, device="cuda"), torch.empty(3, 24, device="cuda")
    torch.zeros_like(temporary)  # a kernel's first launch may wait for the device
    gc.collect()
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        torch.cuda._sleep(BUSY_CYCLES)
    weights.matmul(hide(temporary), out=out, stream=side)
    address = temporary.data_ptr()
    del temporary
    others = [torch.zeros(3, 96, dtype=torch.float16, device="cuda") for _ in range(20)]
    assert address not in [other.data_ptr() for other in others]
    held = torch.cuda.memory_allocated()
    gpu.synchronize(side)
    assert torch.cuda.memory_allocated() < held
    assert_product(out.cpu().numpy(), x, matrix)


def test_a_graph_captures_dlpack_arrays_in_a_given_stream(gpu, cupy, rng):
    weights, matrix = random_weights(gpu, rng)
    x, side = normal(rng, 3, 96), cupy.cuda.Stream(non_blocking=True)
    given, out = cupy.asarray(x), cupy.asarray(np.zeros((3, 24), np.float16))
    cupy.cuda.Device().synchronize()
    gc.collect()
    with side:
        side.begin_capture()
        weights.matmul(Foreign(given), out=out, stream=side)
        side.end_capture().launch(side)
        gpu.synchronize()
    assert_product(out.get(), x, matrix)


def test_a_torch_graph_captures_the_first_call(gpu, torch, rng):
    weights, matrix = random_weights(gpu, rng)
    given, graph = torch.zeros(3, 96, dtype=torch.float16, device="cuda"), torch.cuda.CUDAGraph()
    gc.collect()  # freeing the weights of earlier tests would break the capture
    with torch.cuda.graph(graph):
        y = weights.matmul(given)
    x = normal(rng, 3, 96)
    given.copy_(torch.from_numpy(x))
    graph.replay()
    assert_product(y.cpu().numpy(), x, matrix)


def test_a_block_of_a_known_format_is_attached_during_a_capture(gpu, torch, rng):
    original, matrix = random_weights(gpu, rng)
    block = original.copy_block(torch.empty(original.nbytes, dtype=torch.uint8, device="cuda"))
    x, graph = normal(rng, 3, 96), torch.cuda.CUDAGraph()
    given = torch.tensor(x, device="cuda")
    gc.collect()
    with torch.cuda.graph(graph):
        weights = gpu.attach(block, format=original.format)
        y = weights.matmul(given)
    graph.replay()
    assert_product(y.cpu().numpy(), x, matrix)


def test_cupy_work_goes_to_the_current_stream(gpu, cupy, rng):
    weights, matrix = random_weights(gpu, rng)
    x, side = normal(rng, 3, 96), cupy.cuda.Stream(non_blocking=True)
    given, out = cupy.asarray(x), cupy.asarray(np.zeros((3, 24), np.float16))
    cupy.cuda.Device().synchronize()
    gc.collect()
    with side:
        side.begin_capture()
        weights.matmul(given, out=out)
        graph = side.end_capture()
        assert not out.get().any()  # it was captured, not run
        graph.launch(side)
        gpu.synchronize()
    assert_product(out.get(), x, matrix)


def test_cupy_keeps_its_streams_when_another_is_given(gpu, cupy, rng):
    weights, matrix = random_weights(gpu, rng)
    x, side = normal(rng, 3, 192), cupy.cuda.Stream(non_blocking=True)
    given, current = cupy.asarray(x), cupy.cuda.get_current_stream()
    cupy.cuda.Device().synchronize()
    y = weights.matmul(given[:, ::2], stream=side)
    side.synchronize()
    assert cupy.cuda.get_current_stream() == current
    assert_product(y.get(), x[:, ::2], matrix)
