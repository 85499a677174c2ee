"""`qkernels quantize`: from a folder of floats to a quantized checkpoint."""

import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from .._checkpoint import bitsandbytes
from .._checkpoint.checkpoint import Checkpoint
from .._checkpoint.compressed_tensors import OURS_ALONE, Group, Scheme, config_of, tensors_of
from .._checkpoint.layer import describe, naming
from .._checkpoint.linears import HEAD, Linear, Structure, structure_of
from .._checkpoint.stacked import Slice
from .._checkpoint.writing import Tensors, write_json, write_tensors
from .._context import Context
from .._errors import Error, Status
from .._layouts import FORMATS
from .._names import ignored
from .draft import new_folder
from .formats import FloatFormat
from .source import Source

_BAR_WIDTH = 30


def quantize(
    folder: Path,
    out: Path,
    bits: int | None,
    format: str | None,
    head_bits: int,
    group_size: int,
    symmetric: bool | None,
    ignore: Sequence[str],
    device: str | None,
) -> None:
    checkpoint = Checkpoint(folder)
    if checkpoint.layers:
        raise Error(f"{folder} is already quantized")
    structure = structure_of(folder, checkpoint)
    mixtures = {layer.experts for layer in structure.layers.values() if layer.experts}
    left = ignored(structure.layers.keys() | structure.others | mixtures, ignore)
    left |= {name for name, layer in structure.layers.items() if layer.experts in left}
    if format == "nf4":  # bitsandbytes has no other scheme for a head
        left |= {name for name, layer in structure.layers.items() if layer.is_head}
    layers = {name: layer for name, layer in structure.layers.items() if name not in left}
    if not layers:
        raise Error(f"{folder} has no linear layer to quantize")
    _require_whole_experts(structure.layers, left)
    _require_whole_groups(layers, group_size, format)
    # At 8 bits, zero points gain next to nothing, and fewer engines take them.
    body, head = (
        Scheme(width, group_size, width == 8 if symmetric is None else symmetric)
        for width in (bits or 4, head_bits)
    )
    config = _new_config(checkpoint.config, structure, layers, format or body, head)
    entries = checkpoint.entries
    source = Source(folder, entries, out)
    context = Context(device)
    floats = FloatFormat(context, format, layers) if format else None

    def quantized(name: str, layer: Linear) -> Tensors:
        if floats and not layer.is_head:
            return floats.tensors_of(name)
        return tensors_of(context.quantize(layer.matrix.read(), *(head if layer.is_head else body)))

    def modules() -> Iterator[Tensors]:
        for done, (name, layer) in enumerate(layers.items()):
            _show_progress(done, len(layers))
            with naming(name):
                tensors = quantized(name, layer)
            yield {f"{name}.{key}": tensor for key, tensor in tensors.items()}
        _show_progress(len(layers), len(layers))
        replaced = {f"{name}.weight" for name in layers} | _stacks_among(layers)
        yield from ({name: entry.read()} for name, entry in entries.items() if name not in replaced)

    with new_folder(out) as draft:
        source.copy_companions(draft)
        copies = set(draft.iterdir())
        scheme = format.upper() if format else describe(*body)
        print(f"Quantizing {len(layers)} layers to {scheme}, on {context.device}")
        if any(layer.is_head for layer in layers.values()):
            print(f"The head gets {describe(*head)}")
        sys.stdout.flush()
        size = write_tensors(draft, modules())
        write_json(draft / "config.json", config)  # over its copy, whose permissions stay
        for file in set(draft.iterdir()) - copies:
            source.restrict(file, source.weights)
        source.restrict(draft, [folder.resolve()])
    if source.left_out:
        print(f"Not copied: {', '.join(map(repr, source.left_out))}")
    before = sum(entry.nbytes for entry in entries.values())
    print(f"Wrote {out}: {size / 1e6:.1f} MB, from {before / 1e6:.1f} MB")


def _stacks_among(layers: Mapping[str, Linear]) -> set[str]:
    return {layer.matrix.stack for layer in layers.values() if isinstance(layer.matrix, Slice)}


def _require_whole_experts(layers: Mapping[str, Linear], left: Collection[str]) -> None:
    in_float = {layer.experts: name for name, layer in layers.items() if name in left}
    for name, layer in layers.items():
        if layer.experts and layer.experts in in_float and name not in left:
            raise Error(
                f"--ignore leaves out {in_float[layer.experts]} but not {name}; "
                "a layer's experts are quantized all together, or not at all"
            )


def _require_whole_groups(
    layers: Mapping[str, Linear], group_size: int, format: str | None
) -> None:
    for name, layer in layers.items():
        size, option = group_size, "--group-size"
        if format and not layer.is_head:
            size, option = abs(FORMATS[format].group_size), "--format"
        if (k := layer.matrix.shape[1]) % size:
            raise Error(
                f"{name} has K = {k}, which {size} does not divide; "
                f"choose another {option}, or leave the layer in float with --ignore"
            )


def _new_config(
    config: Mapping[str, Any],
    structure: Structure,
    layers: Mapping[str, Linear],
    body: Scheme | str,
    head: Scheme,
) -> dict[str, Any]:
    """Readers look a layer up by its name in the folder or in the model, so both are listed."""
    heads, floats = set(), set(structure.others)
    for name, layer in structure.layers.items():
        if name not in layers:
            floats |= {name, layer.name_in_model}
        elif layer.is_head:
            heads |= {name, layer.name_in_model}
    if body == "nf4":
        if structure.swaps_experts:
            raise Error(
                "transformers would read this model's experts wrongly from a folder of "
                "bitsandbytes, even if they are floats; choose another --format",
                Status.UNSUPPORTED,
            )
        if experts := next((layer.experts for layer in layers.values() if layer.experts), None):
            raise Error(
                f"{experts} are experts, which a folder of bitsandbytes cannot hold; "
                "choose another --format, or leave them in float with --ignore",
                Status.UNSUPPORTED,
            )
        return {**config, "quantization_config": bitsandbytes.config_of(sorted(floats))}
    # A head is always named, since vLLM's is no Linear.
    groups = [(Group(body), ["Linear"])] + [(Group(head), sorted(heads))] * bool(heads)
    changes: dict[str, Any] = {"quantization_config": config_of(groups, sorted(floats))}
    # transformers alone would make up the stacks that it misses, and the float experts that it
    # expects to be packed. It fails on experts' zero points, and drops their global scales.
    has_experts = any(layer.experts for layer in layers.values())
    suits_experts = body != "nvfp4" if isinstance(body, str) else body.symmetric
    misses_floats = structure.swaps_experts or not structure.split_experts <= layers.keys()
    if _stacks_among(layers) or misses_floats or (has_experts and not suits_experts):
        changes["quantization_config"]["quantization_status"] = OURS_ALONE
    if structure.has_tied_head and HEAD in layers:
        changes["tie_word_embeddings"] = False
    return {**config, **changes}


def _show_progress(done: int, total: int) -> None:
    if sys.stderr.isatty():
        bar = "#" * (_BAR_WIDTH * done // total)
        end = "\n" if done == total else ""
        print(f"\r[{bar:<{_BAR_WIDTH}}] {done}/{total}", end=end, file=sys.stderr, flush=True)
    elif 10 * done // total != 10 * (done - 1) // total:  # a log gets a line for each tenth
        print(f"{done}/{total}", file=sys.stderr)
