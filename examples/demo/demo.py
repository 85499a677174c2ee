"""Quantizes a small language model, or loads a quantized one, and generates text with it."""

import argparse
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass, fields
from itertools import islice, takewhile
from pathlib import Path

import qkernels
from checkpoint import Checkpoint, DemoError, read_checkpoint
from download import MODEL, default_model
from linear import FloatLinear, Loader, Quantizer, Scheme
from model import Architecture, Model, architecture_of, kl_divergence, perplexity
from text import Text


def parse_arguments(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    option = parser.add_argument
    option("--prompt", default="Why is the sky blue?", help="default: %(default)s")
    option(
        "--model",
        type=Path,
        metavar="FOLDER",
        help=f"Llama or GPT-2, in floats or quantized; default: {MODEL}",
    )
    option("--bits", type=int, choices=(2, 3, 4, 8), help=f"default: {Scheme.bits}")
    option("--head-bits", type=int, choices=(2, 3, 4, 8), help=f"default: {Scheme.head_bits}")
    option(
        "--group-size",
        type=int,
        metavar="N",
        help=f"weights that share a scale, or -1 for a whole row; default: {Scheme.group_size}",
    )
    zeros = parser.add_mutually_exclusive_group().add_argument
    zeros("--symmetric", action="store_const", const=True, help="store no zero points")
    zeros(
        "--zero-points",
        dest="symmetric",
        action="store_const",
        const=False,
        help="store them in every layer; default: in those of under 8 bits",
    )
    codes = parser.add_mutually_exclusive_group().add_argument
    codes(
        "--format",
        type=str.lower,
        choices=("fp8", "mxfp4", "nvfp4", "nf4"),
        help="in place of integers, for all but the head",
    )
    codes(
        "--codebook",
        type=str.upper,
        choices=("E8P12", "E8P12RVQ3B", "E8P12RVQ4B"),
        help="QuIP# layers of 2, 3 or 4 bits, for all but the head",
    )
    option("--device", help="cpu or cuda:N; default: the GPU if there is one")
    option("--tokens", type=int, default=100, metavar="N", help="at most; default: %(default)s")
    options = parser.parse_args(arguments)
    if options.tokens < 1:
        parser.error("--tokens must be at least 1")
    if options.group_size not in (None, -1) and options.group_size < 1:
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


@dataclass(frozen=True)
class Subject:
    """The model to run, what to say of it, and its float original if there is one."""

    model: Model
    scheme: str
    size: str
    original: Model | None = None


def quantize(architecture: Architecture, context: qkernels.Context, scheme: Scheme) -> Subject:
    original = Model(architecture, FloatLinear)  # finds a bad tensor before the slow work
    print(f"Quantizing to {scheme}, on {context.device}", file=sys.stderr)
    quantizer = Quantizer(context, scheme)
    model = Model(architecture, quantizer, show_progress)
    before, after = quantizer.float_bytes, quantizer.packed_bytes
    size = f"{before / 1e6:.1f} MB -> {after / 1e6:.1f} MB ({after / before:.0%})"
    return Subject(model, str(scheme), size, original)


def load(architecture: Architecture, context: qkernels.Context, checkpoint: Checkpoint) -> Subject:
    schemes = "; ".join(dict.fromkeys(layer.scheme for layer in checkpoint.layers.values()))
    print(f"Loading {schemes}, on {context.device}", file=sys.stderr)
    loader = Loader(context)
    model = Model(architecture, loader, show_progress)
    floats = f", and {loader.float_bytes / 1e6:.1f} MB in float" if loader.float_bytes else ""
    return Subject(model, schemes, f"{loader.packed_bytes / 1e6:.1f} MB{floats}")


def describe_accuracy(subject: Subject, tokens: list[int]) -> dict[str, str]:
    predictions = subject.model.predictions(tokens)
    quantized = perplexity(predictions, tokens)
    if subject.original is None:
        return {"perplexity": f"{quantized:.3f}"}
    reference = subject.original.predictions(tokens)
    original = perplexity(reference, tokens)
    return {
        "perplexity": f"{quantized:.3f}, float {original:.3f} ({quantized / original - 1:+.2%})",
        "KL divergence": f"{kl_divergence(reference, predictions):.4f} nats a token, from float",
    }


def run(options: argparse.Namespace) -> None:
    context = qkernels.Context(options.device)
    name, folder = (str(options.model), options.model) if options.model else default_model()
    checkpoint = read_checkpoint(folder)
    architecture = architecture_of(checkpoint)
    text = Text(folder, checkpoint, architecture)
    prompt, paragraph = text.prompt(options.prompt), text.paragraph()

    given = {field.name: getattr(options, field.name) for field in fields(Scheme)}
    given = {option: value for option, value in given.items() if value is not None}
    if not checkpoint.layers:
        subject = quantize(architecture, context, Scheme(**given))
    elif given:
        first = next(iter(given))
        option = "zero-points" if given[first] is False else first.replace("_", "-")
        raise DemoError(f"{folder} is already quantized, so --{option} does not apply")
    else:
        subject = load(architecture, context, checkpoint)

    print(f"\n> {options.prompt}\n", flush=True)
    speed = write_answer(subject.model, text, prompt, options.tokens)
    print("\n", flush=True)

    print(f"Measuring accuracy on {len(paragraph)} tokens\n", file=sys.stderr)
    report = {
        "model": name,
        "device": f"{context.device} ({context.device_name})",
        "scheme": subject.scheme,
        "linear layers": subject.size,
        "speed": speed,
        **describe_accuracy(subject, paragraph),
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
