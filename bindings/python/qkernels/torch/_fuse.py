"""Runs a decoder layer of transformers as four products and attention."""

import sys
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn
from torch.nn.modules import module as hooks

from .._errors import Error, Status
from .._matmul import shared_precision
from ._attention import config_for_call, register_attention
from ._blocks import is_captured
from ._fused_matmul import fused_matmul
from ._joined import JoinedLinear, join, shared_block
from ._linear import Linear

# Their decoder layers, norms and dense MLPs are the same code under other names.
_FAMILIES = ("Llama", "Mistral", "Qwen2", "Qwen2Moe", "Qwen3", "Qwen3Moe")
_ACTIVATIONS = {
    "SiLU": "silu",
    "SiLUActivation": "silu",
    "GELUActivation": "gelu",
    "GELUTanh": "gelu_tanh",
    "NewGELUActivation": "gelu_tanh",
    "ReLUSquaredActivation": "relu2",
}
_QKV, _GATE_UP = ("q_proj", "k_proj", "v_proj"), ("gate_proj", "up_proj")
_HOOK = "qkernels.fuse"


def fuse(model: nn.Module) -> dict[str, str]:
    """Joins the projections, norms, activations and residuals of its decoder layers, for inference.

    It knows the Llama, Mistral and Qwen families. It returns the name of each module that it left
    alone, with the reason. The model's state_dict() stays the same.
    """
    layers = {name: one for name, one in model.named_modules() if _family_of(type(one))}
    if not layers:
        raise Error(
            f"this {type(model).__name__} has no decoder layer of {', '.join(_FAMILIES)}",
            Status.UNSUPPORTED,
        )
    left = {}
    for name, layer in layers.items():
        if "forward" in vars(layer):
            left[name] = "it has a forward of its own, as when accelerate places it"
            continue
        if not isinstance(layer, _FusedLayer):
            kind: Any = type(layer)
            layer.__class__ = _fused_class(kind)
        assert isinstance(layer, _FusedLayer)
        layer._load_state_dict_post_hooks[_HOOK] = _after_loading  # type: ignore[index]
        left |= {f"{name}.{part}".lstrip("."): why for part, why in layer._arrange().items()}
    return left


def unfuse(model: nn.Module) -> None:
    """Undoes `fuse`, so that the model can be trained."""
    for module in model.modules():
        if isinstance(module, JoinedLinear):
            module.separate()
        elif isinstance(module, _FusedLayer):
            del module._load_state_dict_post_hooks[_HOOK]  # type: ignore[arg-type]
            module.__class__ = module._unfused


class _FusedLayer(nn.Module):
    """Hooks and adapters may come at any time, so each call looks at what it can skip."""

    _unfused: ClassVar[Any]
    _attention: ClassVar[Any]
    _mlp: ClassVar[Any]
    _norm: ClassVar[Any]
    self_attn: Any
    mlp: Any
    input_layernorm: Any
    post_attention_layernorm: Any

    def forward(
        self,
        hidden_states: Tensor,
        attention_mask: Tensor | None = None,
        position_ids: Tensor | None = None,
        past_key_values: Any = None,
        use_cache: bool | None = False,
        position_embeddings: tuple[Tensor, Tensor] | None = None,
        **kwargs: Any,
    ) -> Any:
        attended = self._attend(
            hidden_states,
            attention_mask=attention_mask,
            position_ids=position_ids,
            past_key_values=past_key_values,
            use_cache=use_cache,
            position_embeddings=position_embeddings,
            **kwargs,
        )
        return self._feed_forward(attended)

    def _attend(self, x: Tensor, **kwargs: Any) -> Any:
        attention, norm = self.self_attn, self.input_layernorm
        is_joined = not self._attention_obstacle() and _are_joined(attention, _QKV)
        if not is_joined or kwargs.get("output_attentions", attention.config.output_attentions):
            return x + attention(hidden_states=norm(x), **kwargs)[0]
        layers = [attention._modules[name] for name in _QKV]
        qkv = _after_norm(norm, x, layers, None, layers[0]._block_rows, None)
        # Joined biases would take a copy in each call, where a compiler adds these for nothing.
        q, k, v = (_plus_bias(qkv[..., layer._rows], layer.bias) for layer in layers)
        projected = _Projected(attention, q, k, v, x, kwargs["attention_mask"])
        return self._attention.forward(projected, x, **kwargs)[0]

    def _feed_forward(self, x: Tensor) -> Any:
        mlp, norm = self.mlp, self.post_attention_layernorm
        if self._mlp_obstacle() or not _are_joined(mlp, _GATE_UP):
            return x + mlp(norm(x))
        gate, up, activation = mlp.gate_proj, mlp.up_proj, _ACTIVATIONS[type(mlp.act_fn).__name__]
        bias = _joined_bias(gate, up)
        inner = _after_norm(norm, x, [gate, up], bias, up.out_features, activation)
        return _plus_residual(mlp.down_proj, inner, x)

    def _attention_obstacle(self) -> str | None:
        return (
            _obstacle(self, ["input_layernorm"], [self._norm])
            or _obstacle(self, ["self_attn"], [self._attention])
            or _obstacle(self.self_attn, _QKV, [Linear, JoinedLinear])
        )

    def _mlp_obstacle(self) -> str | None:
        if why := (
            _obstacle(self, ["post_attention_layernorm"], [self._norm])
            or _obstacle(self, ["mlp"], [self._mlp])
            or _obstacle(self.mlp, _GATE_UP, [Linear, JoinedLinear])
        ):
            return why
        kind = type(self.mlp.act_fn)
        return _obstacle(self.mlp, ["act_fn"], [kind] if kind.__name__ in _ACTIVATIONS else [])

    def _arrange(self, may_move: Callable[[Tensor], bool] = lambda _: True) -> dict[str, str]:
        """Joins what can be joined, separates the rest, and says why."""
        left = {}
        for name, names, last, obstacle in (
            ("self_attn", _QKV, "o_proj", self._attention_obstacle()),
            ("mlp", _GATE_UP, "down_proj", self._mlp_obstacle()),
        ):
            parent = getattr(self, name)
            if not all(map(may_move, parent.buffers())):
                continue
            if why := obstacle or _try_to_join(parent, names):
                left[name] = why
                for module in parent.modules():
                    if isinstance(module, JoinedLinear):
                        module.separate()
            elif why := _obstacle(parent, [last], [Linear]):
                left[f"{name}.{last}"] = why
        return left

    def _rearrange(self) -> None:
        """After its layers may have got blocks of their own. A CUDA graph keeps its addresses."""
        self._arrange(may_move=lambda buffer: not is_captured(buffer))

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        super()._apply(fn, recurse)  # type: ignore[no-untyped-call]
        self._rearrange()
        return self

    def __reduce_ex__(self, protocol: object) -> Any:
        return _new_layer, (self._unfused,), self.__getstate__()  # type: ignore[no-untyped-call]

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        self._rearrange()


