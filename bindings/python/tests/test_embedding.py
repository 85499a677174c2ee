import gc
import re
import tracemalloc
import weakref
from pathlib import Path

import numpy as np
import pytest

import qkernels
from support import ARRANGEMENTS, BFLOAT16, load_torch, normal, open_context, refused

BAD_INDEX = qkernels.Status.BAD_INDEX
BUSY_CYCLES = 400_000_000  # long enough for the host, or work in a wrong stream, to overtake


def random_table(ctx, rng, bits=4, dim=24):
    table = ctx.quantize_embedding(normal(rng, 30, dim), bits)
    return table, table.dequantize().astype(np.float64)


def assert_close(result, expected):
    np.testing.assert_allclose(result, expected, rtol=0, atol=1e-4)


@pytest.mark.parametrize("bits", [2, 4, 8, 16])
@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
def test_bags_by_offsets_and_by_rows(ctx, rng, bits, mode):
    table, values = random_table(ctx, rng, bits)
    indices = rng.integers(0, 30, (5, 7))
    expected = getattr(values[indices], mode)(axis=1)
    offsets = np.arange(0, 36, 7, dtype=np.int32)
    assert_close(table.bag(indices, mode=mode), expected)
    assert_close(table.bag(indices.ravel(), offsets[:-1], mode=mode), expected)
    assert_close(table.bag(indices.ravel(), offsets, include_last_offset=True, mode=mode), expected)


@pytest.mark.parametrize("arrange", ARRANGEMENTS.values(), ids=ARRANGEMENTS)
def test_arrays_may_lie_in_any_way(ctx, rng, arrange):
    source, values = random_table(ctx, rng)
    table = ctx.embedding_table(arrange(source.rows()), 4)
    np.testing.assert_array_equal(table.rows(), source.rows())
    np.testing.assert_array_equal(table.dequantize(out=arrange(np.zeros((30, 24), "f4"))), values)
    indices, weights = rng.integers(0, 30, (5, 7)), normal(rng, 5, 7, dtype="float32")
    mapping = rng.permutation(30).astype(np.int32)
    out = arrange(np.zeros((5, 24), np.float32))
    assert table.bag(arrange(indices), None, arrange(weights), arrange(mapping), out=out) is out
    assert_close(out, np.einsum("bl,bld->bd", weights, values[mapping[indices]]))


def test_the_rows_of_a_narrow_slice_take_little_memory(ctx, rng):
    rows, wide = random_table(ctx, rng)[0].rows(), np.zeros((30, 1 << 20), np.uint8)
    wide[:, :16] = rows
    table = ctx.embedding_table(wide[:, :16], 4)
    tracemalloc.start()
    copy, peak = table.rows(), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_array_equal(copy, rows)
    assert peak < wide.nbytes / 4


def test_a_lookup_gives_the_dequantized_rows(ctx, rng):
    table, _ = random_table(ctx, rng, bits=8)
    indices = rng.integers(0, 30, (2, 3, 4))
    result = table.lookup(indices, out_dtype="bfloat16")
    assert result.dtype == BFLOAT16
    np.testing.assert_array_equal(result, table.dequantize("bfloat16")[indices])


def test_float16_rows_are_a_table(ctx, rng):
    weight = normal(rng, 6, 5)
    table = ctx.embedding_table(weight, 16)
    np.testing.assert_array_equal(table.dequantize("float16"), weight)
    np.testing.assert_array_equal(table.rows(), weight.view(np.uint8))


def test_empty_bags_and_batches(ctx, rng):
    table, _ = random_table(ctx, rng)
    nothing = np.zeros(0, np.int64)
    np.testing.assert_array_equal(table.bag(nothing, np.zeros(2, np.int64)), np.zeros((2, 24)))
    assert table.bag(nothing, nothing).shape == (0, 24)


@pytest.mark.parametrize("bits", [4, 8, 16])
def test_a_table_whose_rows_are_all_pruned_gives_zeros(ctx, rng, bits):
    rows = ctx.quantize_embedding(normal(rng, 0, 24), bits).rows()
    table = ctx.embedding_table(rows, bits, mapping=np.full(5, -1, np.int32))
    assert table.shape == table.dequantize().shape == (0, 24)
    indices = rng.integers(0, 5, (2, 600))
    for mode in ("sum", "mean", "max"):
        np.testing.assert_array_equal(table.bag(indices, mode=mode), np.zeros((2, 24)))
    np.testing.assert_array_equal(table.lookup(indices[0]), np.zeros((600, 24)))
    with refused(r"indices\[0\] is 0", BAD_INDEX):
        ctx.embedding_table(rows, bits).bag(np.zeros((1, 1), np.int64))


