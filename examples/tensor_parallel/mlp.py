"""Runs one MLP of a quantized Llama across several processes, and checks it against the whole.

    torchrun --standalone --nproc-per-node 2 examples/tensor_parallel/mlp.py FOLDER

Each rank packs some rows of the gate and up projections, and the same columns of the down
projection, straight from the checkpoint. It gives a partial sum, which an all-reduce completes.
"""

import argparse
import os
import sys

import torch
from torch import Tensor, distributed
from torch.nn.functional import silu

import qkernels

BOUND = 2e-3  # the hidden values are rounded to float16, and a shard may round some the other way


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
    rank, ranks = distributed.get_rank(), distributed.get_world_size()
    hidden = range(inner * rank // ranks, inner * (rank + 1) // ranks)
    ctx = qkernels.Context(str(device))
    shard = MlpShard(checkpoint, name, hidden, ctx)
    print(f"rank {rank} on {device} holds {hidden} of {inner}: {shard.nbytes} bytes", flush=True)

    seeded = torch.Generator().manual_seed(0)  # every rank has the same input
    x = torch.randn(options.tokens, width, generator=seeded).to(device, torch.float16)
    y = shard(x)
    distributed.all_reduce(y)

    if rank == 0:
        whole = MlpShard(checkpoint, name, range(inner), ctx)(x)
        difference = float((y - whole).norm() / whole.norm())
        print(f"{ranks} ranks on {distributed.get_backend()} differ from one by {difference:.1e}")
        if not difference <= BOUND:
            sys.exit(f"that is more than {BOUND:.0e}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    option = parser.add_argument
    option("folder", metavar="FOLDER", help="in GPTQ, AWQ or compressed-tensors form")
    option("--mlp", default="model.layers.0.mlp", help="default: %(default)s")
    option("--tokens", type=int, default=8, help="default: %(default)s")
    option("--cpu", action="store_true", help="use the CPU and gloo, though there are GPUs")
    options = parser.parse_args()
    if "LOCAL_RANK" not in os.environ:
        parser.error("start this with torchrun")

    if options.cpu or not torch.cuda.is_available():
        device = torch.device("cpu")
        distributed.init_process_group("gloo")
    else:
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        distributed.init_process_group("nccl", device_id=device)
    try:
        run(options, device)
    except qkernels.Error as error:
        sys.exit(str(error))
    finally:
        distributed.destroy_process_group()


if __name__ == "__main__":
    main()
