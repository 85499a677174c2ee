"""torch.ops.qkernels.moe, and the blocks of experts that it takes."""

from math import prod
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from .._errors import Error, Status
from .._experts.experts import Experts
from ._activations import Activation
from ._blocks import allocate, attach, handle_on
from ._devices import context
from ._faults import report_earlier_faults
from ._operators import ops, require_beside
from ._workspace import as_planned, workspace_for


def experts_on(block: Tensor, batch_invariant: bool = False) -> Experts:
    return handle_on(Experts, block, batch_invariant)


def pack_experts(device: torch.device, layout: str, keywords: dict[str, Any]) -> Tensor:
    """Packs straight into a new block."""
    ctx = context(device)
    size = ctx.query_experts_sizes(ctx.plan_experts(layout, **keywords)).block_size
    ctx.pack_experts(layout, block=(block := allocate(size, device)), **keywords)
    attach(Experts, block, early_reads=True)  # packing is complete
    return block


def compute(
    x: Tensor,
    ids: Tensor,
    weights: Tensor,
    block: Tensor,
    expert_map: Tensor | None = None,
    batch_invariant: bool = False,
    x_precision: str | None = None,
) -> Tensor:
    if forward_ad._current_level >= 0:  # a custom operator would drop the tangents
        raise Error("quantized experts have no forward-mode derivative", Status.UNSUPPORTED)
    report_earlier_faults(block)
    y = _new_result(x, ids, weights, block, expert_map)
    experts, (*tokens, top_k) = experts_on(block, batch_invariant), ids.shape
    places = 0 if expert_map is None else len(expert_map)
    call = prod(tokens), top_k, x.dtype
    room = workspace_for(experts, block.device, *call, map_length=places, x_precision=x_precision)
    experts(as_planned(x), ids, weights, y, expert_map, workspace=room, x_precision=x_precision)
    return y


def _new_result(
    x: Tensor,
    ids: Tensor,
    weights: Tensor,
    block: Tensor,
    expert_map: Tensor | None = None,
    batch_invariant: bool = False,
    x_precision: str | None = None,
) -> Tensor:
    require_beside(block, x, ids, weights, expert_map)
    return x.new_empty(x.shape)


@torch.library.custom_op("qkernels::moe_backward", mutates_args=())
def _moe_backward(
    y_gradient: Tensor,
    x: Tensor,
    ids: Tensor,
    weights: Tensor,
    block: Tensor,
    expert_map: Tensor | None,
) -> tuple[Tensor, Tensor]:
    """The gradients of x and the weights. It dequantizes one expert at a time, and waits."""
    experts = experts_on(block)
    form, top_k = experts.format, ids.shape[-1]
    activation, gated = Activation(form.activation, form.alpha, form.limit), form.up.n > form.down.k
    biases = {name: torch.from_numpy(one).to(x.device) for name, one in experts.biases().items()}
    ids = ids.flatten()
    if expert_map is not None:
        is_mapped = (ids >= 0) & (ids < len(expert_map))
        ids = torch.where(is_mapped, expert_map[ids * is_mapped], -1)
    tokens, gradients = (one.reshape(-1, form.down.n).float() for one in (x, y_gradient))
    x_gradient, weights_gradient = tokens.new_zeros(tokens.shape), tokens.new_zeros(ids.shape)

    for index in set(ids.tolist()).intersection(range(len(experts))):
        up, down = (
            matrix.dequantize(out=tokens.new_empty(matrix.shape))
            for matrix in (experts.weights(index, "up"), experts.weights(index, "down"))
        )
        *up_bias, down_bias = [bias[index] for bias in biases.values()] or [down.new_zeros(())]
        choices = (ids == index).nonzero()[:, 0]
        rows, gradient = tokens[choices // top_k], gradients[choices // top_k]
        weight = weights.flatten()[choices, None].float()
        sums = (weight * rows if form.weight_on == "input" else rows) @ up.T
        sums += torch.cat(up_bias) if up_bias else 0
        of_input = activation.backward(gradient @ down, sums, gated) @ up
        x_gradient.index_add_(0, choices // top_k, weight * of_input)
        if form.weight_on == "input":
            weights_gradient[choices] = (of_input * rows).sum(-1)
        else:
            outputs = activation.apply(sums, gated) @ down.T + down_bias
            weights_gradient[choices] = (outputs * gradient).sum(-1)
    return x_gradient.view_as(x).to(x), weights_gradient.view_as(weights).to(weights)


def _new_gradients(_gradient: Tensor, x: Tensor, _ids: Tensor, weights: Tensor, *_: Any) -> Any:
    return x.new_empty(x.shape), weights.new_empty(weights.shape)


def _save_inputs(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:5])


def _backward(ctx: Any, y_gradient: Tensor) -> tuple[Tensor | None, ...]:
    x_gradient, weights_gradient = ops.moe_backward(y_gradient, *ctx.saved_tensors)
    return x_gradient, None, weights_gradient, None, None, None, None


_moe = torch.library.custom_op("qkernels::moe", compute, mutates_args=())
_moe.register_fake(_new_result)
_moe.register_autograd(_backward, setup_context=_save_inputs)
_moe_backward.register_fake(_new_gradients)
