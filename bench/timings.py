"""The timings in bench/results: ours, which bench/record writes, and the peers' stored ones."""

import csv
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[1]

# The linear layers of Llama 3 8B and 70B, as n x k, and four models' layers of experts.
LLAMA_8B = ("4096x4096", "6144x4096", "28672x4096", "4096x14336")
SHAPES = (*LLAMA_8B, "8192x8192", "57344x8192", "8192x28672")
LAYERS = ("qwen3_30b", "mixtral", "deepseek_tp8", "gptoss_20b")


class Curve(NamedTuple):
    cases: Sequence[str]  # those that it should have
    times: dict[int, dict[str, float]]  # microseconds, by m and case


def ours(kernel: str, cases: Sequence[str] = SHAPES) -> Curve:
    return _fastest("results", [kernel], cases)


def peer(*kernels: str, cases: Sequence[str] = SHAPES) -> Curve:
    """The fastest of these, for each case and m."""
    return _fastest("results/peers", kernels, cases)


def cases_of(kernel: str) -> list[str]:
    return list(dict.fromkeys(case for _, case in _read("results")[kernel]))


def ratios(above: Curve, below: Curve, m: int) -> list[float]:
    """One time over the other, for each case that both have."""
    first, second = above.times.get(m, {}), below.times.get(m, {})
    return [first[case] / second[case] for case in first if case in second]


def _fastest(folder: str, kernels: Sequence[str], cases: Sequence[str]) -> Curve:
    times: dict[int, dict[str, float]] = {}
    for kernel in kernels:
        for (m, case), time in _read(folder)[kernel].items():
            if case in cases:
                at_m = times.setdefault(m, {})
                at_m[case] = min(time, at_m.get(case, time))
    return Curve(cases, times)


@cache
def _read(folder: str) -> dict[str, dict[tuple[int, str], float]]:
    timings: dict[str, dict[tuple[int, str], float]] = defaultdict(dict)
    for path in sorted((ROOT / "bench" / folder).glob("*.csv")):
        for row in _rows(path):
            kernel = row.get("kernel", "decoder") + "_skewed" * (row.get("note") == "skewed")
            case = f"{row['n']}x{row['k']}" if "n" in row else row.get("layer", row.get("case", ""))
            timings[kernel][int(row.get("m") or row["tokens"]), case] = float(row["us"])
    return timings


def _rows(path: Path) -> Iterator[dict[str, str]]:
    """A file holds the output of several commands, each with its own header. Sweeps have none."""
    header: list[str] = []
    for line in csv.reader(path.read_text(encoding="utf-8").splitlines()):
        if line[0] == "card":
            header = line
        elif header:
            yield dict(zip(header, line, strict=True))
