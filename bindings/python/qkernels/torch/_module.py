"""What the quantized modules have in common."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn

from .._errors import Error
from ._devices import DeviceLike


class QuantizedModule(nn.Module, ABC):
    """A module whose quantized values lie in one buffer of bytes, and are saved in another form.

    `dtype` is the float type that the module stands in for. It follows `.to()`; the values do not.
    """

    _STATE_NAMES: ClassVar[tuple[str, ...]]  # every name that the saved form may use
    _bytes: Tensor

    def __init__(self, device: DeviceLike | None, dtype: torch.dtype | None) -> None:
        super().__init__()
        self.dtype = dtype or torch.get_default_dtype()
        empty = torch.empty(0, dtype=torch.uint8, device=device)
        self.register_buffer("_bytes", empty, persistent=False)

    @abstractmethod
    def _state(self) -> dict[str, Tensor]:
        """The saved form."""

    @abstractmethod
    def _missing_from(self, state: Mapping[str, Tensor]) -> list[str]: ...

    @abstractmethod
    def _restore(self, state: Mapping[str, Tensor], device: torch.device) -> None:
        """Takes the values of a saved form, or raises Error and keeps its own."""

    def _clear(self, device: torch.device) -> None:
        self._bytes = torch.empty(0, dtype=torch.uint8, device=device)

    def _require_values_for(self, x: Tensor) -> None:
        if not self._bytes.numel():
            raise Error(f"this {type(self).__name__} has no weights yet; load a state_dict")
        if x.device != self._bytes.device:
            raise Error(f"the input is on {x.device}, but the module is on {self._bytes.device}")

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        # Each kind of device has a packed layout of its own, so `fn` must not copy the bytes.
        wanted = fn(self._bytes.new_empty(0, dtype=self.dtype))
        if wanted.is_meta or not self._bytes.numel():
            self._clear(wanted.device)
        elif wanted.device != self._bytes.device:
            self._restore(self._state(), wanted.device)
        self.dtype = wanted.dtype
        kept = self._buffers.pop("_bytes")
        try:
            super()._apply(fn, recurse)  # type: ignore[no-untyped-call]
        finally:
            self._buffers["_bytes"] = kept
        return self

    def _save_to_state_dict(
        self, destination: dict[str, Any], prefix: str, keep_vars: bool
    ) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        if self._bytes.numel():
            destination.update({prefix + name: value for name, value in self._state().items()})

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
        names = [name for name in self._STATE_NAMES if prefix + name in state_dict]
        state = {name: state_dict.pop(prefix + name) for name in names}  # the dict is a copy
        if missing := self._missing_from(state):
            missing_keys.extend(prefix + name for name in missing)
        else:
            device = self._bytes.device
            if device.type == "meta" or local_metadata.get("assign_to_params_buffers"):
                device = max(state.values(), key=Tensor.numel).device
            try:
                self._restore(state, device)
            except Error as error:
                error_msgs.append(f"{prefix.removesuffix('.') or type(self).__name__}: {error}")
        super()._load_from_state_dict(
            state_dict, prefix, local_metadata, strict, missing_keys, unexpected_keys, error_msgs
        )
