"""The activations that may follow a product."""

from . import _abi
from ._errors import positive
from ._layouts import choice

ACTIVATIONS = {
    "silu": _abi.ACTIVATION_SILU,
    "gelu_tanh": _abi.ACTIVATION_GELU_TANH,
    "gelu": _abi.ACTIVATION_GELU,
    "swiglu_oai": _abi.ACTIVATION_SWIGLU_OAI,
    "relu2": _abi.ACTIVATION_RELU2,
}


def activation_fields(
    activation: str | None, alpha: float | None, limit: float | None
) -> tuple[int, float, float]:
    """The C fields of these names, in which 0 asks for the default."""
    return (
        0 if activation is None else choice(activation, "activation", ACTIVATIONS),
        0 if alpha is None else positive(alpha, "alpha"),
        0 if limit is None else positive(limit, "limit"),
    )
