"""The floats that a module gives as its `weight`."""

from collections.abc import Callable, Iterable
from typing import Any

from torch import Tensor

from .._errors import Error
from ._watched import Watched


class ReadOnly(Watched):
    """A copy of quantized weights. Writing it or its views would be lost, so that raises."""

    def _written(self, operands: list[Tensor]) -> None:
        raise unchangeable()

    @classmethod
    def __torch_function__(
        cls,
        function: Callable[..., Any],
        types: Iterable[type],
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        name = getattr(function, "__name__", "")
        if name in ("__set__", "requires_grad_") and isinstance(args[0], cls):
            if args[-1] is False:  # it is frozen already
                return args[0]
            raise unchangeable()
        return super().__torch_function__(function, types, args, kwargs)


def unchangeable() -> Error:
    return Error(
        "the weight of a quantized layer can be neither changed nor trained; work on its clone(), "
        "or call qkernels.torch.dequantize(model) first, as for merging an adapter"
    )
