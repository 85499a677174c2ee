"""Has release 1.0 write each thing that it could store, and the results that it got from those.

The files beside this script are its output. To write them again, remove them, build commit
e6a3ee0, and run this with that checkout's PYTHONPATH and QKERNELS_LIBRARY.
"""

import copy
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import safetensors.numpy
import safetensors.torch
import torch
import transformers
from torch import nn

import qkernels
import qkernels.torch

HERE = Path(__file__).parent
N, K = 16, 48
TOKENS = torch.tensor([[5, 17, 3, 9]])


def every_kind_of_weights(ctx: qkernels.Context) -> dict[str, qkernels.Weights]:
    rng = np.random.default_rng(0)
    floats = rng.standard_normal((N, K), np.float32)
    weights = {f"int{bits}": ctx.quantize(floats, bits, 32, bits % 4 == 0) for bits in (2, 3, 4, 8)}
    weights["per_channel"] = ctx.quantize(floats.astype(np.float16), 8, -1)
    for codebook in ("E8P12", "E8P12RVQ3B", "E8P12RVQ4B"):
        weights[codebook] = ctx.quantize(floats, codebook=codebook, seed=1)
    layout, tensors, params = weights["E8P12RVQ3B"].unpack()
    weights["bare_codebook"] = ctx.pack_weights(layout, {"codes": tensors["codes"]}, **params)
    irregular = {
        "codes": rng.integers(0, 16, (N, K), np.uint8),
        "scales": rng.uniform(0.1, 0.2, (N, 3)).astype(np.float16),
        "zeros": rng.uniform(4, 12, (N, 3)).astype(np.float32),
        "g_idx": rng.integers(0, 3, K, np.int32),
    }
    weights["irregular"] = ctx.pack_weights("plain", irregular, bits=4)
    return weights


def write_unpacked(weights: dict[str, qkernels.Weights], ctx: qkernels.Context) -> None:
    """Each name has its tensors as NAME.TENSOR, and what it gave as NAME."""
    x = np.random.default_rng(1).standard_normal((2, K), np.float32)
    arrays, forms = {"x": x}, {}
    for name, each in weights.items():
        layout, tensors, params = each.unpack()
        forms[name] = [layout, params]
        arrays |= {f"{name}.{key}": value for key, value in tensors.items()} | {
            name: each.matmul(x)
        }
    safetensors.numpy.save_file(arrays, HERE / "unpacked.safetensors", {"forms": json.dumps(forms)})

    tables = {}
    for layout in ("fused", "tbe"):
        for bits in (2, 4, 8):
            table = ctx.quantize_embedding(x, bits, layout=layout)
            tables |= {f"{layout}{bits}.rows": table.rows(), f"{layout}{bits}": table.dequantize()}
    safetensors.numpy.save_file(tables, HERE / "tables.safetensors")


def write_state(weights: dict[str, qkernels.Weights]) -> dict[str, torch.Tensor]:
    """Of a table, and a layer for each kind of weights. Gives what each layer makes of one bag."""
    modules = nn.ModuleDict(
        {"table": qkernels.torch.EmbeddingBag.from_float(nn.EmbeddingBag(20, K))}
    )
    for name, each in weights.items():
        modules[name] = qkernels.torch.Linear.from_weights(each, torch.randn(N))
    safetensors.torch.save_file(modules.state_dict(), HERE / "state.safetensors")
    return {f"state.{name}": modules[name](modules["table"](TOKENS)) for name in weights}


def write_folders() -> dict[str, torch.Tensor]:
    """Of a Llama with one layer. Gives each folder's logits."""
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2, "vocab_size": 32}
    models = {
        tied: transformers.LlamaForCausalLM(
            transformers.LlamaConfig(**sizes, num_hidden_layers=1, tie_word_embeddings=tied)
        ).half()
        for tied in (False, True)
    }
    saved = {
        "saved_integers": (False, {"bits": 3, "group_size": 32, "symmetric": False}),
        "saved_tied_codebook": (True, {"codebook": "E8P12RVQ4B"}),
    }
    for name, (tied, scheme) in saved.items():
        qkernels.torch.quantize(copy.deepcopy(models[tied]), **scheme).save_pretrained(HERE / name)
    written = {
        "command_defaults": (False, []),
        "command_tied": (True, ["--bits=8", "--zero-points"]),
    }
    for name, (tied, options) in written.items():
        with tempfile.TemporaryDirectory() as floats:
            models[tied].save_pretrained(floats)
            command = [sys.executable, "-m", "qkernels", "quantize", floats, HERE / name, *options]
            subprocess.run(command, check=True)
    return {
        name: qkernels.torch.from_pretrained(HERE / name, "cpu", torch.float32)(TOKENS).logits
        for name in saved | written
    }


@torch.no_grad()
def main() -> None:
    if hasattr(qkernels.Context, "pack_experts"):
        sys.exit("This is not release 1.0 of qkernels.")
    torch.manual_seed(0)
    ctx = qkernels.Context("cpu")
    weights = every_kind_of_weights(ctx)
    write_unpacked(weights, ctx)
    results = {"tokens": TOKENS} | write_state(weights) | write_folders()
    safetensors.torch.save_file(results, HERE / "results.safetensors")


if __name__ == "__main__":
    main()
