"""What the quantized modules have in common."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from traceback import walk_stack
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn

from .._errors import Error
from .._matmul import x_precision_code
from ._blocks import allocate
from ._devices import DeviceLike
from ._distributed_checkpoint import watch_planner
from ._entries import Snapshot, note_loaded
from ._read_only import ReadOnly, unchangeable
from ._saving import watch_saving
from ._watched import watch_collectives


class QuantizedModule(nn.Module, ABC):
    """A module whose quantized values lie in one buffer of bytes, and are saved as other entries.

    Until it has that buffer, the entries may be its parameters, which accelerate and transformers
    know how to fill and offload. These *loose* entries are packed at the first call, or at each
    call if they are offloaded.

    `dtype` is the float type that the module stands in for. It follows `.to()`; the values do not.
    """

    _ENTRIES: ClassVar[tuple[str, ...]]  # every name that the saved form may use
    _bytes: Tensor | None
    # The entries of a load that may not be over. None stands for one that is in the buffer already.
    _pieces: Mapping[str, Tensor | None] = {}
    _awaits_offloading = False  # its loose entries must stay so, though it has no hook yet
    _revision = 0  # counts the changes to its values

    def __init__(self, device: DeviceLike | None, dtype: torch.dtype | None) -> None:
        nn.Module.__init__(self)  # the float class would make floats
        self.dtype = dtype or torch.get_default_dtype()
        self._device = torch.empty(0, device=device).device
        self.register_buffer("_bytes", None, persistent=False)

    @abstractmethod
    def _unpack(self, buffer: Tensor, like: Collection[str]) -> dict[str, Tensor]:
        """The entries of a buffer. If they have two forms, `like` has some names of one."""

    @abstractmethod
    def _missing_from(self, state: Mapping[str, Tensor]) -> list[str]: ...

    @abstractmethod
    def _pack(
        self, state: Mapping[str, Tensor], device: torch.device, old: Tensor | None
    ) -> Tensor:
        """A buffer of these entries: `old` if it can be. An Error leaves that intact."""

    @abstractmethod
    def _as_float(self) -> nn.Module:
        """PyTorch's module with the same weights, and as yet nothing else."""

    def _state(self, like: Collection[str] = ()) -> dict[str, Tensor]:
        if self._bytes is None:
            return self._loose()
        return self._unpack(self._bytes.to(self._device), like)  # see _settle

    def _take(self, buffer: Tensor) -> None:
        for name in self._loose():
            del self._parameters[name]
        self._bytes, self._device = buffer, buffer.device

    def _overwrite(self, state: Mapping[str, Tensor], device: torch.device, in_place: bool) -> None:
        self._take(self._pack(state, device, self._bytes if in_place else None))
        self._revision += 1

    def _loose(self) -> dict[str, Any]:
        return {name: value for name, value in self._parameters.items() if name in self._ENTRIES}

    def _set_loose(self, state: Mapping[str, Tensor]) -> None:
        self._bytes = None
        for name in self._loose():
            del self._parameters[name]
        self._parameters.update({name: nn.Parameter(value, False) for name, value in state.items()})

    def _has_values(self) -> bool:
        entries = () if self._awaits_offloading else self._loose().values()
        return self._bytes is not None or bool(entries and not any(e.is_meta for e in entries))

    def _buffer(self) -> Tensor:
        # Eager decoding waits for Python, and Module.__getattr__ takes as long as a small product.
        buffer = self._buffers["_bytes"]
        if buffer is None or buffer.device != self._device:
            return self._settle()
        if not torch.compiler.is_compiling() and self._pieces:
            self._pieces = {}
        return buffer

    def _settle(self) -> Tensor:
        """Packs what another tool has put in the parameters, or has moved without `.to()`."""
        if not self._has_values():
            waiting = {name: piece for name, piece in self._pieces.items() if piece is not None}
            lacking = ", ".join(self._missing_from(waiting) if waiting else [])
            advice = f"the state that it was given lacks {lacking}" if lacking else "load a state"
            raise Error(f"this {type(self).__name__} has no weights yet; {advice}")
        state, moved = self._state(), self._bytes
        buffer = self._pack(state, _device_of(state) if moved is None else moved.device, None)
        if moved is not None or not is_offloaded(self):
            self._take(buffer)
        return buffer

    def __getattr__(self, name: str) -> Any:
        """torch.distributed.checkpoint, for one, expects each entry to be an attribute."""
        if name in self._ENTRIES and self._bytes is not None:
            with torch.inference_mode(False):
                if (entry := self._state().get(name)) is not None:
                    return entry.clone().as_subclass(ReadOnly)
        return super().__getattr__(name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "weight":
            raise unchangeable()
        if name == "x_precision":
            x_precision_code(value)  # refuses a bad one now, and not at some later call
        if name in self._ENTRIES and isinstance(value, Tensor) and name not in self._parameters:
            raise Error(f"{name} is packed, so only load_state_dict can replace it")
        super().__setattr__(name, value)

    def named_modules(self, memo: Any = None, prefix: str = "", *args: Any, **kwargs: Any) -> Any:
        # This is the only sign that peft has copied the module to train it, which would do nothing.
        if ".modules_to_save." in prefix:
            raise Error(
                f"{prefix} is quantized, so it cannot be trained; leave it out with `ignore`, "
                "or first put qkernels.torch.dequantize(layer) in its place"
            )
        return super().named_modules(memo, prefix, *args, **kwargs)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        # Each kind of device has a packed layout of its own, so `fn` must not copy the bytes.
        if self._has_values():
            self._buffer()
        wanted = fn(torch.empty(0, dtype=self.dtype, device=self._device))
        if self._bytes is not None and wanted.is_meta:
            self._set_loose({name: entry.to("meta") for name, entry in self._state().items()})
        elif self._bytes is not None and wanted.device != self._device:
            self._take(self._pack(self._state(), wanted.device, None))
        elif self._bytes is not None and wanted.is_shared() and not self._bytes.is_shared():  # type: ignore[no-untyped-call]
            shared = allocate(self._bytes.numel(), self._device, shared=True)
            self._bytes.data = shared.view_as(self._bytes).copy_(self._bytes)
        self._device, self.dtype = wanted.device, wanted.dtype
        with _hiding(self._parameters, self._loose()), _hiding(self._buffers, ["_bytes"]):
            super()._apply(fn, recurse)  # type: ignore[no-untyped-call]
        return self

    def _save_to_state_dict(
        self, destination: dict[str, Any], prefix: str, keep_vars: bool
    ) -> None:
        is_unpacked = self._bytes is None and self._has_values() and not is_offloaded(self)
        if is_unpacked and not _accelerate_is_calling():  # which may be about to offload them
            self._settle()  # or its first call would part the entries from the module
        super()._save_to_state_dict(destination, prefix, keep_vars)
        watch_planner()
        watch_collectives()
        if self._bytes is not None:
            destination.update(Snapshot(self, prefix).entries())
        elif _accelerate_is_filling():
            # It skips entries that are not listed, such as zero points, but refuses listed ones
            # that the module has no place for.
            for name in self._ENTRIES:
                destination.setdefault(prefix + name, None)

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        strangers: list[str] = []
        with _hiding(self._parameters, self._loose()):  # first, since hooks may rename entries
            super()._load_from_state_dict(
                state_dict, prefix, local_metadata, strict, missing_keys, strangers, error_msgs
            )
        keys = {prefix + name: name for name in self._ENTRIES}
        unexpected_keys.extend(key for key in strangers if key not in keys)
        given = {name: state_dict[key] for key, name in keys.items() if key in state_dict}
        missing_keys.extend(prefix + name for name in self._missing_from(given))
        try:
            if f"{prefix}weight" in strangers:
                raise Error("the state has a float weight; load it before the layer is quantized")
            if given:
                with torch._C.DisableTorchFunctionSubclass():  # entries are only read here
                    self._load(given, local_metadata.get("assign_to_params_buffers", False))
                note_loaded(self, given)
        except Error as error:
            error_msgs.append(f"{prefix.removesuffix('.') or type(self).__name__}: {error}")

    def _load(self, given: dict[str, Tensor], assign: bool) -> None:
        """Takes a whole state, or one piece of it, such as a shard holds.

        A piece without zero points looks like a whole symmetric state, so pieces add up until the
        module is called or an entry comes again. What they lack keeps its value, as in PyTorch.
        """
        earlier = {} if given.keys() & self._pieces.keys() else self._pieces
        needs_own = self._has_values() and (earlier or self._missing_from(given))
        own = self._state(given) if needs_own else {}
        pieces = {name: own[name] for name in earlier if name in own}
        pieces |= {name: value for name, value in earlier.items() if value is not None} | given
        is_whole = not self._missing_from(pieces)
        state = pieces if is_whole else own | pieces
        if not self._missing_from(state):
            device = self._device if self._bytes is None else self._bytes.device
            device = _device_of(state) if assign or device.type == "meta" else device
            self._overwrite(state, device, in_place=not assign)
        self._pieces = {
            name: None if is_whole else value.detach().clone() for name, value in pieces.items()
        }

    def __getstate__(self) -> dict[str, Any]:
        """Pickles and copies hold the entries, never a block. An empty buffer tells the device."""
        state = None if self._bytes is None else self._state()
        buffers = self._buffers | {"_bytes": torch.empty(0, device=self._device)}
        attributes: dict[str, Any] = super().__getstate__()  # type: ignore[no-untyped-call]
        # Plain pickle writes float8 tensors, but cannot read them back.
        float8 = {name: one.dtype for name, one in (state or {}).items() if _is_float8(one)}
        if state:
            state = state | {name: state[name].view(torch.uint8) for name in float8}
        return attributes | {"_buffers": buffers, "_weights": state, "_float8": float8}

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        watch_saving()  # a model that is unpickled registers no modules
        state = attributes.pop("_weights", None)
        for name, dtype in attributes.pop("_float8", {}).items():
            state[name] = state[name].view(dtype)
        super().__setstate__(attributes)  # type: ignore[no-untyped-call]
        assert self._bytes is not None
        self._device = self._bytes.device
        if not self._bytes.numel():
            self._bytes = self._pack(state, self._device, None) if state else None


def _is_float8(tensor: Tensor) -> bool:
    return tensor.is_floating_point() and tensor.element_size() == 1


def is_offloaded(module: nn.Module) -> bool:
    """Whether accelerate fetches the module's parameters for each call."""
    return bool(getattr(getattr(module, "_hf_hook", None), "offload", False))


def _accelerate_is_calling() -> bool:
    modules = (frame.f_globals.get("__name__", "") for frame, _ in walk_stack(None))
    return any(name.startswith("accelerate.") for name in modules)


def _accelerate_is_filling() -> bool:
    """It has no hook. Any other caller of state_dict() must get only the entries that exist."""
    return any(frame.f_code.co_name == "load_checkpoint_in_model" for frame, _ in walk_stack(None))


@contextmanager
def _hiding(tensors: dict[str, Any], names: Collection[str]) -> Iterator[None]:
    """For the methods of nn.Module that would treat these as any other tensors."""
    hidden = {name: tensors.pop(name) for name in names}
    try:
        yield
    finally:
        tensors.update(hidden)


def _device_of(state: Mapping[str, Tensor]) -> torch.device:
    return max(state.values(), key=Tensor.numel).device
