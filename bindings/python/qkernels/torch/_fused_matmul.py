"""torch.ops.qkernels.fused_matmul: a product with all its options, for inference."""

from math import prod
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch._compile import _disable_dynamo

from .._errors import Error
from ._blocks import weights_on
from ._matmul import has_derivative, is_watched
from ._operators import ops, require_beside
from ._workspace import as_planned, workspace_for

_NAME = "qkernels::fused_matmul"


def fused_matmul(
    x: Tensor,
    block: Tensor,
    bias: Tensor | None,
    columns: int,
    addend: Tensor | None = None,
    norm_gain: Tensor | None = None,
    **options: Any,
) -> Tensor:
    """The operator, but without the dispatcher where nothing needs that."""
    run = ops.fused_matmul if is_watched(x, bias, addend, norm_gain) else _compute
    y: Tensor = run(x, block, bias, columns, addend, norm_gain, **options)
    return y


def _compute(
    x: Tensor,
    block: Tensor,
    bias: Tensor | None,
    columns: int,
    addend: Tensor | None = None,
    norm_gain: Tensor | None = None,
    *,
    norm_eps: float | None = None,
    activation: str | None = None,
    alpha: float | None = None,
    limit: float | None = None,
    x_precision: str | None = None,
    batch_invariant: bool = False,
) -> Any:
    y = _new_result(x, block, bias, columns, addend, norm_gain)
    weights, m = weights_on(block, batch_invariant), prod(x.shape[:-1])
    workspace = workspace_for(
        weights,
        block.device,
        m,
        x.dtype,
        out_dtype=y.dtype,
        norm=norm_gain is not None,
        activation=activation,
        x_precision=x_precision,
    )
    return weights.matmul(
        as_planned(x),
        bias,
        y,
        addend=as_planned(addend),
        workspace=workspace,
        norm_gain=as_planned(norm_gain),
        norm_eps=norm_eps,
        activation=activation,
        alpha=alpha,
        limit=limit,
        x_precision=x_precision,
    )


def _new_result(
    x: Tensor,
    block: Tensor,
    bias: Tensor | None,
    columns: int,
    addend: Tensor | None = None,
    norm_gain: Tensor | None = None,
    **_: Any,
) -> Tensor:
    require_beside(block, x, bias, addend, norm_gain)
    return (x if addend is None else addend).new_empty(size=(*x.shape[:-1], columns))


def _refuse(*_: Any, **__: Any) -> NoReturn:
    raise Error(
        "a fused product has no derivative and no rules for torch.func; run it under "
        "torch.no_grad(), or call qkernels.torch.unfuse(model) to train"
    )


class _WithoutDerivative(torch.autograd.Function):
    """A model may be called with gradients enabled, as long as none is asked for."""

    @staticmethod
    def forward(options: dict[str, Any], *arguments: Any) -> Any:
        with torch._C._AutoDispatchBelowAutograd():
            return ops.fused_matmul(*arguments, **options)

    @staticmethod
    def setup_context(*_: Any) -> None: ...

    backward = jvp = staticmethod(_refuse)


def _refusing_derivatives(*arguments: Any, **options: Any) -> Any:
    is_needed = has_derivative(*(one for one in arguments if isinstance(one, Tensor)))
    run = _WithoutDerivative.apply if is_needed else _WithoutDerivative.forward
    return run(options, *arguments)


torch.library.define(
    _NAME,
    "(Tensor x, Tensor block, Tensor? bias, SymInt columns, Tensor? addend=None,"
    " Tensor? norm_gain=None, *, float? norm_eps=None, str? activation=None, float? alpha=None,"
    " float? limit=None, str? x_precision=None, bool batch_invariant=False) -> Tensor",
    tags=torch.Tag.pt2_compliant_tag,
)
torch.library.impl(_NAME, "default", _disable_dynamo(_compute))
torch.library.impl(_NAME, "Autograd", _refusing_derivatives)
torch.library.impl(_NAME, "FuncTorchDynamicLayerFrontMode", _refuse)
torch.library.register_fake(_NAME, _new_result)
