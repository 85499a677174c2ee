"""What rounding x to 8 bits costs a real model, with its real activations and their outliers.

`record` keeps samples of each layer's weights and inputs, so that `layers` can multiply them on a
machine that lacks the model. `logits` runs the whole model in floats, and rounds x by the GPU's
rules in PyTorch; `layers` also tells how far the library's products are from those rules.
"""

import argparse
import math
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

import qkernels

BLOCK = 128
SHORTEST_BLOCK = 64  # x is rounded only for blocks with a multiple of these rows
# One of each pair or triple that has the same input.
KINDS = ("q_proj", "o_proj", "gate_proj", "down_proj")
PARAGRAPH = Path(__file__).parents[2] / "examples/demo/paragraph.txt"


class Scheme(NamedTuple):
    x_precision: str
    quantizing: dict[str, Any] | None  # None: FP8 in blocks, which only other tools make

    def pack(self, ctx: qkernels.Context, weight: Tensor) -> qkernels.Weights:
        if self.quantizing is not None:
            return ctx.quantize(weight, **self.quantizing)
        n, k = weight.shape
        scales = torch.max_pool2d(weight.float().abs()[None], BLOCK, ceil_mode=True)[0] / 448
        spread = scales.repeat_interleave(BLOCK, 0).repeat_interleave(BLOCK, 1)[:n, :k]
        tensors = {"weight": (weight / spread).to(torch.float8_e4m3fn), "weight_scale": scales}
        return ctx.pack_weights("fp8", tensors, group_rows=BLOCK, group_size=BLOCK)

    def rounded(self, x: Tensor) -> Tensor:
        parts = []
        for part in torch.split(x.float(), BLOCK if self.quantizing is None else x.shape[-1], -1):
            largest = part.abs().amax(-1, keepdim=True).clamp(min=1e-10)
            if self.x_precision == "int8":
                parts.append((part * (127 / largest)).round() * (largest / 127))
            else:
                scale = largest / 448
                parts.append((part / scale).to(torch.float8_e4m3fn).float() * scale)
        return torch.cat(parts, -1)


SCHEMES = {
    "FP8 by channel": Scheme("fp8", {"format": "fp8"}),
    "FP8 in blocks": Scheme("fp8", None),
    "4 bits in groups": Scheme("fp8", {"bits": 4, "group_size": 128}),
    "int8 by channel": Scheme("int8", {"bits": 8, "group_size": -1}),
}


def load(options: argparse.Namespace) -> tuple[Any, dict[str, nn.Linear], Tensor]:
    """The model, the linear layers of its body, and the text's tokens."""
    import transformers

    model = transformers.AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32)
    tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)
    modules = model.base_model.named_modules()
    layers = {name: module for name, module in modules if isinstance(module, nn.Linear)}
    return model, layers, tokenizer(options.text.read_text(), return_tensors="pt").input_ids


def sample(rows: Tensor, count: int) -> Tensor:
    """Evenly spaced, from the first: that token has the largest outliers."""
    return rows[torch.linspace(0, len(rows) - 1, min(count, len(rows))).long()].bfloat16()


def record(options: argparse.Namespace) -> None:
    model, layers, tokens = load(options)
    tensors = {}

    def keep(name: str, layer: nn.Linear, inputs: tuple[Tensor]) -> None:
        tensors[f"{name}.weight"] = sample(layer.weight, options.rows)
        tensors[f"{name}.x"] = sample(inputs[0][0], options.tokens)

    for name, layer in layers.items():
        if name.endswith(KINDS):
            layer.register_forward_pre_hook(partial(keep, name))
    model(tokens)
    save_file(tensors, options.file)


def distances(y: Tensor, exact: Tensor) -> Tensor:
    """For each layer, the root mean square of its tokens' relative errors: some tokens are huge."""
    return ((y - exact).square().sum(-1) / exact.square().sum(-1)).mean(-1).sqrt()


