"""Quantizes a small language model, and generates text with its linear layers in qkernels."""

import argparse
import sys
import time
from collections.abc import Sequence
from itertools import islice, takewhile
from pathlib import Path

import qkernels
from checkpoint import DemoError, read_checkpoint
from download import MODEL, default_model
from linear import FloatLinear, Quantizer, Scheme
from model import Model, architecture_of
from text import Text


def parse_arguments(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    option = parser.add_argument
    option("--prompt", default="Why is the sky blue?", help="default: %(default)s")
    option("--model", type=Path, metavar="FOLDER", help=f"Llama or GPT-2; default: {MODEL}")
    option("--bits", type=int, choices=(4, 8), default=Scheme.bits, help="default: %(default)s")
    option(
        "--group-size",
        type=int,
        default=Scheme.group_size,
        metavar="N",
        help="weights that share a scale, or -1 for a whole row; default: %(default)s",
    )
    option("--symmetric", action="store_true", help="store no zero points")
    option("--device", help="cpu or cuda:N; default: the GPU if there is one")
    option("--tokens", type=int, default=100, metavar="N", help="at most; default: %(default)s")
    options = parser.parse_args(arguments)
    if options.tokens < 1:
        parser.error("--tokens must be at least 1")
    if options.group_size < 1 and options.group_size != -1:
        parser.error("--group-size must be at least 1, or -1")
    return options


def show_progress(done: int, total: int) -> None:
    if sys.stderr.isatty():
        bar = "#" * (30 * done // total)
        print(f"\r  [{bar:<30}] {done}/{total}", end="\n" * (done == total), file=sys.stderr)
    elif done % 10 == 0 or done == total:
        print(f"  {done}/{total}", file=sys.stderr)


def write_answer(model: Model, text: Text, prompt: list[int], limit: int) -> str:
    """Prints the text as it comes, and describes the speed after the prompt has been read."""
    tokens = takewhile(lambda token: token not in text.end_tokens, model.generate(prompt))
    times = []
    for piece in text.pieces(islice(tokens, limit)):
        print(piece, end="", flush=True)
        times.append(time.perf_counter())
    if len(times) < 2:
        return "too few tokens to measure"
    return f"{(len(times) - 1) / (times[-1] - times[0]):.1f} tokens/s over {len(times)} tokens"


def run(options: argparse.Namespace) -> None:
    context = qkernels.Context(options.device)
    name, folder = (str(options.model), options.model) if options.model else default_model()
    checkpoint = read_checkpoint(folder)
    architecture = architecture_of(checkpoint)
    text = Text(folder, checkpoint, architecture)
    prompt, paragraph = text.prompt(options.prompt), text.paragraph()
    float_model = Model(architecture, FloatLinear)  # finds a bad tensor before the slow work

    scheme = Scheme(options.bits, options.group_size, options.symmetric)
    print(f"Quantizing to {scheme}, on {context.device}", file=sys.stderr)
    quantizer = Quantizer(context, scheme)
    model = Model(architecture, quantizer, show_progress)

    print(f"\n> {options.prompt}\n", flush=True)
    speed = write_answer(model, text, prompt, options.tokens)
    print("\n", flush=True)

    print(f"Measuring perplexity on {len(paragraph)} tokens\n", file=sys.stderr)
    quantized, original = model.perplexity(paragraph), float_model.perplexity(paragraph)
    before, after = quantizer.float_bytes, quantizer.packed_bytes
    report = {
        "model": name,
        "device": f"{context.device} ({context.device_name})",
        "scheme": scheme,
        "linear layers": f"{before / 1e6:.1f} MB -> {after / 1e6:.1f} MB ({after / before:.0%})",
        "speed": speed,
        "perplexity": f"{quantized:.3f}, float {original:.3f} ({quantized / original - 1:+.2%})",
    }
    for label, value in report.items():
        print(f"{label:<15}{value}")


def main(arguments: Sequence[str] | None = None) -> None:
    try:
        run(parse_arguments(arguments))
    except (DemoError, qkernels.Error) as error:
        sys.exit(f"demo: {error}")


if __name__ == "__main__":
    main()
