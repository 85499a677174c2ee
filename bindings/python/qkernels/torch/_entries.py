"""The entries of a state_dict(). As with PyTorch's own, writing one changes its module."""

import weakref
from collections.abc import Mapping
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from .._checkpoint.layer import naming
from .._errors import Error
from ._watched import Watched

if TYPE_CHECKING:
    from ._module import QuantizedModule


class Entry(Watched):
    _snapshot: "Snapshot"
    _name: str

    def _written(self, operands: list[Tensor]) -> None:
        self._snapshot.write_back(self._name, operands)


class Snapshot:
    """A module's unpacked state, which is packed again after each write."""

    def __init__(self, module: "QuantizedModule", prefix: str) -> None:
        self._module, self._prefix = weakref.ref(module), prefix
        self._revision: int | None = module._revision
        with torch.inference_mode(False):  # or they would have no version counters
            self._state = module._state()

    def entries(self) -> dict[str, Tensor]:
        return {self._prefix + name: self._entry(name) for name in self._state}

    def _entry(self, name: str) -> Tensor:
        if self._state[name] is getattr(self._module(), "_bytes", None):  # a table's own rows
            return self._state[name]
        with torch.inference_mode(False):
            entry = self._state[name].as_subclass(Entry)
        entry._snapshot, entry._name = self, name
        return entry

    def write_back(self, name: str, operands: list[Tensor]) -> None:
        if (module := self._module()) is None:
            return
        with naming(self._prefix + name):
            if self._revision != module._revision or module._bytes is None:
                raise Error(
                    "the layer has changed since this state_dict() was taken, so writing to it "
                    "would undo that; take a new one, or write to a clone"
                )
            if not self._state[name].is_floating_point() and any(
                operand.is_floating_point() for operand in operands
            ):
                self._revision = None
                raise Error(
                    "floats were written over integers, which garbles codes; "
                    "to average models, call qkernels.torch.dequantize on them first"
                )
            module._overwrite(self._state, module._device, in_place=True)
        self._revision = module._revision


def note_loaded(module: "QuantizedModule", state: Mapping[str, Tensor]) -> None:
    """A module that has loaded one of its own snapshots is again as that one is."""
    for snapshot in {entry._snapshot for entry in state.values() if isinstance(entry, Entry)}:
        own = {name for name in state if getattr(state[name], "_snapshot", None) is snapshot}
        if snapshot._module() is module and own == state.keys() == snapshot._state.keys():
            snapshot._revision = module._revision
