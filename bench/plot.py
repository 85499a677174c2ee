"""Draws docs/performance.svg from the timings in bench/results."""

from collections.abc import Callable, Sequence
from math import prod
from statistics import geometric_mean

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from timings import LAYERS, ROOT, SHAPES, Curve, ours, peer, ratios

# A name has the same line in every panel.
STYLES = {
    "qkernels": "ko-",
    "qkernels, FP8 x": "ko--",
    "Humming": "C0-",
    "Humming, FP8 x": "C0--",
    "CUTLASS, FP8 x": "C4--",
    "Marlin": "C1-",
    "Machete": "C2-",
    "Triton": "C5-",
    "float16 cuBLAS, in our run": "C7:",
}


def draw(
    axes: Axes, ms: Sequence[int], curves: dict[str, Curve], height: Callable[[Curve, int], float]
) -> None:
    for name, curve in curves.items():
        # A mean over fewer cases would not compare.
        if known := [m for m in ms if len(curve.times.get(m, {})) == len(curve.cases)]:
            axes.plot(known, [height(curve, m) for m in known], STYLES[name], label=name, ms=4)
    axes.set_xscale("log")
    axes.set_xticks(ms, map(str, ms))
    axes.minorticks_off()
    axes.set_ylim(bottom=0)
    axes.grid(alpha=0.3)


def speedup_over(base: Curve) -> Callable[[Curve, int], float]:
    return lambda curve, m: geometric_mean(ratios(base, curve, m))


def teraflops(curve: Curve, m: int) -> float:
    weights = geometric_mean(prod(map(int, shape.split("x"))) for shape in SHAPES)
    return 2 * m * weights / geometric_mean(curve.times[m].values()) / 1e6


def main() -> None:
    products = {
        "qkernels": ours("qkernels_w4"),
        "Humming": peer("humming_w4"),
        "Marlin": peer("marlin_w4", "vllm_marlin_w4"),
        "Machete": peer("machete_w4", "vllm_machete_w4"),
    }
    prefill = products | {"float16 cuBLAS, in our run": ours("cublas_fp16")}
    if (rounded := ours("qkernels_w4_bf16_xfp8")).times:
        prefill["qkernels, FP8 x"] = rounded
        prefill["Humming, FP8 x"] = peer("humming_w4_a8fp8+quant")
        prefill["CUTLASS, FP8 x"] = peer("cutlass_w4_a8fp8+quant")
    experts = {
        "qkernels": ours("qkernels_w4_bf16", LAYERS),
        "Humming": peer("humming_int4", cases=LAYERS),
        "Marlin": peer("marlin_int4", cases=LAYERS),
        "Triton": peer("triton_int4", cases=LAYERS),
    }
    unquantized = peer("triton_bf16", "groupedmm_bf16", cases=LAYERS)

    figure = Figure(figsize=(11, 3.8), layout="constrained")
    figure.suptitle("4-bit weights on an H100; higher is better")
    left, middle, right = (figure.add_subplot(1, 3, place) for place in (1, 2, 3))
    left.set(title="Decoding", xlabel="rows of x", ylabel="speed-up over float16 cuBLAS")
    draw(left, (1, 8, 16, 32, 64, 128), products, speedup_over(peer("cublas_fp16")))
    middle.set(title="Prefill", xlabel="rows of x", ylabel="TFLOP/s")
    draw(middle, (128, 256, 512, 1024, 4096), prefill, teraflops)
    right.set(title="A layer of experts", xlabel="tokens", ylabel="speed-up over bfloat16")
    draw(right, (1, 8, 32, 128, 512, 4096), experts, speedup_over(unquantized))
    lines = {str(line.get_label()): line for axes in figure.axes for line in axes.lines}
    figure.legend(lines.values(), lines, loc="outside lower center", ncols=6, frameon=False)

    # Text stays text, which keeps the file small, and the same timings give the same file.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "qkernels"}):
        figure.savefig(ROOT / "docs/performance.svg", metadata={"Date": None})


if __name__ == "__main__":
    main()