@pytest.mark.parametrize(
    "move",
    [lambda t: t.share_memory_(), lambda t: t.set_(), lambda t: t.resize_(1 << 16)],
    ids=["share_memory_", "set_", "resize_"],
)
def test_a_table_keeps_its_rows_when_pytorch_moves_them(rng, move):
    torch, ctx = load_torch("cpu"), open_context("cpu")
    source, values = random_table(ctx, rng, bits=8)
    order = rng.permutation(30).astype(np.int32)
    arrays = [torch.tensor(source.rows()), torch.tensor(order)]
    table = ctx.embedding_table(arrays[0], 8, mapping=arrays[1])
    sizes = [array.nbytes for array in arrays]
    for array in arrays:
        move(array)
    _reusing_the_memory = [torch.full((size,), 0x7F, dtype=torch.uint8) for size in sizes * 20]
    np.testing.assert_array_equal(table.rows(), source.rows())
    assert_close(table.lookup(np.arange(30)), values[order])
    reverse = order[::-1].copy()
    assert_close(table.bag(np.arange(30)[:, None], None, None, reverse), values[reverse])


def test_changes_show_after_a_move_and_a_freed_storage_is_refused(rng):
    torch, ctx = load_torch("cpu"), open_context("cpu")
    shared, freed = (torch.tensor(random_table(ctx, rng)[0].rows()) for _ in range(2))
    table = ctx.embedding_table(shared, 4)
    shared.share_memory_().zero_()
    assert not table.dequantize().any()
    table = ctx.embedding_table(freed, 4)
    freed.untyped_storage().resize_(0)
    with refused("storage has shrunk"):
        table.dequantize()


def test_many_features_lie_side_by_side(ctx, rng):
    (narrow, narrow_values), (wide, wide_values) = (random_table(ctx, rng, 8, d) for d in (3, 40))
    mapping = np.array([4, -1, 29], np.int32)
    pruned = ctx.embedding_table(narrow.rows(), 8, mapping=mapping)
    indices = rng.integers(0, 3, (3, 4, 5))
    kept = narrow_values[mapping] * (mapping >= 0)[:, None]
    features = zip((wide_values, kept, wide_values), indices, strict=True)
    result = ctx.embedding_bags(
        [pruned, wide], indices.ravel(), np.arange(0, 61, 5), feature_tables=[1, 0, 1]
    )
    assert_close(result, np.hstack([values[own].sum(axis=1) for values, own in features]))


def test_bad_indices_raise_once(ctx, rng):
    table, values = random_table(ctx, rng)
    with refused(r"indices\[1\] is 30", BAD_INDEX):
        table.bag(np.array([[0, 30]]))
    ctx.synchronize()
    assert_close(table.bag(np.array([[0, 1]]))[0], values[0] + values[1])


def test_refusals(ctx, rng):
    table, _ = random_table(ctx, rng)
    pairs, flat = np.zeros((3, 2), np.int64), np.zeros(6, np.int64)
    for message, call in {
        "mode is 'min'": lambda: table.bag(pairs, mode="min"),
        "1-D with offsets or 2-D without": lambda: table.bag(flat),
        r"indices has shape \(3, 2\)": lambda: table.bag(pairs, flat),
        "offsets has shape": lambda: table.bag(flat, flat[:0], include_last_offset=True),
        "indices has type float32": lambda: table.bag(pairs.astype(np.float32)),
        "per_sample_weights has shape": lambda: table.bag(pairs, None, np.ones(6, np.float32)),
        "'mapping' is int64": lambda: table.bag(pairs, compressed_indices_mapping=flat),
        "out has shape": lambda: table.bag(pairs, out=np.zeros((3, 8), np.float32)),
        "3 bags, which 2 features": lambda: ctx.embedding_bags([table, table], pairs),
        "feature_tables holds -1": lambda: ctx.embedding_bags([table], pairs, feature_tables=[-1]),
        "no features": lambda: ctx.embedding_bags([], pairs),
        "of this context": lambda: qkernels.Context("cpu").embedding_bags([table], pairs),
        "bits is 3": lambda: ctx.embedding_table(table.rows(), 3),
        "layout is 'rowwise'": lambda: ctx.embedding_table(table.rows(), 4, "rowwise"),
        "dim is None": lambda: ctx.embedding_table(table.rows(), 4, "tbe"),
        "16 bytes a row": lambda: ctx.embedding_table(table.rows(), 4, dim=32),
        "multiple of 4": lambda: ctx.quantize_embedding(normal(rng, 2, 6), 2),
    }.items():
        with refused(message):
            call()


