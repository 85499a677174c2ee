"""qkernels.torch.EmbeddingBag."""

import copy
import subprocess
import sys

import pytest
import torch
from torch import nn
from torch.nn.functional import embedding_bag
from torch.testing import assert_close

import qkernels.torch
from qkernels.torch import EmbeddingBag
from support import environment, refused
from torch_support import BACKENDS, assert_same, replayable

ROWS, DIM = 50, 24


def make(device, bits=4, **options):
    return EmbeddingBag.from_float(nn.EmbeddingBag(ROWS, DIM, device=device, **options), bits)


def bags(device):
    return torch.randint(ROWS, (9,), device=device), torch.tensor([0, 4, 4, 9], device=device)


@pytest.mark.parametrize("last", [False, True])
@pytest.mark.parametrize(("mode", "bits"), [("sum", 8), ("mean", 4), ("max", 2)])
def test_bags_are_those_of_pytorchs_own_quantized_rows(device, mode, bits, last):
    floats = nn.EmbeddingBag(ROWS, DIM, mode=mode, include_last_offset=last)
    width = "byte" if bits == 8 else f"{bits}bit"
    rows = getattr(torch.ops.quantized, f"embedding_bag_{width}_prepack")(floats.weight.detach())
    table = getattr(torch.ops.quantized, f"embedding_bag_{width}_unpack")(rows).to(device)
    bag = EmbeddingBag.from_float(floats.to(device), bits)
    assert_same(bag.state_dict()["rows"].cpu(), rows)

    indices, offsets = bags(device)
    factors = torch.rand(9, device=device) if mode == "sum" else None
    options = {"mode": mode, "include_last_offset": last, "per_sample_weights": factors}
    assert_close(bag(indices, offsets, factors), embedding_bag(indices, table, offsets, **options))
    assert_close(bag(indices.view(3, 3)), embedding_bag(indices.view(3, 3), table, mode=mode))


def test_saving_copying_moving_and_casting(device):
    bag, (indices, offsets) = make("cpu", 8), bags("cpu")
    expected = bag(indices, offsets)
    loaded, copied = EmbeddingBag(ROWS, DIM, device=device), copy.deepcopy(bag).to(device)
    loaded.load_state_dict(bag.state_dict())
    for twin in (loaded, copied):
        assert_close(twin(indices.to(device), offsets.to(device)).cpu(), expected)
    assert_close(loaded.to("cpu", torch.float16)(indices, offsets), expected.half())
    with pytest.raises(RuntimeError, match=r"must be torch.uint8 \(50, 16\) at 4 bits"):
        loaded.load_state_dict(bag.state_dict() | {"bits": torch.tensor(4)})


def test_other_bits_in_rows_of_the_same_size_leave_an_earlier_state_intact(device):
    floats = nn.EmbeddingBag(ROWS, 8, device=device)
    bag, arguments = EmbeddingBag.from_float(floats, 8), bags(device)
    expected, state = bag(*arguments), bag.state_dict()
    bag.load_state_dict(EmbeddingBag.from_float(floats, 16).state_dict())
    assert_close(bag(*arguments), floats.half().float()(*arguments))
    bag.load_state_dict(state)
    assert_same(bag(*arguments), expected)


def test_a_bag_from_inference_mode_loads_a_state_outside_it(device):
    source, arguments = make(device), bags(device)
    with torch.inference_mode():
        rounded, loaded = make(device), EmbeddingBag(ROWS, DIM, device=device)
        loaded.load_state_dict(rounded.state_dict())
    for bag in (rounded, loaded):
        bag.load_state_dict(source.state_dict())
        assert_same(bag(*arguments), source(*arguments))


@pytest.mark.parametrize("narrow", [torch.uint8, torch.int8, torch.int16])
def test_indices_or_offsets_may_be_narrow(device, narrow):
    bag, (indices, offsets) = make(device), bags(device)
    assert_same(bag(indices.to(narrow), offsets), bag(indices, offsets))
    assert_same(bag(indices, offsets.to(narrow)), bag(indices, offsets))


def test_compiling(device):
    bag, arguments = make(device, include_last_offset=True), bags(device)
    compiled = torch.compile(bag, fullgraph=True, backend=BACKENDS[device])
    assert_same(compiled(*arguments), bag(*arguments))


def test_a_cuda_graph_sees_new_indices(gpu):
    bag, (indices, offsets) = make(gpu), bags(gpu)
    replay = replayable(lambda: bag(indices, offsets))
    indices.random_(ROWS)
    assert_same(replay(), bag(indices, offsets))
    with pytest.raises(RuntimeError, match="a CUDA graph was captured"):
        bag.load_state_dict(make(gpu, 8).state_dict())


def test_a_bad_index_is_reported(device):
    def look_up():
        make(device)(torch.tensor([[ROWS]], device=device))
        qkernels.torch.context(device).synchronize()

    with refused(str(ROWS), qkernels.Status.BAD_INDEX):
        look_up()


def test_a_gpu_reports_a_bad_index_at_the_next_call(gpu):
    bag, (indices, offsets) = make(gpu), bags(gpu)
    expected = bag(indices, offsets)
    bag(torch.tensor([[ROWS]], device=gpu))
    torch.cuda.synchronize()
    with refused(str(ROWS), qkernels.Status.BAD_INDEX):
        bag(indices, offsets)
    assert_same(bag(indices, offsets), expected)


def test_a_gpu_reports_a_last_bad_index_at_exit(gpu):
    script = """if True:
        import torch, qkernels.torch
        bag = qkernels.torch.EmbeddingBag.from_float(torch.nn.EmbeddingBag(10, 8, device="cuda"))
        bag(torch.tensor([[12345]], device="cuda"))
        print("finished")
    """
    run = subprocess.run([sys.executable, "-c", script], env=environment(), capture_output=True)
    assert (run.returncode, run.stdout) == (1, b"finished\n")
    assert b"12345" in run.stderr


def test_an_option_that_it_lacks_is_refused():
    with refused("padding_idx is 0", qkernels.Status.UNSUPPORTED):
        make("cpu", padding_idx=0)
    bag = EmbeddingBag(ROWS, DIM)
    for option in ("padding_idx", "max_norm"):
        with refused(f"{option} is 1", qkernels.Status.UNSUPPORTED):
            setattr(bag, option, 1)
        assert getattr(bag, option) is None


def test_it_raises_where_pytorch_does():
    bag, (indices, offsets) = make("cpu"), bags("cpu")
    with refused("offsets begins with 4"):
        bag(indices, offsets[1:])
    with refused("must be 'sum' with per_sample_weights"):
        bag(indices, offsets, torch.ones(9))
    with refused("can be neither changed nor trained"):
        bag.weight = nn.Parameter(torch.ones(ROWS, DIM))
