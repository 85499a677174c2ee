"""What packed weights and packed experts have in common: a handle on one block."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from ctypes import c_void_p
from dataclasses import dataclass
from typing import ClassVar, Generic, Self, TypeVar

import numpy as np

from . import _abi
from ._arrays.attached import Attached
from ._arrays.frameworks import view_of
from ._arrays.streams import Stream, choose_stream
from ._arrays.view import Array, View, location_name
from ._blocks import attachable, offer_block
from ._device import Device
from ._errors import Error
from ._layouts import name_of
from ._library import Handle, check
from ._matmul import X_PRECISIONS

Form = TypeVar("Form")


@dataclass(frozen=True)
class Plan:
    """What a product would do. Kernel names are for people, and change between releases."""

    kernel: str
    launches: int
    workspace_size: int
    x_precision: str | None = None  # what x would be rounded to


class Packed(ABC, Generic[Form]):
    _destroy: ClassVar[Callable[[int], object]]

    def __init__(
        self,
        device: Device,
        pointer: c_void_p,
        block: View | None = None,
        block_flags: int = 0,
        form: Form | None = None,
    ) -> None:
        """Takes over a new handle. Without a `block`, the handle owns one."""
        kind = type(self)  # or the handle would be freed only with a cycle

        def attach_again() -> Handle:
            assert block
            try:
                moved = kind._attach(device, block, block_flags, choose_stream(None, block.array))
            except Error as error:
                raise Error(f"the block's storage has moved, and {error}", error.status) from None
            handle = Handle(moved, kind._destroy)
            if kind._format_of(device, handle) != found:
                things = kind.__name__.lower()
                raise Error(f"the block now holds {things} of another format; attach it again")
            return handle

        first = Handle(pointer, kind._destroy)
        self._device, self._block = device, block
        self._attached = Attached(attach_again, block, first=first)
        self._format = found = form or self._format_of(device, first)
        self._block_size = self._block_of(first)[1]

    @classmethod
    def _made_by(
        cls,
        function: Callable[..., int],
        device: Device,
        args: _abi.PackArgs | _abi.QuantizeArgs | _abi.ExpertsArgs,
        block: Array | None,
        early_reads: bool,
        stream: int,
        form: Form | None = None,
    ) -> Self:
        view, result = offer_block(device, args, block, early_reads, stream), c_void_p()
        check(function(device.context.address, args, stream, result))
        return cls(device, result, view, args.block_flags, form)

    @classmethod
    def _on_block(
        cls,
        device: Device,
        block: Array,
        in_place: bool | None,
        early_reads: bool,
        form: Form | None,
        stream: Stream | None,
    ) -> Self:
        chosen = choose_stream(stream, block)
        view, flags = attachable(device, block, in_place, early_reads, chosen)
        return cls(device, cls._attach(device, view, flags, chosen, form), view, flags, form)

    @staticmethod
    @abstractmethod
    def _attach(
        device: Device, block: View, flags: int, stream: int, form: Form | None = None
    ) -> c_void_p: ...

    @staticmethod
    @abstractmethod
    def _format_of(device: Device, handle: Handle) -> Form: ...

    @staticmethod
    @abstractmethod
    def _block_of(handle: Handle) -> tuple[int, int]:
        """Its address and size."""

    @property
    def nbytes(self) -> int:
        """The size of the packed block."""
        return self._block_size

    @property
    def format(self) -> Form:
        """For packing and attaching. Blocks of equal formats can replace each other."""
        return self._format

    @property
    def device(self) -> str:
        """The device of the context that made them."""
        return location_name(self._device.location)

    def copy_block(self, out: Array | None = None, stream: Stream | None = None) -> Array:
        """Copies the packed block into `out`, or a new numpy array, for a Context to attach.

        Only this build of the library can use the copy, so never store it.
        """
        handle = self._attached.handle()
        address, size = self._block_of(handle)
        if out is None:
            out = np.empty(size, np.uint8)
        chosen = choose_stream(stream, out)
        view = view_of(out, "out", chosen)
        view.require_writable()
        if view.strides is not None or view.nbytes < size:
            raise Error(f"out must be contiguous and hold at least {size} bytes")
        self._device.require_reachable(view)
        view.note_write()
        self._device.copy(view.address, address, size, chosen)
        self._device.wait(chosen)
        return out

    def _plan(self, function: Callable[..., int], args: _abi.GemmArgs | _abi.MoeArgs) -> Plan:
        handle, plan = self._attached.handle(), _abi.GemmPlan()
        check(function(handle.address, args, plan))
        used = name_of(plan.x_precision, X_PRECISIONS)
        return Plan(plan.kernel.decode(), plan.launches, plan.workspace_size, used)
