"""Runs one MLP of a quantized Llama across several processes, and checks it against the whole.

    torchrun --standalone --nproc-per-node 2 examples/tensor_parallel/mlp.py FOLDER

Each rank packs some rows of the gate and up projections, and the same columns of the down
projection, straight from the checkpoint. It gives a partial sum, which an all-reduce completes.
"""

import argparse
import sys

import torch
from ranks import check_against_whole, run_ranks, share_of
from torch import Tensor, distributed
from torch.nn.functional import silu

import qkernels


class MlpShard:
    """The share of an MLP that goes through some of its hidden values."""

    def __init__(
        self, checkpoint: qkernels.Checkpoint, name: str, hidden: range, ctx: qkernels.Context
    ) -> None:
        gate, up, down = (checkpoint.layers[f"{name}.{x}_proj"] for x in ("gate", "up", "down"))
        self._gate, self._up = gate.pack(ctx, rows=hidden), up.pack(ctx, rows=hidden)
        self._down = down.pack(ctx, columns=hidden)  # it may begin inside a group
        self.nbytes = self._gate.nbytes + self._up.nbytes + self._down.nbytes

    def __call__(self, x: Tensor) -> Tensor:
        hidden = silu(self._gate.matmul(x)) * self._up.matmul(x)
        partial_sum: Tensor = self._down.matmul(hidden, out_dtype=torch.float32)
        return partial_sum


def run(options: argparse.Namespace, device: torch.device) -> None:
    checkpoint, name = qkernels.Checkpoint(options.folder), options.mlp
    for layer in (f"{name}.{x}_proj" for x in ("gate", "up", "down")):
        bias = checkpoint.tensors.get(f"{layer}.bias")
        if layer not in checkpoint.layers or (bias is not None and bias.any()):
            sys.exit(f"{options.folder} must have a quantized {layer}, without a bias")
    width, inner = checkpoint.layers[f"{name}.down_proj"].shape
    rank, hidden = distributed.get_rank(), share_of(inner)
    ctx = qkernels.Context(str(device))
    shard = MlpShard(checkpoint, name, hidden, ctx)
    print(f"rank {rank} on {device} holds {hidden} of {inner}: {shard.nbytes} bytes", flush=True)

    seeded = torch.Generator().manual_seed(0)  # every rank has the same input
    x = torch.randn(options.tokens, width, generator=seeded).to(device, torch.float16)
    y = shard(x)
    distributed.all_reduce(y)
    check_against_whole(y, lambda: MlpShard(checkpoint, name, range(inner), ctx)(x))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mlp", default="model.layers.0.mlp", help="default: %(default)s")
    run_ranks(parser, run)
