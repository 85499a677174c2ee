"""The floats that a module gives as its `weight`."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from .._errors import Error

_ALIASES = (Tensor.data.__get__, Tensor.detach)  # type: ignore[attr-defined]
_COPIES = ("__deepcopy__", "__reduce_ex__", "__repr__", "__format__")


class ReadOnly(Tensor):
    """A copy of quantized weights. Writing it or its views would be lost, so that raises."""

    @classmethod
    def __torch_function__(
        cls,
        function: Callable[..., Any],
        types: Iterable[type],
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        if function in _ALIASES:  # `data` would have a version counter of its own
            return args[0]
        name = getattr(function, "__name__", "")
        if name in ("__set__", "requires_grad_") and isinstance(args[0], cls):
            if args[-1] is False:  # it is frozen already
                return args[0]
            raise unchangeable()
        copies = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, cls)]
        with torch._C.DisableTorchFunctionSubclass():
            if name in _COPIES:
                args = (args[0].as_subclass(Tensor), *args[1:])
            versions = [copy._version for copy in copies]
            result = function(*args, **(kwargs or {}))
            if versions != [copy._version for copy in copies]:
                raise unchangeable()
            if name in ("numpy", "__array__"):
                result.flags.writeable = result.flags.owndata

            def guarded(tensor: Tensor) -> Tensor:
                is_view = any(torch._C._is_alias_of(tensor, copy) for copy in copies)  # type: ignore[attr-defined]
                return tensor.as_subclass(cls) if is_view else tensor

            return tree_map_only(Tensor, guarded, result)


def unchangeable() -> Error:
    return Error(
        "the weight of a quantized layer can be neither changed nor trained; work on its clone(), "
        "or call qkernels.torch.dequantize(model) first, as for merging an adapter"
    )
