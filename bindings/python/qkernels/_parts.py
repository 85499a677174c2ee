"""The tensors given to packing, as the library's structs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from . import _abi
from ._arrays.frameworks import view_of
from ._arrays.view import HOST, Array, View, location_name
from ._device import Device
from ._errors import Error, integer

Tensors = Mapping[str, Array]


@dataclass(frozen=True, eq=False)
class Part:
    """Some rows and columns of a matrix. `tensors` describe the whole matrix; None means all."""

    tensors: Tensors
    rows: range | None = None
    columns: range | None = None


def as_parts(tensors: Tensors | Part | Sequence[Tensors | Part]) -> list[Part]:
    items: Sequence[Any] = tensors if isinstance(tensors, list | tuple) else [tensors]
    parts = [item if isinstance(item, Part) else Part(item) for item in items]
    for part in parts:
        if not isinstance(part.tensors, Mapping):
            raise Error(
                f"tensors holds a {type(part.tensors).__name__}, "
                "but must be a dict of named arrays, a Part, or a list of those"
            )
    return parts


class Sources:
    """Describes the inputs of one blocking call, and keeps them alive while this object lives."""

    def __init__(self, device: Device | None, stream: int) -> None:
        """With no device, they must be in host memory."""
        self._device = device
        self.stream = stream
        self._views: list[View] = []

    def tensor(self, array: Array, name: str) -> _abi.Tensor:
        view = view_of(array, name, self.stream)
        if self._device:
            self._device.require_reachable(view)
        elif view.location != HOST:
            raise Error(f"{name} is on {location_name(view.location)}, so a context is needed")
        if not view.is_tensor():
            view = view.dense_copy(self.stream)
        self._views.append(view)
        return view.as_tensor()

    def part(self, part: Part) -> _abi.Part:
        tensors = [
            self.tensor(np.asarray(array) if isinstance(array, np.generic) else array, str(name))
            for name, array in part.tensors.items()
            if array is not None
        ]
        return _abi.Part(
            len(tensors),
            (_abi.Tensor * len(tensors))(*tensors),
            *first_and_count(part.rows, "rows"),
            *first_and_count(part.columns, "columns"),
        )


def first_and_count(span: range | None, name: str) -> tuple[int, int]:
    if span is None:
        return 0, 0
    if not isinstance(span, range) or span.step != 1 or not span:
        raise Error(f"{name} is {span!r}, but must be a range with a step of 1 that is not empty")
    return integer(span.start, name), integer(span.stop - span.start, name)
