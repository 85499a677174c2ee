"""The files of a model's folder: which are its weights, and who may read each."""

import os
import re
import shutil
import stat
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

from safetensors import SafetensorError, safe_open

from .._errors import Error
from .draft import DRAFT_MARK

# By their paths within the folder. Other weights, such as 2_Dense/model.safetensors, belong to
# other modules, and are kept.
_OTHER_COPIES_OF_THE_WEIGHTS = re.compile(
    r"(pytorch_model[^/]*\.bin|tf_model[^/]*\.h5|flax_model[^/]*\.msgpack)(\.index\.json)?"
    r"|model(-[0-9]+(-of-[0-9]+)?)?\.safetensors|[^/]*\.safetensors\.index\.json|rust_model\.ot"
    r"|(original/)?consolidated[^/]*\.(pth|safetensors)"
    r"|(.*/)?([^/]*\.(gguf|tflite|onnx([._]data(_[0-9]+)?)?)|openvino_model[^/]*\.bin)"
)
# Such as model.fp16.safetensors, which has the same names of tensors as the usual file.
_VARIANT = re.compile(r"model(-[0-9]+-of-[0-9]+)?\.[^./]+\.safetensors")
# What git, the Hub's client and fsck keep is about the source alone.
_RECORDS = (".git", ".cache/huggingface", "lost+found")


class Source:
    """Sorts a folder's contents into `weights`, `companions`, and what is `left_out`."""

    def __init__(self, folder: Path, tensors: Collection[str], out: Path) -> None:
        self._folder = folder
        self._tensors = tensors
        self._out = out.resolve()
        self.weights: list[Path] = []
        self.companions: list[Path] = []  # each folder comes before its contents
        self.left_out: list[str] = []
        try:
            self._sort(folder, {folder.resolve()})
        except OSError as error:
            raise Error(f"cannot read {error.filename}: {error.strerror}") from None

    def copy_companions(self, draft: Path) -> None:
        """Links are followed, since the Hub's cache keeps every file behind one."""
        usual = draft.stat().st_mode
        for original in self.companions:
            copy = draft / original.relative_to(self._folder)
            if original.is_dir():
                copy.mkdir()
            else:
                shutil.copyfile(original, copy)
                copy.chmod(usual & (original.stat().st_mode | 0o666) & 0o777)  # scripts still run
            self.restrict(copy, [original])

    def restrict(self, new: Path, originals: Iterable[Path]) -> None:
        """Takes from the group and from others what they may not do with each original."""
        status = new.stat()
        mode = stat.S_IMODE(status.st_mode)
        group = None if _has_acl(new) else status.st_gid
        for original in originals:
            for path in {original.parent.resolve() / original.name, original.resolve()}:
                mode &= 0o7700 | _rights(path, group)
                for folder in path.parents:
                    if not self._out.is_relative_to(folder):  # or it guards the new file too
                        may_enter = _rights(folder, group) & 0o011
                        mode &= 0o7700 | may_enter * 0o7
        new.chmod(mode)

    def _sort(self, folder: Path, above: set[Path]) -> None:
        for path in sorted(folder.iterdir()):
            name = path.relative_to(self._folder).as_posix()
            if path.parent == self._folder and self._holds_tensors(path):
                self.weights.append(path)
                if _VARIANT.fullmatch(name):
                    self.left_out.append(name)
            elif name in _RECORDS or _OTHER_COPIES_OF_THE_WEIGHTS.fullmatch(name):
                self.left_out.append(name)
            elif stat.S_ISREG(path.stat().st_mode):  # unlike is_file, it names a broken link
                self.companions.append(path)
            elif not path.is_dir():
                self.left_out.append(name)
            elif any(parent.is_relative_to(path.resolve()) for parent in above):
                raise Error(f"{path} is a link to a folder that holds it, so it cannot be copied")
            elif path.resolve() != self._out and DRAFT_MARK not in path.name:
                self.companions.append(path)
                self._sort(path, above | {path.resolve()})

    def _holds_tensors(self, path: Path) -> bool:
        if path.suffix == ".safetensors" and path.is_file():
            with suppress(SafetensorError), safe_open(path, framework="numpy") as content:
                return any(name in self._tensors for name in content.keys())  # noqa: SIM118
        return False


def _rights(path: Path, group: int | None) -> int:
    """The permission bits that `path` gives to a `group`, which may be unknown, and to others."""
    if _has_acl(path):
        return 0
    status = path.stat()
    if status.st_gid == group:
        return status.st_mode & 0o077
    return (status.st_mode >> 3 & status.st_mode & 0o007) * 0o011  # what both of its classes have


def _has_acl(path: Path) -> bool:
    """With an access control list, the group's bits are for whomever it names, or shuts out."""
    with suppress(OSError):  # it has none, or its file system knows none
        return bool(os.getxattr(path, "system.posix_acl_access"))
    return False
