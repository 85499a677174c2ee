"""torch.ops.qkernels.matmul, which autograd, torch.func, tracers and compilers can follow."""

from math import prod
from typing import Any

import torch
from torch import Tensor
from torch._compile import _disable_dynamo
from torch.autograd import forward_ad

from . import _dense
from ._blocks import weights_on
from ._operators import ops, require_beside
from ._workspace import as_planned, workspace_for

_NAME = "qkernels::matmul"


def compute(
    x: Tensor,
    block: Tensor,
    bias: Tensor | None,
    columns: int,
    transpose: bool,
    x_precision: str | None = None,
) -> Any:
    y, weights = _new_result(x, block, bias, columns), weights_on(block)
    if x_precision is None:
        if not transpose and _dense.fits(weights, x, bias, columns):
            return _dense.multiply(weights, x, bias, y)
        return weights.matmul(x, bias, y, transpose)
    if transpose:  # x is never rounded, and a plan would lack the room for a bias
        return weights.matmul(x, bias, y, transpose, x_precision=x_precision)
    options: dict[str, Any] = {"x_precision": x_precision}
    workspace = workspace_for(weights, block.device, prod(x.shape[:-1]), x.dtype, **options)
    return weights.matmul(as_planned(x), bias, y, workspace=workspace, **options)


def _new_result(x: Tensor, block: Tensor, bias: Tensor | None, columns: int, *_: Any) -> Tensor:
    require_beside(block, x, bias)
    return x.new_empty(size=(*x.shape[:-1], columns))


class _Product(torch.autograd.Function):
    """The operator's rules for autograd and torch.func. Derivatives ignore any rounding of x."""

    @staticmethod
    def forward(
        x: Tensor,
        block: Tensor,
        bias: Tensor | None,
        columns: int,
        transpose: bool,
        x_precision: str | None = None,
    ) -> Any:
        with torch._C._AutoDispatchBelowAutograd():
            return ops.matmul(x, block, bias, columns, transpose, x_precision)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        x, block, bias, ctx.y_columns, ctx.transpose, _ = inputs
        ctx.x_columns, ctx.bias_dtype = x.shape[-1], None if bias is None else bias.dtype
        ctx.save_for_backward(block)
        ctx.save_for_forward(block)

    @staticmethod
    def backward(ctx: Any, y_gradient: Tensor) -> tuple[Tensor | None, ...]:
        x_gradient = bias_gradient = None
        if ctx.needs_input_grad[0]:
            (block,) = ctx.saved_tensors
            x_gradient = ops.matmul(y_gradient, block, None, ctx.x_columns, not ctx.transpose)
        if ctx.bias_dtype and ctx.needs_input_grad[2]:
            bias_gradient = y_gradient.reshape(-1, ctx.y_columns).sum(0, dtype=ctx.bias_dtype)
        return x_gradient, None, bias_gradient, None, None, None

    @staticmethod
    def jvp(ctx: Any, x_tangent: Tensor, _block: None, bias_tangent: Tensor, *_: None) -> Any:
        (block,) = ctx.saved_tensors
        return ops.matmul(x_tangent, block, bias_tangent, ctx.y_columns, ctx.transpose)

    @staticmethod
    def vmap(info: Any, dims: tuple[int | None, ...], *arguments: Any) -> tuple[Tensor, int]:
        x, *others = arguments
        if dims[0] is not None and dims[1] is None and dims[2] is None:
            return ops.matmul(x.movedim(dims[0], 0), *others), 0

        def member(index: int) -> list[Any]:
            pairs = zip(arguments, dims, strict=True)
            return [value if dim is None else value.select(dim, index) for value, dim in pairs]

        return torch.stack([ops.matmul(*member(index)) for index in range(info.batch_size)]), 0


def is_watched(x: Tensor, *others: Tensor | None) -> bool:
    """Whether a product needs the dispatcher: for autograd, a compiler, a tracer or a transform."""
    return (
        torch.compiler.is_compiling()
        or type(x) is not Tensor
        or has_derivative(x, *others)
        or torch._C._are_functorch_transforms_active()
        or torch._C._len_torch_dispatch_stack() > 0
        or torch._C._is_torch_function_mode_enabled()
        or torch._C._is_tracing()
    )


def has_derivative(*inputs: Tensor | None) -> bool:
    return forward_ad._current_level >= 0 or (
        torch.is_grad_enabled() and any(one is not None and one.requires_grad for one in inputs)
    )


def _differentiable(x: Tensor, block: Tensor, bias: Tensor | None, *rest: Any) -> Any:
    return (_Product.apply if has_derivative(x, bias) else _Product.forward)(x, block, bias, *rest)


# By hand, since torch.library.custom_op has no forward mode and silently drops tangents.
torch.library.define(
    _NAME,
    "(Tensor x, Tensor block, Tensor? bias, SymInt columns, bool transpose,"
    " str? x_precision=None) -> Tensor",
    tags=torch.Tag.pt2_compliant_tag,
)
torch.library.impl(_NAME, "default", _disable_dynamo(compute))
torch.library.impl(_NAME, "Autograd", _differentiable)
# torch.func can follow a Function only from above its own dispatch.
torch.library.impl(_NAME, "FuncTorchDynamicLayerFrontMode", _Product.apply)
torch.library.register_fake(_NAME, _new_result)
