"""Writes a folder that appears whole, or not at all."""

import fcntl
import glob
import os
import shutil
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from safetensors import SafetensorError

from .._errors import Error

DRAFT_MARK = ".qkernels-draft-"

_LOCK = "lock"  # a file beside the draft, which its writer holds for as long as it lives


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """A hidden folder to fill, which then becomes `path`, or is emptied into it."""
    try:
        target = path.resolve()
        prefix = f".{target.name[:48]}{DRAFT_MARK}"
        for place in (target.parent, target):
            _remove_abandoned(place, prefix)
        # A folder that is there must stay: it may be a mount point, private, or a shell's own.
        in_place = target.exists()
        if in_place and (not target.is_dir() or _names(target) - {"lost+found"}):
            raise Error(f"{path} already exists; remove it, or choose another name")
        target.parent.mkdir(parents=True, exist_ok=True)
        with _signals_that_unwind(), _scratch(target if in_place else target.parent, prefix) as top:
            draft = top / "draft"  # unlike its parent, it has the usual permissions
            draft.mkdir()
            yield draft
            for written in [*draft.rglob("*"), draft]:
                _flush(written)
            if in_place:
                _move_contents(draft, target)
            else:
                draft.rename(target)
    except (OSError, SafetensorError) as error:
        raise Error(f"cannot write {path}: {error}") from None


@contextmanager
def _scratch(place: Path, prefix: str) -> Iterator[Path]:
    with TemporaryDirectory(prefix=prefix, dir=place) as top, Path(top, _LOCK).open("w") as lock:
        with suppress(OSError):  # where nothing can be locked, no draft is taken for abandoned
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield Path(top)


def _remove_abandoned(place: Path, prefix: str) -> None:
    """Removes the drafts of runs that were killed."""
    for top in place.glob(f"{glob.escape(prefix)}*"):
        with suppress(OSError):
            with (top / _LOCK).open("r+") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            shutil.rmtree(top)


def _move_contents(draft: Path, target: Path) -> None:
    """config.json goes last, since without it nothing takes the folder for a model."""
    names = sorted(_names(draft), key=lambda name: name == "config.json")
    if taken := _names(draft) & _names(target):
        raise Error(f"{target / min(taken)} has appeared meanwhile")
    try:
        for name in names:
            (draft / name).rename(target / name)
    except BaseException:
        for name in set(names) - _names(draft):
            (target / name).rename(draft / name)
        raise


def _names(folder: Path) -> set[str]:
    return {path.name for path in folder.iterdir()}


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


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
