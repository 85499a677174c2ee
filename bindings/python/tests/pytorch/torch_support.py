"""Checks for the tests of qkernels.torch."""

import torch
from torch.testing import assert_close

# On the CPU, inductor would spend most of the tests' time in a C++ compiler.
BACKENDS = {"cpu": "aot_eager", "cuda:0": "inductor"}


def assert_same(actual, expected):
    assert_close(actual, expected, rtol=0, atol=0)


def replayable(call):
    """Captures a call in a CUDA graph, with no run before, and returns what replays it."""
    graph = torch.cuda.CUDAGraph()
    with torch.no_grad(), torch.cuda.graph(graph):
        result = call()

    def replay():
        graph.replay()
        return result

    return replay
