import pytest
import torch

from folders import Folder
from support import load_torch, open_context


def usable(device):
    load_torch(open_context(device).device)
    return device


@pytest.fixture(params=["cpu", "cuda:0"])
def device(request):
    return usable(request.param)


@pytest.fixture
def gpu():
    return usable("cuda:0")


@pytest.fixture
def folder(tmp_path):
    return Folder(tmp_path / "model")


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def _nothing_compiled():
    """Another test's graph of the same function would make a first compilation a second."""
    torch.compiler.reset()