class _Projected:
    """An attention module as its own forward is to see it, with the projections already made."""

    def __init__(
        self, attention: Any, q: Tensor, k: Tensor, v: Tensor, residual: Tensor, mask: Tensor | None
    ) -> None:
        self._attention, self.config = attention, config_for_call(attention, residual, mask)
        self.q_proj, self.k_proj, self.v_proj = (lambda _: q), (lambda _: k), (lambda _: v)
        self.o_proj = lambda x: _plus_residual(attention.o_proj, x, residual)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._attention, name)


def _are_joined(parent: Any, names: Sequence[str]) -> bool:
    layers = [parent._modules[name] for name in names]
    for layer in layers:
        layer._buffer()  # as its own call would
    return shared_block(layers) is not None


def _after_norm(
    norm: Any,
    x: Tensor,
    joined: Sequence[Any],
    bias: Tensor | None,
    columns: int,
    activation: str | None,
) -> Tensor:
    return fused_matmul(
        x,
        joined[0]._buffers["_bytes"],
        bias,
        columns,
        norm_gain=norm.weight,
        norm_eps=norm.variance_epsilon,
        activation=activation,
        x_precision=shared_precision(joined),
    )


def _plus_residual(layer: Any, x: Tensor, residual: Tensor) -> Any:
    if type(layer) is not Linear or _attachment(layer):
        return residual + layer(x)
    block, columns = layer._buffer(), layer.out_features
    return fused_matmul(x, block, layer.bias, columns, residual, x_precision=layer.x_precision)


def _plus_bias(y: Tensor, bias: Tensor | None) -> Tensor:
    return y if bias is None else y + bias.to(y.dtype)


def _joined_bias(gate: Any, up: Any) -> Tensor | None:
    if gate.bias is None and up.bias is None:
        return None
    zeros = torch.zeros_like(up.bias if gate.bias is None else gate.bias)
    return torch.cat([zeros if bias is None else bias for bias in (gate.bias, up.bias)])


def _obstacle(parent: nn.Module, names: Sequence[str], kinds: Sequence[type]) -> str | None:
    """Why these children must be called, if they must."""
    for name in names:
        child = parent._modules[name]
        assert child is not None
        if type(child) not in kinds:
            return f"{name} {_unknown_kind(child)}"
        if attachment := _attachment(child):
            return f"{name} has {attachment}"
    return None


def _unknown_kind(module: nn.Module) -> str:
    if type(module) is nn.Linear:
        return "is not quantized"
    return "has an adapter" if "base_layer" in module._modules else f"is a {type(module).__name__}"


def _attachment(module: nn.Module) -> str | None:
    if "forward" in module.__dict__:
        return "a forward of its own"
    if module._forward_pre_hooks or hooks._global_forward_pre_hooks or hooks._global_forward_hooks:
        return "hooks"
    for hook in module._forward_hooks.values():
        # transformers leaves these for good. On attention they serve only output_attentions.
        if getattr(hook, "__name__", "") != "output_capturing_hook":
            return "hooks"
    return None


def _try_to_join(parent: nn.Module, names: Sequence[str]) -> str | None:
    layers = [getattr(parent, name) for name in names]
    try:
        if shared_block(layers) is None:
            join(layers, gated=names == _GATE_UP)
    except Error as error:
        return f"{', '.join(names)} cannot be joined: {error}"
    return None


def _after_loading(layer: _FusedLayer, _keys: object) -> None:
    layer._rearrange()


def _family_of(kind: type) -> str | None:
    kind = getattr(kind, "_unfused", kind)
    family = kind.__name__.removesuffix("DecoderLayer")
    return family if family in _FAMILIES and kind.__module__.startswith("transformers.") else None


@cache
def _fused_class(kind: Any) -> type:
    """It keeps the name, by which transformers knows the modules that must stay on one device."""
    register_attention()
    source, family = sys.modules[kind.__module__], _family_of(kind)
    parts = {"_attention": "Attention", "_mlp": "MLP", "_norm": "RMSNorm"}
    known = {name: getattr(source, f"{family}{ending}") for name, ending in parts.items()}
    return type(kind.__name__, (_FusedLayer, kind), known | {"_unfused": kind})


def _new_layer(kind: type) -> Any:
    return object.__new__(_fused_class(kind))
