"""Times embedding bags on the CPU against PyTorch's, on the same threads, and prints a table.

docs/cpu.md has the method.
"""

import argparse
import itertools
import math
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import torch  # type: ignore[import-not-found, unused-ignore]

import qkernels

BAG_LENGTH = 32
TURNS = 3
ROTATED_BYTES = 256 << 20
SETTLING_SECONDS = 0.02  # for the other library's idle threads to stop spinning
OPERATORS = {4: "embedding_bag_4bit", 8: "embedding_bag_byte"}

Call = Callable[[torch.Tensor], object]


def time_turn(call: Call, batches: Iterator[torch.Tensor], seconds: float) -> list[float]:
    time.sleep(SETTLING_SECONDS)
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while len(times) < 3 or time.perf_counter() < deadline:
        indices, start = next(batches), time.perf_counter()
        call(indices)
        times.append(time.perf_counter() - start)
    return times


def microseconds(sides: Sequence[Call], batches: torch.Tensor, seconds: float) -> list[float]:
    """The sides take turns, so that a busy machine slows both, and share one rotation of rows."""
    rotation = itertools.cycle(batches.unbind())
    samples: list[list[float]] = [[] for _ in sides]
    for _ in range(TURNS):
        for call, times in zip(sides, samples, strict=True):
            times += time_turn(call, rotation, seconds / TURNS)
    return [1e6 * statistics.median(times) for times in samples]


def random_rows(rows: int, bits: int, dim: int) -> torch.Tensor:
    block = getattr(torch.ops.quantized, f"{OPERATORS[bits]}_prepack")(torch.randn(10_000, dim))
    return block.repeat(math.ceil(rows / len(block)), 1)[:rows]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, nargs="+", default=[torch.get_num_threads()])
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--bags", type=int, nargs="+", default=[512, 4096, 65536])
    parser.add_argument("--seconds", type=float, default=0.1, help="for each figure")
    options = parser.parse_args()

    contexts = [qkernels.Context("cpu", threads=threads) for threads in options.threads]
    print(f"{contexts[0].device_name}, PyTorch {torch.__version__}, microseconds a call\n")
    headings = "".join(f" {count} threads | PyTorch | ratio |" for count in options.threads)
    print(f"| bits | dim | bags |{headings}\n|---|---|---|{'---|' * 3 * len(contexts)}")
    for bits, dim in itertools.product(OPERATORS, (64, 128, 256)):
        rows = random_rows(options.rows, bits, dim)
        operator = getattr(torch.ops.quantized, f"{OPERATORS[bits]}_rowwise_offsets")
        for bags in options.bags:
            count = bags * BAG_LENGTH
            rotation = max(math.ceil(ROTATED_BYTES / (count * rows.shape[1])), 2)
            batches = torch.randint(options.rows, (rotation, count))
            offsets = torch.arange(0, count, BAG_LENGTH)
            line = f"| {bits} | {dim} | {bags} |"
            for context in contexts:
                torch.set_num_threads(context.processors)
                ours = partial(context.embedding_table(rows, bits).bag, offsets=offsets)
                theirs = partial(operator, rows, offsets=offsets)
                few = batches[0, : 8 * BAG_LENGTH], offsets[:8]
                torch.testing.assert_close(
                    ours(few[0], offsets=few[1]), theirs(few[0], offsets=few[1]), rtol=0, atol=1e-3
                )
                our_time, their_time = microseconds((ours, theirs), batches, options.seconds)
                line += f" {our_time:.0f} | {their_time:.0f} | {their_time / our_time:.2f} |"
            print(line, flush=True)


if __name__ == "__main__":
    main()
