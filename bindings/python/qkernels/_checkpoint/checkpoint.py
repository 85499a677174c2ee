"""A view of the library's qk_checkpoint, which has all the rules."""

import json
import os
import warnings
from collections.abc import Mapping
from ctypes import c_int64, c_void_p
from functools import cached_property
from typing import Any, Self

from numpy.typing import NDArray

from .. import _abi
from .._arrays.dtypes import CODES
from .._arrays.streams import choose_stream
from .._arrays.view import Array
from .._context import Context
from .._errors import Error
from .._experts.experts import Experts
from .._layouts import LAYOUT_NAMES, name_of
from .._library import Handle, check, library
from .._matmul import X_PRECISIONS
from .._parts import Sources
from .._weights import Weights
from .entry import Entry, LazyTensors, Opened
from .experts import StoredExperts, find_experts
from .layer import StoredLayer


class Checkpoint:
    """A Hugging Face model folder or a GGUF file, checked but not yet read.

    `config` is its config.json or its metadata, `layers` has each quantized module, and `tensors`
    has all the other tensors, each read whenever it is asked for. `entries` tells their types and
    shapes. A folder that also holds an adapter is refused, unless `ignore_adapter` is set.
    """

    def __init__(self, folder: str | os.PathLike[str], *, ignore_adapter: bool = False) -> None:
        path = os.fsencode(folder)
        if b"\0" in path:
            raise Error(f"{folder!r} is not a folder")
        flags = _abi.CHECKPOINT_IGNORE_ADAPTER if ignore_adapter else 0
        self._view(Opened(_open(path or b".", _abi.CheckpointOptions(flags=flags))))

    @classmethod
    def from_config(cls, config: Mapping[str, Any] | str | bytes) -> Self:
        """Settings with no tensors, for `attach`: config.json, or its quantization_config alone."""
        text = json.dumps(dict(config)) if isinstance(config, Mapping) else config
        data = text.encode() if isinstance(text, str) else text
        options = _abi.CheckpointOptions(config=data, config_size=len(data))
        return cls.__new__(cls)._view(Opened(_open(None, options)))

    def attach(self, tensors: Mapping[str, Array], ctx: Context | None = None) -> Self:
        """A checkpoint with these settings and the caller's tensors, under their full names.

        `ctx` is needed if any is on a GPU. A pair (type's name, shape) stands for a tensor that has
        not been read: its layer is listed, but cannot be packed.
        """
        arrays = {name: value for name, value in tensors.items() if not isinstance(value, tuple)}
        stream = choose_stream(None, *arrays.values())
        sources = Sources(ctx._device if ctx else None, stream)
        described = [
            sources.tensor(value, name) if name in arrays else _unread(name, *value)
            for name, value in tensors.items()
        ]
        context, pointer = ctx._device.context.address if ctx else None, c_void_p()
        base, listed = self._opened.handle.address, (_abi.Tensor * len(described))(*described)
        check(library.qk_attach_checkpoint(context, base, listed, len(listed), stream, pointer))
        handle = Handle(pointer, library.qk_close_checkpoint)
        return self.__new__(type(self))._view(Opened(handle, arrays))

    @cached_property
    def config(self) -> dict[str, Any]:
        try:
            config: dict[str, Any] = json.loads(self._info.config)
        except (RecursionError, ValueError) as error:
            raise Error(f"config.json is beyond Python's limits: {error}") from None
        return config

    @cached_property
    def experts(self) -> dict[str, StoredExperts]:
        """Each module of experts whose matrices are all among `layers`."""
        return find_experts(self.layers, self.entries)

    def _view(self, opened: Opened) -> Self:
        self._opened, self._info = opened, _abi.CheckpointInfo()
        check(library.qk_get_checkpoint_info(opened.handle.address, self._info))
        self.layers: dict[str, StoredLayer] = {}
        self.entries: dict[str, Entry] = {}
        self.tensors: Mapping[str, NDArray[Any]] = LazyTensors(self.entries)
        entry = _abi.Entry()
        for index in range(self._info.entry_count):
            check(library.qk_get_entry(opened.handle.address, index, entry))
            name, kind = entry.name.decode(), entry.type_name.decode()
            shape = tuple((c_int64 * entry.rank).from_address(entry.shape)) if entry.rank else ()
            if entry.kind == _abi.ENTRY_LAYER:
                n, k = shape
                layout, asked = LAYOUT_NAMES[entry.layout], name_of(entry.x_precision, X_PRECISIONS)
                self.layers[name] = StoredLayer(
                    name, (n, k), kind, layout, entry.size, asked, opened
                )
            else:
                self.entries[name] = Entry(name, kind, shape, entry.size, opened)
        for text in self._info.warnings[: self._info.warning_count]:
            warnings.warn(text.decode(errors="replace"), stacklevel=1)
        return self


def load_checkpoint(
    folder: str | os.PathLike[str],
    ctx: Context | None = None,
    *,
    experts: Mapping[str, Any] | None = None,
    ignore_adapter: bool = False,
) -> dict[str, Weights | Experts | NDArray[Any]]:
    """Weights for each quantized module of a folder, and a numpy array for every other tensor.

    docs/checkpoints.md lists the folders that it reads. It holds one layer's tensors at a time.
    Without `ctx` it takes the GPU if there is one. `ignore_adapter` is as for a Checkpoint.

    With `experts`, the settings of `Context.pack_experts` such as {"activation": "silu"}, each
    layer's experts are one Experts, in place of their matrices and biases.
    """
    if not isinstance(experts, Mapping | None):
        raise Error(f'experts is {experts!r}, but must be a dict such as {{"activation": "silu"}}')
    checkpoint = Checkpoint(folder, ignore_adapter=ignore_adapter)
    ctx = ctx or Context()
    loaded: dict[str, Weights | Experts | NDArray[Any]] = {}
    joined: set[str] = set()
    for name, stored in checkpoint.experts.items() if experts is not None else ():
        loaded[name] = stored.pack(ctx, **experts or {})
        joined |= stored.tensor_names() | {
            one.name for each in stored.layers.values() for one in each
        }
    loaded |= {name: one.pack(ctx) for name, one in checkpoint.layers.items() if name not in joined}
    return loaded | {
        name: checkpoint.tensors[name] for name in checkpoint.tensors if name not in joined
    }


def _open(path: bytes | None, options: _abi.CheckpointOptions) -> Handle:
    pointer = c_void_p()
    try:
        check(library.qk_open_checkpoint(path, options, pointer))
    except Error as error:  # the message is about a file, and people who never saw C read it
        raise Error(str(error).removeprefix("qk_open_checkpoint: "), error.status) from None
    return Handle(pointer, library.qk_close_checkpoint)


def _unread(name: str, dtype: str, shape: tuple[int, ...]) -> _abi.Tensor:
    if dtype not in CODES or len(shape) > len(_abi.Tensor().shape):
        raise Error(f"{name} is {dtype} {tuple(shape)}, which no layer holds; leave it out")
    return _abi.Tensor(CODES[dtype], name.encode(), None, len(shape), tuple(shape))
