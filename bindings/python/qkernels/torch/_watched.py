"""Copies of packed values. A write to one would be lost, unless somebody acted on it."""

from collections.abc import Callable, Iterable
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

_PLAIN = ("__reduce_ex__", "__repr__", "__format__")


class Watched(Tensor):
    """Notices each write to itself or to a view. Its clones and pickles are ordinary tensors."""

    def _written(self, operands: list[Tensor]) -> None:
        raise NotImplementedError

    @classmethod
    def __torch_function__(
        cls,
        function: Callable[..., Any],
        types: Iterable[type],
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        name = getattr(function, "__name__", "")
        operands = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, Tensor)]
        watched = [operand for operand in operands if isinstance(operand, Watched)]
        with torch._C.DisableTorchFunctionSubclass():
            if name == "__deepcopy__":
                return args[0].detach().clone()
            if name in _PLAIN:
                args = (args[0].as_subclass(Tensor), *args[1:])
            run = _receive if _may_receive(function) else _call
            result, written = run(lambda: function(*args, **(kwargs or {})), watched)
            if name in ("numpy", "__array__"):
                result.flags.writeable = result.flags.owndata

            def watch_views(tensor: Tensor) -> Tensor:
                base = next((one for one in watched if torch._C._is_alias_of(tensor, one)), None)  # type: ignore[attr-defined]
                if base is None or isinstance(tensor, Watched):
                    return tensor
                view = tensor.as_subclass(type(base))
                vars(view).update(vars(base))
                return view

            result = tree_map_only(Tensor, watch_views, result)
        for tensor in written:
            tensor._written(operands)
        return result


def _call(function: Callable[[], Any], watched: list[Watched]) -> tuple[Any, list[Watched]]:
    before = [(tensor, tensor._version) for tensor in watched]
    return function(), [tensor for tensor, version in before if tensor._version != version]


def _may_receive(function: Callable[..., Any]) -> bool:
    is_collective = getattr(function, "__module__", "") == "torch.distributed.distributed_c10d"
    return is_collective and not function.__name__.endswith("send")


def _receive(function: Callable[[], Any], watched: list[Watched]) -> tuple[Any, list[Watched]]:
    """torch.distributed leaves version counters alone."""
    before = [(tensor, tensor.clone()) for tensor in watched]
    if isinstance(result := function(), torch.distributed.Work):
        result.wait()
    return result, [tensor for tensor, values in before if not tensor.equal(values)]


@cache
def watch_collectives() -> None:
    """Before PyTorch 2.13, these do not tell a subclass of Tensor that they write it."""
    if torch.distributed.is_available() and torch.__version__ < "2.13":
        for name in ("broadcast", "scatter", "recv"):
            group = torch.distributed.ProcessGroup
            setattr(group, name, _telling(getattr(group, name)))


def _telling(method: Callable[..., Any]) -> Callable[..., Any]:
    def receive(*args: Any, **kwargs: Any) -> Any:
        if not (watched := [leaf for leaf in tree_leaves(args) if isinstance(leaf, Watched)]):
            return method(*args, **kwargs)
        work, written = _receive(lambda: method(*args, **kwargs), watched)
        for tensor in written:
            tensor._written([])
        return work

    return receive
