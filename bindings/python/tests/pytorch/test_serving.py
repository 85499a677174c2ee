"""The operators that the vLLM plugin calls, used as it uses them, but without vLLM."""

import pytest
import torch
from torch import nn

from qkernels.torch import context
from qkernels.torch._blocks import adopt, pack
from qkernels.torch._moe import pack_experts
from torch_support import BACKENDS, assert_same

ops = torch.ops.qkernels
HIDDEN, WIDTH, VOCABULARY, TOP_K = 128, 96, 50, 2
EXPERT_MAP = [0, -1, 1, 2, -1]


def matrix(n, k, in_order=True):
    _, tensors, _ = context("cpu").quantize(torch.randn(n, k).half() / k**0.5, 4, 32).unpack()
    return tensors if in_order else tensors | {"g_idx": torch.randperm(k).int() // 32}


def new_blocks(device):
    """A table, a layer whose activation order needs a workspace, and three experts."""
    shapes = {"gate": (WIDTH, HIDDEN), "up": (WIDTH, HIDDEN), "down": (HIDDEN, WIDTH)}
    experts = {name: [matrix(*shape) for _ in range(3)] for name, shape in shapes.items()}
    params = {"bits": 4, "group_size": 32}
    return [
        pack(device, "plain", matrix(VOCABULARY, HIDDEN), params),
        pack(device, "plain", matrix(HIDDEN, HIDDEN, in_order=False), {"bits": 4}),
        pack_experts(device, "plain", experts | params),
    ]


class Step(nn.Module):
    def __init__(self, device, batch_invariant):
        super().__init__()
        blocks = new_blocks(torch.device(device))
        self.table, self.dense, self.experts = (nn.Parameter(block, False) for block in blocks)
        self.expert_map = torch.tensor(EXPERT_MAP, dtype=torch.int32, device=device)
        self.batch_invariant = batch_invariant

    def forward(self, tokens, ids, weights):
        x = ops.gather_rows(tokens, self.table, HIDDEN, torch.float16)
        x = ops.fused_matmul(x, self.dense, None, HIDDEN, batch_invariant=self.batch_invariant)
        return ops.moe(x, ids, weights, self.experts, self.expert_map, self.batch_invariant)


def batch(size, device):
    tokens = torch.randint(VOCABULARY, (size,), device=device)
    ids = torch.randint(-1, len(EXPERT_MAP), (size, TOP_K), dtype=torch.int32, device=device)
    return tokens, ids, torch.rand(size, TOP_K, device=device)


@torch.inference_mode()
def test_one_compiled_graph_serves_every_batch_size(device):
    step = Step(device, batch_invariant=False)
    compiled = torch.compile(step, fullgraph=True, dynamic=True, backend=BACKENDS[device])
    with torch._dynamo.config.patch(error_on_recompile=True):
        for inputs in (batch(size, device) for size in (70, 3, 300)):
            assert_same(compiled(*inputs), step(*inputs))
            assert step(*inputs).any()


@pytest.mark.parametrize("batch_invariant", [False, True])
@torch.inference_mode()
def test_graphs_of_several_sizes_follow_new_routing_and_new_weights(gpu, batch_invariant):
    step, pool, graphs = Step(gpu, batch_invariant), torch.cuda.graph_pool_handle(), []
    compiled = torch.compile(step, fullgraph=True, dynamic=True)
    for size in (300, 70, 8, 1):
        inputs, graph = batch(size, gpu), torch.cuda.CUDAGraph()
        compiled(*inputs)
        with torch.cuda.graph(graph, pool):
            graphs.append((graph, inputs, compiled(*inputs)))
    for _ in range(3):
        for graph, inputs, result in graphs:
            for tensor, values in zip(inputs, batch(len(result), gpu), strict=True):
                tensor.copy_(values)
            graph.replay()
            assert_same(result, step(*inputs))
        _, dense, experts = new_blocks(torch.device(gpu))
        adopt(context(gpu).attach(dense), step.dense)
        adopt(context(gpu).attach_experts(experts), step.experts)
