"""Decoding speed of a transformers Llama with Llama-3-8B's layers: float16, quantized and fused.

The models have the same random weights, a static cache and torch.compile. Each is built and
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
from torch import Tensor

import qkernels.torch

TIMED_TOKENS = 32
MODELS = ("float16", "quantized", "fused")

_HEAD_SIZE = 128
_LARGEST_DISTANCE = 0.02


class Decoder:
    """One model, with the step that generate() would compile."""

    def __init__(self, options: argparse.Namespace, name: str) -> None:
        torch.manual_seed(0)
        config = transformers.LlamaConfig(
            num_hidden_layers=options.layers,
            hidden_size=options.width,
            intermediate_size=options.width * 7 // 2,
            num_attention_heads=options.width // _HEAD_SIZE,
            num_key_value_heads=options.width // _HEAD_SIZE // 4,
            vocab_size=options.vocabulary,
        )
        with torch.device(options.device):
            model = transformers.AutoModelForCausalLM.from_config(
                config, dtype=torch.float16, attn_implementation=options.attention
            )
            self._prompt = torch.randint(options.vocabulary, (1, options.cached))
        if name != "float16":
            qkernels.torch.quantize(model, options.bits, 128, symmetric=True, head_bits=None)
        self._model: Any = model.eval()
        self._cache = transformers.StaticCache(config, max_cache_len=options.cached + TIMED_TOKENS)
        self._first_token = self._read_prompt()
        self._plain_logits = self._step(self._first_token)[1].float()
        if name == "fused" and (left := qkernels.torch.fuse(model)):
            raise RuntimeError(f"some layers were not fused: {left}")
        torch.cuda.empty_cache()  # of the floats that were quantized
        self._compiled_step = torch.compile(
            self._step, mode="reduce-overhead", fullgraph=True, disable=options.eager
        )
        self.nbytes: int = self._model.get_memory_footprint()

    def distance(self) -> float:
        """Of a step's logits from those that it gave before it was fused or compiled."""
        self._read_prompt()
        error = self._compiled_step(self._first_token)[1] - self._plain_logits
        return float(error.norm() / self._plain_logits.norm())

    def seconds_a_token(self, host_waits: bool) -> float:
        token = self._read_prompt()
        start = time.perf_counter()
        self._decode(token, host_waits)
        return (time.perf_counter() - start) / TIMED_TOKENS

    def kernels(self) -> list[str]:
        """A line for each kernel of a step. With dependent launch, times overlap."""
        token = self._read_prompt()
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
            self._decode(token, host_waits=False)
        events = sorted(profile.key_averages(), key=lambda event: -event.device_time_total)
        return [
            f"{event.count / TIMED_TOKENS:6.0f} x {event.device_time:7.2f} us  {event.key[:120]}"
            for event in events
            if event.device_time
        ]

    def _read_prompt(self) -> Tensor:
        self._cache.reset()
        token = self._step(self._prompt)[0]
        token.item()
        return token

    def _decode(self, token: Tensor, host_waits: bool) -> None:
        for _ in range(TIMED_TOKENS):
            token = self._compiled_step(token)[0].clone()  # the graph will write its output again
            if host_waits:
                token.item()
        token.item()

    def _step(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        logits = self._model(tokens, past_key_values=self._cache, logits_to_keep=1).logits[:, -1]
        return logits.argmax(-1, keepdim=True), logits


@torch.no_grad()
def serve(options: argparse.Namespace, name: str, pipe: Connection) -> None:
    """Runs the methods that the pipe asks for."""
    decoder = Decoder(options, name)
    for _ in range(2):
        decoder.seconds_a_token(host_waits=True)
    pipe.send(decoder.nbytes)
    with suppress(EOFError):
        while True:
            method, *arguments = pipe.recv()
            pipe.send(getattr(decoder, method)(*arguments))


def ask(pipe: Connection, *request: object) -> Any:
    pipe.send(request)
    return pipe.recv()


def compare(options: argparse.Namespace, pipes: dict[str, Connection]) -> None:
    sizes = {name: pipe.recv() for name, pipe in pipes.items()}
    times: dict[tuple[str, bool], list[float]] = {}
    for _ in range(options.rounds):
        for name, pipe in pipes.items():
            for host_waits in (False, True):
                seconds = ask(pipe, "seconds_a_token", host_waits)
                times.setdefault((name, host_waits), []).append(1e3 * seconds)

    print(qkernels.Context(options.device).device_name)
    print(f"PyTorch {torch.__version__}, transformers {transformers.__version__}, {vars(options)}")
    print("ms a token: median (least to most), with the host ahead and with it waiting")
    distances = {name: ask(pipe, "distance") for name, pipe in pipes.items()}
    for name in pipes:
        columns = [
            f"{statistics.median(samples):.3f} ({min(samples):.3f} to {max(samples):.3f})"
            for samples in (times[name, False], times[name, True])
        ]
        logits = f"logits {distances[name]:.1e} from the plain step's"
        print(f"{name:<10}{sizes[name] / 1e9:6.2f} GB", *columns, logits, sep="   ", flush=True)
    for name in pipes if options.kernels else ():
        print(f"\nkernels of a step, {name}:", *ask(pipes[name], "kernels"), sep="\n")
    if not all(distance <= _LARGEST_DISTANCE for distance in distances.values()):
        raise SystemExit(f"logits differ by more than {_LARGEST_DISTANCE} in relative norm")


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    option = parser.add_argument
    option("--models", nargs="+", choices=MODELS, default=MODELS, help="default: all")
    option("--bits", type=int, default=4, help="in groups of 128; default: %(default)s")
    option("--layers", type=int, default=32, help="default: %(default)s")
    option("--width", type=int, default=4096, help="a multiple of 512; default: %(default)s")
    option("--vocabulary", type=int, default=128256, help="default: %(default)s")
    option("--cached", type=int, default=128, help="tokens; default: %(default)s")
    option("--attention", default="sdpa", help="attn_implementation; default: %(default)s")
    option("--eager", action="store_true", help="compile no model")
    option("--kernels", action="store_true", help="list the GPU's kernels in a step")
    option("--rounds", type=int, default=15, help="default: %(default)s")
    option("--device", default="cuda:0", help="default: %(default)s")
    return parser.parse_args()


def main() -> None:
    options, processes = parse_options(), multiprocessing.get_context("spawn")
    pipes: dict[str, Connection] = {}
    for name in options.models:
        pipes[name], far_end = processes.Pipe()
        processes.Process(target=serve, args=(options, name, far_end)).start()
        far_end.close()  # so that a worker's failure ends the wait for it
    try:
        compare(options, pipes)
    finally:
        for pipe in pipes.values():
            pipe.close()


if __name__ == "__main__":
    main()
