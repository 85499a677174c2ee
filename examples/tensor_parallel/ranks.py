"""What the examples in this folder share: the processes, their shares, and the check."""

import argparse
import os
import sys
from collections.abc import Callable

import torch
from torch import Tensor, distributed

import qkernels

BOUND = 2e-3  # values are rounded to float16 on the way, and a shard may round some the other way


def share_of(size: int) -> range:
    rank, ranks = distributed.get_rank(), distributed.get_world_size()
    return range(size * rank // ranks, size * (rank + 1) // ranks)


def check_against_whole(y: Tensor, compute_whole: Callable[[], Tensor]) -> None:
    if distributed.get_rank() == 0:
        whole, ranks = compute_whole(), distributed.get_world_size()
        difference = float((y - whole).norm() / whole.norm())
        print(f"{ranks} ranks on {distributed.get_backend()} differ from one by {difference:.1e}")
        if not difference <= BOUND:
            sys.exit(f"that is more than {BOUND:.0e}")


def run_ranks(
    parser: argparse.ArgumentParser, run: Callable[[argparse.Namespace, torch.device], None]
) -> None:
    option = parser.add_argument
    option("folder", metavar="FOLDER", help="in GPTQ, AWQ or compressed-tensors form")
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
