"""qkernels.torch.Embedding."""

import pytest
import torch

import qkernels.torch
from qkernels.torch import Embedding, dequantize
from support import refused
from torch_support import BACKENDS, assert_same

ROWS, DIM = 50, 64


def make(device):
    weights = qkernels.torch.context(device).quantize(torch.randn(ROWS, DIM), 4, 32)
    return Embedding.from_weights(weights, torch.float16)


def test_its_rows_are_those_of_its_weight(device):
    table, ids = make(device), torch.randint(ROWS, (2, 3), device=device)
    expected = table.weight[ids]
    loaded = Embedding(ROWS, DIM, device=device, dtype=torch.float16)
    loaded.load_state_dict(table.state_dict())
    compiled = torch.compile(table, fullgraph=True, backend=BACKENDS[device])
    for twin in (table, loaded, compiled, dequantize(table)):
        assert_same(twin(ids), expected)
    assert_same(table(ids.T), expected.transpose(0, 1))


@pytest.mark.parametrize("index", [-1, ROWS])
def test_a_bad_index_raises_by_the_next_call(device, index):
    def look_up():
        table(torch.tensor([index], device=device)).cpu()
        table(torch.tensor([0], device=device))

    table = make(device)
    with refused(str(index), qkernels.Status.BAD_INDEX):
        look_up()
