"""Decoding speed of a transformers Llama with Llama-3-8B's layers: float16 against qkernels.

Both models have the same random weights, a static cache and torch.compile. Each is built and
compiled in a process of its own. Then they take turns, so that only one runs at a time.
"""

import argparse
import multiprocessing
import statistics
import time
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

import torch
import transformers

import qkernels.torch

CACHED_TOKENS = 128
TIMED_TOKENS = 32

_HEAD_SIZE = 128


class Decoder:
    """One model, with the step that generate() would compile."""

    def __init__(self, options: argparse.Namespace, bits: int | None) -> None:
        self._device = torch.device(options.device)
        torch.manual_seed(0)
        config = transformers.LlamaConfig(
            num_hidden_layers=options.layers,
            hidden_size=options.width,
            intermediate_size=options.width * 7 // 2,
            num_attention_heads=options.width // _HEAD_SIZE,
            num_key_value_heads=options.width // _HEAD_SIZE // 4,
            vocab_size=options.vocabulary,
        )
        with self._device:
            model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float16)
            self._prompt = torch.randint(options.vocabulary, (1, CACHED_TOKENS))
        if bits:
            qkernels.torch.quantize(model, bits, 128, symmetric=True, head_bits=None)
        self._model: Any = model.eval()
        torch.cuda.empty_cache()  # of the floats that were quantized
        self._cache = transformers.StaticCache(config, max_cache_len=CACHED_TOKENS + TIMED_TOKENS)
        self._compiled_step = torch.compile(
            self._step, mode="reduce-overhead", fullgraph=True, disable=options.eager
        )
        self.nbytes: int = self._model.get_memory_footprint()

    def seconds_a_token(self) -> float:
        """Reads the prompt, then times greedy decoding. Each token waits for the one before."""
        self._cache.reset()
        token = self._step(self._prompt)
        self._synchronize()
        start = time.perf_counter()
        for _ in range(TIMED_TOKENS):
            token = self._compiled_step(token).clone()  # the graph will write its output again
            token.item()
        return (time.perf_counter() - start) / TIMED_TOKENS

    def _step(self, tokens: torch.Tensor) -> torch.Tensor:
        logits: torch.Tensor = self._model(tokens, past_key_values=self._cache).logits
        return logits[:, -1].argmax(-1, keepdim=True)

    def _synchronize(self) -> None:
        if self._device.type == "cuda":
            torch.cuda.synchronize(self._device)


@torch.no_grad()
def serve(options: argparse.Namespace, bits: int | None, pipe: Connection) -> None:
    decoder = Decoder(options, bits)
    for _ in range(2):
        decoder.seconds_a_token()
    pipe.send(decoder.nbytes)
    with suppress(EOFError):
        while True:
            pipe.recv()
            pipe.send(decoder.seconds_a_token())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    option = parser.add_argument
    option("--bits", type=int, default=4, help="in groups of 128; default: %(default)s")
    option("--layers", type=int, default=32, help="default: %(default)s")
    option("--width", type=int, default=4096, help="a multiple of 512; default: %(default)s")
    option("--vocabulary", type=int, default=128256, help="default: %(default)s")
    option("--eager", action="store_true", help="compile neither model")
    option("--rounds", type=int, default=15, help="default: %(default)s")
    option("--device", default="cuda:0", help="default: %(default)s")
    options = parser.parse_args()

    processes = multiprocessing.get_context("spawn")
    pipes = {}
    for name, bits in {"float16": None, f"{options.bits} bits": options.bits}.items():
        pipes[name], far_end = processes.Pipe()
        processes.Process(target=serve, args=(options, bits, far_end)).start()
        far_end.close()  # so that a worker's failure ends the wait for it
    try:
        sizes = {name: pipe.recv() for name, pipe in pipes.items()}
        times: dict[str, list[float]] = {name: [] for name in pipes}
        for _ in range(options.rounds):
            for name, pipe in pipes.items():
                pipe.send(None)
                times[name].append(1e3 * pipe.recv())
    finally:
        for pipe in pipes.values():
            pipe.close()

    print(qkernels.Context(options.device).device_name)
    print(f"PyTorch {torch.__version__}, transformers {transformers.__version__}, {vars(options)}")
    print("model       GB  ms a token: median  least   most  speed-up")
    baseline = statistics.median(times["float16"])
    for name, samples in times.items():
        median = statistics.median(samples)
        spread = f"{median:18.3f} {min(samples):6.3f} {max(samples):6.3f}"
        print(f"{name:<8}{sizes[name] / 1e9:6.2f}  {spread}  {baseline / median:7.2f}x")


if __name__ == "__main__":
    main()
