"""`qkernels quantize`: from a folder of floats to a compressed-tensors checkpoint."""

import shutil
import signal
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from .._checkpoint import compressed_tensors
from .._checkpoint.checkpoint import Checkpoint
from .._checkpoint.files import INDEX_SUFFIX, Entry
from .._checkpoint.layer import describe, naming
from .._checkpoint.linears import HEAD, hides_a_head, linear_layers, matrices
from .._checkpoint.writing import Tensors, new_folder, write_json, write_tensors
from .._context import Context
from .._errors import Error
from .._names import ignored

_GROUP_SIZES = (128, 64, 32)
_COMPANIONS = ("*.json", "*.txt", "*.model", "*.tiktoken", "*.jinja", "LICENSE*", "NOTICE*")
_BAR_WIDTH = 30


def quantize(
    folder: Path,
    out: Path,
    bits: int,
    group_size: int | None,
    symmetric: bool,
    ignore: Sequence[str],
    device: str | None,
) -> None:
    checkpoint = Checkpoint(folder)
    if checkpoint.layers:
        raise Error(f"{folder} is already quantized")
    entries = checkpoint._others
    candidates = linear_layers(checkpoint.config, entries)
    left = ignored(candidates, ignore)
    layers = {name: entry for name, entry in candidates.items() if name not in left}
    if not layers:
        raise Error(f"{folder} has no linear layer to quantize")
    group_size = _choose_group_size(layers, [group_size] if group_size else _GROUP_SIZES)
    floats = sorted((matrices(entries).keys() | left) - layers.keys())
    by_name = hides_a_head(checkpoint.config, entries)  # which "Linear" would claim too
    targets = compressed_tensors.targets_by_name(layers) if by_name else ["Linear"]
    settings = compressed_tensors.config_of(bits, group_size, symmetric, targets, floats)
    config = checkpoint.config | {"quantization_config": settings}
    if HEAD in layers:
        config["tie_word_embeddings"] = False
    context = Context(device)

    def modules() -> Iterator[Tensors]:
        for done, (name, entry) in enumerate(layers.items()):
            _show_progress(done, len(layers))
            with naming(name):
                weights = context.quantize(entry.read(), bits, group_size, symmetric)
            stored = compressed_tensors.tensors_of(weights)
            yield {f"{name}.{key}": tensor for key, tensor in stored.items()}
        _show_progress(len(layers), len(layers))
        replaced = {f"{name}.weight" for name in layers}
        yield from ({name: entry.read()} for name, entry in entries.items() if name not in replaced)

    scheme = describe(bits, group_size, symmetric)
    with _signals_that_unwind(), new_folder(out) as draft:
        print(f"Quantizing {len(layers)} layers to {scheme}, on {context.device}", flush=True)
        size = write_tensors(draft, modules())
        write_json(draft / "config.json", config)
        _copy_companions(folder, draft)
    before = sum(entry.nbytes for entry in entries.values())
    print(f"Wrote {out}: {size / 1e6:.1f} MB, from {before / 1e6:.1f} MB")


def _choose_group_size(layers: Mapping[str, Entry], sizes: Sequence[int]) -> int:
    for size in sizes:
        misfits = [name for name, entry in layers.items() if entry.shape[1] % size]
        if not misfits:
            return size
    raise Error(
        f"{misfits[0]} has K = {layers[misfits[0]].shape[1]}, which {size} does not divide; "
        "choose another --group-size, or leave the layer in float with --ignore"
    )


def _copy_companions(folder: Path, draft: Path) -> None:
    """The tokenizer, the settings for generation and the licence."""
    for file in {file for pattern in _COMPANIONS for file in folder.glob(pattern)}:
        is_outdated = file.name == "config.json" or file.name.endswith(INDEX_SUFFIX)
        if file.is_file() and not is_outdated and not file.name.startswith("."):
            shutil.copyfile(file, draft / file.name)


def _show_progress(done: int, total: int) -> None:
    if sys.stderr.isatty():
        bar = "#" * (_BAR_WIDTH * done // total)
        end = "\n" if done == total else ""
        print(f"\r[{bar:<{_BAR_WIDTH}}] {done}/{total}", end=end, file=sys.stderr, flush=True)
    elif 10 * done // total != 10 * (done - 1) // total:  # a log gets a line for each tenth
        print(f"{done}/{total}", file=sys.stderr)


@contextmanager
def _signals_that_unwind() -> Iterator[None]:
    """By default these end the process at once, which would leave the draft behind."""
    fatal = [n for n in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(n) == signal.SIG_DFL]
    for number in fatal:
        signal.signal(number, lambda received, _frame: sys.exit(128 + received))
    try:
        yield
    finally:
        for number in fatal:
            signal.signal(number, signal.SIG_DFL)