def measure_layers(options: argparse.Namespace) -> None:
    ctx = qkernels.Context(options.device, batch_invariant=True)  # which rounds x at every m
    cpu, tensors = qkernels.Context("cpu", threads=1), load_file(options.file)
    print(ctx.device_name)
    print("weights,layer,x_precision,error of weights,error of x,in the worst layer,from the rule")
    for (title, scheme), kind in product(SCHEMES.items(), KINDS):
        names = [name.removesuffix(".x") for name in tensors if name.endswith(f"{kind}.x")]
        x, floats = (
            torch.stack([tensors[f"{name}.{role}"] for name in names]) for role in ("x", "weight")
        )
        # Repeating the rows changes no relative error.
        floats = floats.repeat(1, SHORTEST_BLOCK // math.gcd(SHORTEST_BLOCK, floats.shape[1]), 1)
        layers = [scheme.pack(cpu, weight) for weight in floats]
        values = torch.stack([torch.from_numpy(layer.dequantize()) for layer in layers])
        exact = x.float() @ values.mT

        # One product serves all the layers: each takes its own tokens and its own outputs.
        layouts, parts, params = zip(*(layer.unpack() for layer in layers), strict=True)
        stacked = ctx.pack_weights(layouts[0], parts, **params[0])
        call: dict[str, Any] = {"out_dtype": "float32", "x_precision": scheme.x_precision}
        y = stacked.matmul(x, **call).unflatten(-1, floats.shape[:2])
        y = torch.stack([y[index, :, index] for index in range(len(layers))])

        of_weights, of_x = distances(exact, x.float() @ floats.float().mT), distances(y, exact)
        from_rule = distances(y, scheme.rounded(x) @ values.mT)
        figures = of_weights.mean(), of_x.mean(), of_x.max(), from_rule.max()
        used = stacked.plan(1, x.dtype, **call).x_precision
        print(title, kind, used, *(f"{figure:.4f}" for figure in figures), sep=",")


def measure_logits(options: argparse.Namespace) -> None:
    model, layers, tokens = load(options)
    ctx, floats = qkernels.Context("cpu"), {layer: layer.weight.data for layer in layers.values()}
    original = model(tokens).logits[0].log_softmax(-1)

    def divergence() -> float:
        found = model(tokens).logits[0].log_softmax(-1)
        return float(nn.functional.kl_div(found, original, reduction="batchmean", log_target=True))

    def round_input(scheme: Scheme, _layer: nn.Module, inputs: tuple[Tensor]) -> Tensor:
        return scheme.rounded(inputs[0])

    print(f"KL divergence from the float model, in nats, over {len(original)} tokens")
    print("weights,with exact x,with rounded x")
    for title, scheme in SCHEMES.items():
        for layer, weight in floats.items():
            layer.weight.data = torch.from_numpy(scheme.pack(ctx, weight).dequantize())
        with_exact_x = divergence()
        hooks = [layer.register_forward_pre_hook(partial(round_input, scheme)) for layer in floats]
        print(f"{title},{with_exact_x:.4f},{divergence():.4f}", flush=True)
        for hook in hooks:
            hook.remove()


def main() -> None:
    steps = {"record": record, "layers": measure_layers, "logits": measure_logits}
    parser = argparse.ArgumentParser(description=__doc__)
    option = parser.add_argument
    option("step", choices=steps)
    option("--file", default="activations.safetensors", help="default: %(default)s")
    option("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="default: %(default)s")
    option("--text", type=Path, default=PARAGRAPH, help="a file; default: the demo's paragraph")
    option("--rows", type=int, default=32, help="of each weight; default: %(default)s")
    option("--tokens", type=int, default=24, help="of each input; default: %(default)s")
    option("--device", default="cuda:0", help="for `layers`; default: %(default)s")
    options = parser.parse_args()
    with torch.no_grad():
        steps[options.step](options)


if __name__ == "__main__":
    main()
