"""How long a product on device arrays keeps the Python thread, beside PyTorch's own."""

import argparse
import statistics
import time
from collections.abc import Callable
from importlib.util import find_spec

import torch

import qkernels.torch

CALLS = 200  # few enough that the stream's queue never fills, which would make a call wait
ROUNDS = 50


def microseconds(call: Callable[[], object], ctx: qkernels.Context) -> list[float]:
    samples = []
    for _ in range(1 + ROUNDS):
        ctx.synchronize()
        start = time.perf_counter()
        for _ in range(CALLS):
            call()
        samples.append((time.perf_counter() - start) / CALLS * 1e6)
    return samples[1:]


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, default=4096, help="N and K; default: %(default)s")
    parser.add_argument("--device", default="cuda:0", help="default: %(default)s")
    options = parser.parse_args()

    ctx = qkernels.torch.context(options.device)
    floats = torch.nn.Linear(options.side, options.side, False, options.device, torch.float16)
    layer, w = qkernels.torch.Linear.from_float(floats), ctx.quantize(floats.weight)
    x, matrix = floats.weight[:1].clone(), floats.weight.T
    y = torch.empty_like(x)
    calls: dict[str, Callable[[], object]] = {
        "w.matmul(x, out=y)": lambda: w.matmul(x, out=y),
        "w.matmul(x)": lambda: w.matmul(x),
        "qkernels.torch.Linear": lambda: layer(x),
        "torch.mm(out=y), float16": lambda: torch.mm(x, matrix, out=y),
        "torch.nn.Linear, float16": lambda: floats(x),
    }
    if x.is_cuda and find_spec("cupy"):
        import cupy

        cupy_x, cupy_y = cupy.from_dlpack(x), cupy.from_dlpack(y)
        calls["w.matmul(x, out=y), CuPy"] = lambda: w.matmul(cupy_x, out=cupy_y)

    print(f"{ctx.device_name}; one row, {w}\n{'microseconds a call':<26}median  least   most")
    for name, call in calls.items():
        samples = microseconds(call, ctx)
        print(
            f"{name:<26}{statistics.median(samples):6.1f} {min(samples):6.1f} {max(samples):6.1f}"
        )


if __name__ == "__main__":
    main()
