"""Compares results of qkernels_bench with stored timings of other kernels, as a table and a plot.

python bench/plot.py bench/results/h100.csv bench/results/h100-peers.csv docs/performance.svg
"""

import argparse
import csv
from collections import defaultdict
from collections.abc import Container, Iterable
from itertools import chain, product
from pathlib import Path
from statistics import geometric_mean

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter, ScalarFormatter

Shape = tuple[int, int]
Curve = dict[int, dict[Shape, float]]  # microseconds, by m and shape
Timings = dict[str, Curve]  # by kernel

# A peer with several ports counts as the fastest of them, for each shape and m.
PEERS = {
    4: {
        "Humming": ["humming_w4"],
        "Marlin": ["marlin_w4", "vllm_marlin_w4"],
        "Machete": ["machete_w4", "vllm_machete_w4"],
        "cuBLAS float16": ["cublas_fp16"],
        "GemLite": ["gemlite_w4"],
    },
    8: {
        "Humming": ["humming_w8"],
        "Marlin": ["marlin_w8"],
        "Machete": ["machete_w8"],
        "cuBLAS float16": ["cublas_fp16"],
        "AllSpark": ["allspark_w8"],
    },
}
# How ours may have been timed, by the ending of its name, with the style of its line.
METHODS = {
    "": ("after another kernel", "ko-", 2.5),
    "_chain": ("in a bare chain", "k--", 1.0),
}
FLOPS_PER_MICROSECOND = 790e6  # what a large float16 product reaches on an H100 or H200


def read_timings(path: Path, shapes: Container[Shape] | None = None) -> Timings:
    timings: Timings = defaultdict(lambda: defaultdict(dict))
    with path.open(newline="", encoding="utf-8-sig") as file:
        for row in csv.DictReader(file):
            shape = int(row["n"]), int(row["k"])
            if shapes is None or shape in shapes:
                timings[row["kernel"]][int(row["m"])][shape] = float(row["us"])
    return timings


def fastest(peers: Timings, names: Iterable[str]) -> Curve:
    best: Curve = defaultdict(dict)
    for name in names:
        for m, times in peers[name].items():
            for shape, time in times.items():
                best[m][shape] = min(time, best[m].get(shape, time))
    return best


def limit(peers: Timings, bits: int, m: int, shape: Shape) -> float:
    """The longer of reading the weights and of the arithmetic."""
    n, k = shape
    return max(peers[f"read_w{bits}"][1][shape], 2 * m * n * k / FLOPS_PER_MICROSECOND)


def print_table(ours: Timings, peers: Timings) -> None:
    print("| kernel | m | µs | best peer, µs | speed-up | on the worst shape |")
    print("|---|---|---|---|---|---|")
    for bits, method in product(PEERS, METHODS):
        name = f"qkernels_w{bits}{method}"
        best_peer = fastest(peers, chain(*PEERS[bits].values()))
        for m, times in sorted(ours[name].items()):
            best = [best_peer[m][shape] for shape in times]
            ratios = [peer / time for peer, time in zip(best, times.values(), strict=True)]
            print(
                f"| {name} | {m} | {geometric_mean(times.values()):.1f} "
                f"| {geometric_mean(best):.1f} | {geometric_mean(ratios):.2f} | {min(ratios):.2f} |"
            )


def draw(axes: Axes, ours: Timings, peers: Timings, bits: int) -> None:
    all_cases = peers["cublas_fp16"]

    def line(by_m: Curve, label: str, style: str, width: float) -> None:
        # A mean over fewer shapes would not compare.
        ms = sorted(m for m in by_m if by_m[m].keys() == all_cases.get(m, {}).keys())
        means = [geometric_mean(by_m[m].values()) for m in ms]
        axes.plot(ms, means, style, label=label, linewidth=width, markersize=2 * width)

    for method, (label, style, width) in METHODS.items():
        if mine := ours[f"qkernels_w{bits}{method}"]:
            line(mine, f"qkernels, {label}", style, width)
    for label, names in PEERS[bits].items():
        line(fastest(peers, names), label, "o-", 1)
    limits = {m: {shape: limit(peers, bits, m, shape) for shape in all_cases[m]} for m in all_cases}
    line(limits, "the card's limit", "k:", 1)

    axes.set(xscale="log", yscale="log", xlabel="rows of x", title=f"{bits}-bit weights")
    axes.set_xticks([1, 8, 32, 128, 512, 4096])
    axes.set_yticks([15, 30, 60, 125, 250, 500, 1000])
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(ScalarFormatter())
        axis.set_minor_formatter(NullFormatter())
    axes.grid(alpha=0.3)
    axes.legend(frameon=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, help="the output of qkernels_bench")
    parser.add_argument("peers", type=Path, help="timings from the same model of card")
    parser.add_argument("picture", type=Path, help="the file to draw, such as plot.svg")
    arguments = parser.parse_args()
    peers = read_timings(arguments.peers)
    ours = read_timings(arguments.results, peers["cublas_fp16"][1])
    print_table(ours, peers)

    figure = Figure(figsize=(10, 4.2), layout="constrained")
    left = figure.add_subplot(1, 2, 1, ylabel="microseconds a call (lower is better)")
    draw(left, ours, peers, 4)
    draw(figure.add_subplot(1, 2, 2, sharey=left), ours, peers, 8)
    figure.savefig(arguments.picture)


if __name__ == "__main__":
    main()