@pytest.mark.parametrize("device", ["cpu", "cuda:0"])
@pytest.mark.parametrize("bits", [2, 4, 8])
def test_pytorch_packs_the_same_bytes(rng, device, bits):
    torch = pytest.importorskip("torch")
    sizes = 10.0 ** rng.uniform(-8, 3, (20000, 1))
    weight = torch.tensor((rng.standard_normal((20000, 40)) + rng.normal(0, 3, (20000, 1))) * sizes)
    name = "byte" if bits == 8 else f"{bits}bit"
    packed = getattr(torch.ops.quantized, f"embedding_bag_{name}_prepack")(weight.float())
    table = open_context(device).quantize_embedding(weight.float().to(device), bits)
    np.testing.assert_array_equal(table.rows(), packed.numpy())


@pytest.mark.parametrize("pinned", [False, True])
def test_pytorch_rows_are_used_in_place_and_calls_do_not_wait(rng, pinned):
    torch, ctx = pytest.importorskip("torch"), open_context("cuda:0")
    rows = torch.zeros((4, 16), dtype=torch.uint8)
    rows = rows.pin_memory() if pinned else rows.cuda()
    table = ctx.embedding_table(rows, 4)
    updated = ctx.quantize_embedding(normal(rng, 1, 24), 4, out=rows[2:3])
    workspace = torch.empty(table.workspace_size(900), dtype=torch.uint8, device="cuda")
    indices = torch.tensor([2] + [0] * 898 + [4], device="cuda")
    result = table.bag(indices, torch.tensor([0], device="cuda"), workspace=workspace)
    with refused(r"indices\[899\] is 4", BAD_INDEX):
        ctx.synchronize()
    assert_close(result.cpu(), updated.dequantize())


def test_pinned_rows_outlive_the_calls_that_read_them(rng):
    ctx, torch = open_context("cuda:0"), load_torch("cuda:0")
    source, values = random_table(ctx, rng)
    rows, indices = torch.tensor(source.rows()).pin_memory(), torch.arange(30, device="cuda")
    gc.collect()
    torch.cuda._sleep(BUSY_CYCLES)
    result = ctx.embedding_table(rows, 4).lookup(indices)
    kept = weakref.ref(rows)
    del rows
    assert kept() is not None
    ctx.synchronize()
    assert kept() is None
    assert_close(result.cpu(), values)


@pytest.mark.parametrize("late", ["offsets", "weights", "mapping", "rows"])
def test_any_device_array_of_a_call_chooses_the_stream(rng, late):
    ctx, torch = open_context("cuda:0"), load_torch("cuda:0")
    source, values = random_table(ctx, rng)
    indices = np.arange(30)
    given = {
        "offsets": indices,
        "weights": np.ones(30, np.float32),
        "mapping": indices.astype(np.int32),
        "rows": source.rows(),
    }
    ready = torch.tensor(given[late], device="cuda")
    given[late] = torch.zeros_like(ready)
    table = ctx.embedding_table(given["rows"], 4)
    calls = [lambda: table.bag(indices, given["offsets"], given["weights"], given["mapping"])]
    if late != "mapping":
        arguments = [table], indices, given["offsets"], given["weights"]
        calls += [lambda: ctx.embedding_bags(*arguments, include_last_offset=False)]
    if late == "rows":
        calls += [lambda: table.lookup(indices), table.dequantize]
    for call in calls:
        given[late].zero_()
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(BUSY_CYCLES)
            given[late].copy_(ready)
            assert_close(call(), values)


def test_the_manuals_example_runs():
    manual = (Path(__file__).parents[3] / "docs/embeddings.md").read_text(encoding="utf-8")
    (example,) = re.findall(r"```python\n(.*?)```", manual, re.DOTALL)
    exec(example, {})
