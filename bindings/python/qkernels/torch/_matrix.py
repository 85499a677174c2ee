"""A module whose `weight` is a packed matrix."""

from abc import abstractmethod
from collections.abc import Collection, Mapping
from functools import cache
from typing import Any, Self

import torch
from torch import Tensor, nn

from .._checkpoint import state as saved
from .._checkpoint.compressed_tensors import Scheme
from .._checkpoint.linears import is_plain_linear
from .._errors import Error, Status
from .._weights import Weights
from ._attachments import inherit, is_conv1d
from ._blocks import adopt, pack, unpack_ungated, weights_on
from ._devices import context, from_numpy
from ._module import QuantizedModule, is_offloaded
from ._operators import ops
from ._read_only import ReadOnly


class QuantizedMatrix(QuantizedModule):
    _ENTRIES = saved.NAMES
    # The layers of a transformers model have the entries of its folder, from which Trainer resumes.
    _is_compact = False
    _scheme: Scheme | None = None
    _float_class: type[nn.Module]
    _has_extra_bias = False  # one that its model's class does not make

    @property
    @abstractmethod
    def _shape(self) -> tuple[int, int]: ...

    @abstractmethod
    def _start_empty(self, n: int, k: int, like: Tensor) -> None:
        """Runs the constructor, for the device and type of `like`."""

    @classmethod
    def _in_place_of(cls, module: nn.Module, n: int, k: int, like: Tensor) -> Self:
        """An empty one, with all that the module has but its weights."""
        if (max_norm := getattr(module, "max_norm", None)) is not None:
            raise Error(f"max_norm is {max_norm}, but must be None", Status.UNSUPPORTED)
        kind: Any = type(module)
        new: Self = _new_beneath(cls, kind)
        new._start_empty(n, k, like)
        new._float_class = kind
        return inherit(new, module)

    def _as_float(self) -> nn.Module:
        module = object.__new__(self._float_class)
        nn.Module.__init__(module)
        floats = self._floats()
        module.weight = nn.Parameter(floats.T.contiguous() if is_conv1d(module) else floats, False)
        return module

    @property
    def block(self) -> Tensor:
        """The packed weights, for torch.ops.qkernels. Only this build can read them."""
        return self._buffer()

    @property
    def weight(self) -> Tensor:
        """The weights as new floats that cannot be written. Without any, a meta tensor."""
        if self._buffers["_bytes"] is None and not self._has_values():
            return torch.empty(self._shape, dtype=self.dtype, device="meta")
        if torch.compiler.is_compiling():
            return self._floats()
        with torch.inference_mode(False):  # or it would have no version counter
            floats = self._floats()
            return floats.as_subclass(ReadOnly) if type(floats) is Tensor else floats

    def _floats(self) -> Tensor:
        floats: Tensor = ops.dequantize(self._buffer(), *self._shape, self.dtype)
        return floats

    def _expect(self, scheme: Scheme) -> None:
        """Makes empty entries, which tell the tools that fill models what to look for."""
        self._scheme = scheme
        outline = saved.outline_of(scheme, *self._shape, self._is_compact)
        self._set_loose(
            {
                name: torch.empty(shape, dtype=getattr(torch, kind, self.dtype), device="meta")
                for name, (kind, shape) in outline.items()
            }
        )

    def _make_compact(self) -> None:
        if self._is_compact or (is_offloaded(self) and self._loose()):  # accelerate has the names
            return
        self._is_compact = True
        if self._has_values():
            self._buffer()
        elif self._scheme and self._scheme.group_size:
            self._expect(self._scheme)

    def _compacted(self, state: Mapping[str, Tensor]) -> dict[str, Tensor]:
        cpu = torch.device("cpu")
        layout, tensors, params = self._sources(state, cpu)
        return _entries_of(context(cpu).pack_weights(layout, tensors, **params), compact=True)

    def _adopt(self, weights: Weights, old: Tensor | None = None) -> Tensor:
        self._require_shape(weights)
        if weights.is_gated:  # which have no product without an activation
            layout, tensors, params = unpack_ungated(weights)
            weights = context(weights.device).pack_weights(layout, tensors, **params)
        block = adopt(weights, old)
        self._scheme = saved.scheme_of(weights)
        return block

    def _require_shape(self, weights: Weights) -> None:
        if weights.shape != self._shape:
            raise Error(f"the weights have shape {weights.shape}, but the layer's is {self._shape}")

    def _weights_in(self, buffer: Tensor) -> Weights:
        return weights_on(buffer)

    def _unpack(self, buffer: Tensor, like: Collection[str]) -> dict[str, Tensor]:
        compact = saved.is_compact(like) if like else self._is_compact
        return _entries_of(self._weights_in(buffer), compact)

    def _missing_from(self, state: Mapping[str, Tensor]) -> list[str]:
        compact = saved.is_compact(state) if state else self._is_compact
        return saved.missing_from(state, self._shape[1], compact)

    def _pack(
        self, state: Mapping[str, Tensor], device: torch.device, old: Tensor | None
    ) -> Tensor:
        layout, tensors, params = self._sources(state, device)
        if old is not None:  # it may be written only once the new weights are known to be good
            return self._adopt(context(device).pack_weights(layout, tensors, **params), old)
        block = pack(device, layout, tensors, params)
        self._require_shape(weights := weights_on(block))
        self._scheme = saved.scheme_of(weights)
        return block

    def _sources(
        self, state: Mapping[str, Tensor], device: torch.device
    ) -> tuple[str, dict[str, Tensor], dict[str, Any]]:
        layout, tensors, params = saved.unpacked(state, self._shape[1])
        reachable = {
            name: tensor if tensor.device == device else tensor.cpu()
            for name, tensor in tensors.items()
        }
        return layout, reachable, params

    def _weights_repr(self) -> str:
        if self._bytes is None:
            return f"scheme={self._scheme}" if self._loose() else "weights=None"
        return f"weights={weights_on(self._bytes.to(self._device))}"


def _entries_of(weights: Weights, compact: bool) -> dict[str, Tensor]:
    return {name: from_numpy(array) for name, array in saved.state_of(weights, compact).items()}


@cache
def _beneath(ours: Any, theirs: Any) -> Any:
    """A subclass that does more, as Gemma's scaled table does, goes on doing it on top of ours."""
    plain = ours._float_class
    adds_nothing = theirs.forward is plain.forward or is_plain_linear(theirs)
    if adds_nothing or not issubclass(theirs, plain):
        return ours

    def reduce(module: nn.Module, _protocol: int) -> Any:  # pickle cannot find this class by name
        return _new_beneath, (ours, theirs), module.__getstate__()  # type: ignore[no-untyped-call]

    return type(theirs.__name__, (theirs, ours), {"__reduce_ex__": reduce})


def _new_beneath(ours: type, theirs: type) -> Any:
    return object.__new__(_beneath(ours, theirs))
