"""Runs one layer of experts across several processes, and checks it against the whole.

    torchrun --standalone --nproc-per-node 2 examples/tensor_parallel/experts.py FOLDER

Each rank packs some of the experts, straight from the checkpoint, and skips the ids of the others.
With --cut-width it packs a share of every expert instead. An all-reduce completes the sum.
"""

import argparse
import sys

import torch
from ranks import check_against_whole, run_ranks, share_of
from torch import distributed

import qkernels


def run(options: argparse.Namespace, device: torch.device) -> None:
    layers = qkernels.Checkpoint(options.folder).experts
    if (stored := layers.get(options.layer or next(iter(layers), ""))) is None:
        sys.exit(f"{options.folder} must have quantized experts {options.layer or ''}".strip())
    hidden_size, width = stored.layers["down"][0].shape
    ctx, activation = qkernels.Context(str(device)), options.activation

    expert_map = None
    if options.cut_width:
        shard = stored.pack(ctx, width=share_of(width), activation=activation)
    else:
        own = share_of(len(stored))
        shard = stored.pack(ctx, experts=own, activation=activation)
        places = [own.index(expert) if expert in own else -1 for expert in range(len(stored))]
        expert_map = torch.tensor(places, dtype=torch.int32, device=device)
    print(f"rank {distributed.get_rank()} holds {shard}: {shard.nbytes} bytes", flush=True)

    seeded = torch.Generator().manual_seed(0)  # every rank has the same input and routing
    x = torch.randn(options.tokens, hidden_size, generator=seeded).to(device, torch.float16)
    logits = torch.randn(options.tokens, len(stored), generator=seeded).to(device)
    weights, ids = logits.softmax(-1).topk(min(options.top_k, len(stored)))
    y = shard(x, ids, weights, expert_map=expert_map, out_dtype=torch.float32)
    distributed.all_reduce(y)
    check_against_whole(
        y, lambda: stored.pack(ctx, activation=activation)(x, ids, weights, out_dtype=torch.float32)
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layer", help="such as model.layers.3.mlp.experts; default: the first")
    parser.add_argument("--activation", default="silu", help="default: %(default)s")
    parser.add_argument("--top-k", type=int, default=2, help="default: %(default)s")
    parser.add_argument("--cut-width", action="store_true", help="tensor parallelism instead")
    run_ranks(parser, run)
