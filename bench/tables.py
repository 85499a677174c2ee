"""Rewrites the tables of the README and docs/performance.md from the timings in bench/results.

A table follows a line such as <!-- table: headline -->, which names one of TABLES.
"""

import argparse
import re
import sys
from collections.abc import Callable, Sequence
from statistics import geometric_mean

from timings import LAYERS, ROOT, Curve, cases_of, ours, peer, ratios

Cells = Callable[[int], str]  # of a row, by m; empty where nothing was measured

EVERY_M = (1, 8, 16, 32, 64, 128, 256, 512, 1024, 4096)
SOME_M = (1, 16, 64, 256, 1024, 4096)
TOKENS = (1, 8, 32, 128, 512, 4096)
BAGS = (512, 4096, 65536)

W4, W8, CUBLAS = ours("qkernels_w4"), ours("qkernels_w8"), ours("cublas_fp16")
MARLIN_W4 = ("marlin_w4", "vllm_marlin_w4")
MACHETE_W4 = ("machete_w4", "vllm_machete_w4")
BEST_W4 = peer("humming_w4", *MARLIN_W4, *MACHETE_W4, "gemlite_w4", "cublas_fp16")
BEST_W8 = peer("humming_w8", "marlin_w8", "machete_w8", "allspark_w8", "cublas_fp16")
BEST_FP8 = peer("humming_fp8", "vllm_marlin_fp8")
BEST_MXFP4 = peer("humming_mxfp4", "vllm_marlin_mxfp4")
BEST_NVFP4 = peer("humming_nvfp4", "vllm_marlin_nvfp4")
INT4_EXPERTS = ("humming_int4", "marlin_int4", "triton_int4")
EXPERTS, BEST_EXPERTS = ours("qkernels_w4_bf16", LAYERS), peer(*INT4_EXPERTS, cases=LAYERS)


def _mean(values: Sequence[float], curve: Curve, show: Callable[[float], str]) -> str:
    return show(geometric_mean(values)) + "†" * (len(values) < len(curve.cases)) if values else ""


def _microseconds(value: float) -> str:
    return f"{value:.1f}" if value < 100 else f"{value:.0f}"


def _factor(value: float) -> str:
    return f"**{value:.2f}×**" if round(value, 2) < 1 else f"{value:.2f}×"  # noqa: RUF001


def time(curve: Curve) -> Cells:
    return lambda m: _mean(list(curve.times.get(m, {}).values()), curve, _microseconds)


def relative(curve: Curve, base: Curve) -> Cells:
    return lambda m: _mean(ratios(curve, base, m), curve, "{:.2f}".format)


def speedup(curve: Curve, rival: Curve) -> Cells:
    return lambda m: _mean(ratios(rival, curve, m), curve, _factor)


def worst(curve: Curve, rival: Curve) -> Cells:
    return lambda m: _factor(min(each)) if (each := ratios(rival, curve, m)) else ""


def versus(kernel: str, rival: Curve) -> Cells:
    """Our time, with the speed-up where the peer has a figure."""
    curve = ours(kernel, rival.cases)
    us, factor = time(curve), speedup(curve, rival)
    return lambda m: f"{us(m)} ({factor(m).removesuffix('†')})" if factor(m) else us(m)


def table(corner: str, columns: Sequence[int], rows: dict[str, Cells]) -> str:
    lines = [[label, *map(cells, columns)] for label, cells in rows.items()]
    return _markdown([corner, *map(str, columns)], [line for line in lines if any(line[1:])])


def _markdown(header: list[str], lines: list[list[str]]) -> str:
    if not lines:
        return "This has not been measured."
    rule = ["---", *["---:"] * (len(header) - 1)]
    return "\n".join(f"| {' | '.join(line)} |" for line in [header, rule, *lines])


def _expert_rows() -> dict[str, Cells]:
    mxfp4 = peer("humming_mxfp4", "marlin_mxfp4", "openai_mxfp4", cases=LAYERS)
    return {
        "4 bits": versus("qkernels_w4_bf16", BEST_EXPERTS),
        **{
            f"4 bits, `{layer}`": versus("qkernels_w4_bf16", peer(*INT4_EXPERTS, cases=[layer]))
            for layer in LAYERS
        },
        "4 bits, skewed routing: time over even routing": relative(
            ours("qkernels_w4_bf16_skewed", LAYERS), EXPERTS
        ),
        "MXFP4": versus("qkernels_mxfp4_bf16", mxfp4),
        "FP8 in blocks": versus("qkernels_fp8_block_bf16", peer("humming_fp8", cases=LAYERS)),
    }


def _batches() -> str:
    def cell(kernel: str, case: str) -> str:
        curve = ours(kernel, [case])
        return "".join(map(time(curve), curve.times))

    lines = [[case, cell("batch", case), cell("batch_gather", case)] for case in cases_of("batch")]
    return _markdown(["batch", "µs", "only reading its rows"], lines)


BAG_TABLES = cases_of("bags")
LENGTHS = cases_of("hadamard")

TABLES = {
    "headline": table(
        "speed-up at this many rows of x",
        (1, 16, 64, 256, 1024),
        {
            "4 bits, over the best of Humming, Marlin, Machete and cuBLAS": speedup(W4, BEST_W4),
            "8 bits, over the same and AllSpark": speedup(W8, BEST_W8),
            "FP8, over Humming or Marlin": speedup(ours("qkernels_fp8_bf16"), BEST_FP8),
            "NVFP4, over Humming or Marlin": speedup(ours("qkernels_nvfp4_bf16"), BEST_NVFP4),
            "4 bits with FP8 x permitted, over Humming with FP8 x": speedup(
                ours("qkernels_w4_bf16_xfp8"), peer("humming_w4_a8fp8+quant")
            ),
            "FP8 blocks with FP8 x permitted, over DeepGEMM": speedup(
                ours("qkernels_fp8_block_bf16_xfp8"), peer("deepgemm_fp8_block+quant")
            ),
            "4 bits, over float16 cuBLAS in the same run": speedup(W4, CUBLAS),
        },
    ),
    "headline-experts": table(
        "speed-up at this many tokens",
        TOKENS,
        {
            "4-bit experts, over the best of Humming, Marlin and Triton": speedup(
                EXPERTS, BEST_EXPERTS
            ),
            "on the worst of the four layers": worst(EXPERTS, BEST_EXPERTS),
        },
    ),
    "integers": table(
        "m",
        EVERY_M,
        {
            "**4 bits**, µs": time(W4),
            "4 bits, speed-up over the best peer": speedup(W4, BEST_W4),
            "4 bits, on the worst shape": worst(W4, BEST_W4),
            "**8 bits**, µs": time(W8),
            "8 bits, speed-up over the best peer": speedup(W8, BEST_W8),
            "8 bits, on the worst shape": worst(W8, BEST_W8),
            "**float16 cuBLAS** in our run, µs": time(CUBLAS),
            "over its time in the peers' run": relative(CUBLAS, peer("cublas_fp16")),
            "**only reading** 4 bits, µs": time(ours("read_w4")),
            "**only reading** 8 bits, µs": time(ours("read_w8")),
        },
    ),
    "formats": table(
        "weights, and their peer",
        SOME_M,
        {
            "2 bits; Humming": versus("qkernels_w2", peer("humming_w2")),
            "3 bits": time(ours("qkernels_w3")),
            "FP8 by row; Humming or Marlin": versus("qkernels_fp8_bf16", BEST_FP8),
            "FP8 in blocks; the same, by row": versus("qkernels_fp8_block_bf16", BEST_FP8),
            "MXFP4; Humming or Marlin": versus("qkernels_mxfp4_bf16", BEST_MXFP4),
            "NVFP4; Humming or Marlin": versus("qkernels_nvfp4_bf16", BEST_NVFP4),
            "NF4; bitsandbytes": versus("qkernels_nf4_bf16", peer("bnb_nf4")),
            **{
                f"{name}; ggml": versus(f"qkernels_{name}", peer(f"ggml_{name.lower()}"))
                for name in ("Q4_0", "Q4_K", "Q5_K", "Q6_K", "Q8_0")
            },
            "Q4_K with float32 x; ggml": versus("qkernels_Q4_K_f32", peer("ggml_q4_k")),
            "`E8P12`; QuIP#": versus("qkernels_w2_e8p", peer("quip_e8p")),
            "`E8P12RVQ3B`": time(ours("qkernels_w3_e8p")),
            "`E8P12RVQ4B`": time(ours("qkernels_w4_e8p")),
        },
    ),
    "experts": table("tokens", TOKENS, _expert_rows()),
    "8bit": table(
        "weights and x, and their peer",
        SOME_M,
        {
            label: versus(f"qkernels_{kernel}", peer(*(f"{name}+quant" for name in rivals.split())))
            for label, kernel, rivals in [
                ("4 bits, FP8; Humming", "w4_bf16_xfp8", "humming_w4_a8fp8"),
                ("4 bits, FP8; CUTLASS", "w4_bf16_xfp8", "cutlass_w4_a8fp8"),
                (
                    "8 bits, int8; CUTLASS or Humming",
                    "w8_bf16_xint8",
                    "cutlass_int8 humming_w8_a8int8",
                ),
                (
                    "FP8 by row, FP8; CUTLASS, PyTorch or Humming",
                    "fp8_bf16_xfp8",
                    "cutlass_fp8 torch_fp8_row humming_fp8_a8fp8",
                ),
                (
                    "FP8 in blocks, FP8; DeepGEMM or PyTorch",
                    "fp8_block_bf16_xfp8",
                    "deepgemm_fp8_block torch_fp8_block",
                ),
            ]
        },
    ),
    "8bit-experts": table(
        "tokens",
        TOKENS,
        {
            "4 bits, FP8": versus(
                "qkernels_w4_bf16_xfp8", peer(*INT4_EXPERTS, "humming_int4_a8", cases=LAYERS)
            ),
            "FP8 in blocks, FP8": versus(
                "qkernels_fp8_block_bf16_xfp8",
                peer("humming_fp8", "humming_fp8_a8", "triton_fp8_a8", cases=LAYERS),
            ),
        },
    ),
    "decoder": table("m", (1, 8, 16), {"µs": time(ours("decoder", [""]))}),
    "options": table(
        "m",
        (1, 16, 64, 256, 512, 1024, 4096),
        {
            label: relative(ours(f"qkernels_w4_{suffix}"), W4)
            for suffix, label in {
                "bf16": "bfloat16 x",
                "zeros": "zero points",
                "g32": "groups of 32",
                "bf16_offsets": "offsets, with bfloat16 x",
                "ordered": "activation order",
                "addend": "an addend",
                "norm": "a norm",
                "gated": "gated, with SiLU",
                "invariant": "batch invariance",
                "transposed": "transposed",
                "cublas": "through cuBLAS (`cublas_min_m`)",
                "serial": "without dependent launch",
                "chain": "straight after another product",
            }.items()
        },
    ),
    "shapes": table(
        "m",
        (1, 16, 64, 256, 1024),
        {
            "n = " + shape.replace("x", ", k = "): time(ours("qkernels_w4", [shape]))
            for shape in ("4672x4544", "4736x4608", "50257x4096", "50304x4096")
        },
    ),
    "older-peers": table(
        "weights and x, and their peer",
        (1, 16),
        {
            "4 bits with offsets, bfloat16; tinygemm": versus(
                "qkernels_w4_bf16_offsets", peer("tinygemm_w4")
            ),
            **{
                f"{bits} bits, float32; vecquant": versus(
                    f"qkernels_w{bits}_g-1_f32_zeros_offsets", peer(f"vecquant_w{bits}")
                )
                for bits in (2, 3, 4, 8)
            },
            "4 bits transposed, float32; vecquant": versus(
                "qkernels_w4_f32_transposed", peer("vecquant_w4_transposed")
            ),
        },
    ),
    "without-wgmma": table(
        "m",
        (32, 64, 128, 256),
        {
            "4 bits": versus("qkernels_w4_mma", peer(*MARLIN_W4)),
            "8 bits": versus("qkernels_w8_mma", peer("marlin_w8")),
        },
    ),
    "quip": table(
        "m",
        (1, 16, 4096),
        {
            "a whole layer": versus("layer", peer("quip_e8p")),
            "speed-up on the worst shape": worst(ours("layer"), peer("quip_e8p")),
            "its product alone": time(ours("bare")),
            "one transform": time(ours("hadamard", LENGTHS)),
        },
    ),
    "bags": table(
        "bags",
        BAGS,
        {
            **{case: versus("bags_serial", peer("fbgemm", cases=[case])) for case in BAG_TABLES},
            "**all six**": versus("bags_serial", peer("fbgemm", cases=BAG_TABLES)),
            "straight after another lookup": versus("bags", peer("fbgemm", cases=BAG_TABLES)),
            "the same, with Zipf's distribution": time(ours("bags_zipf", BAG_TABLES)),
            "only reading the rows": time(ours("gather", BAG_TABLES)),
            "the same, in the peer's run": time(peer("gather", cases=BAG_TABLES)),
        },
    ),
    "batches": _batches(),
}


def rewritten(page: str) -> str:
    marked = r"(<!-- table: (\S+) -->\n)(?:.+\n)*"
    return re.sub(marked, lambda found: f"{found[1]}{TABLES[found[2]]}\n", page)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="only fail if a table is out of date")
    check = parser.parse_args().check
    for path in (ROOT / "README.md", ROOT / "docs/performance.md"):
        page = path.read_text(encoding="utf-8")
        if not check:
            path.write_text(rewritten(page), encoding="utf-8")
        elif page != rewritten(page):
            sys.exit(f"{path} differs from bench/results; run bench/tables.py")


if __name__ == "__main__":
    main()
