"""transformers' modules of float experts, which stack each projection in one parameter."""

from dataclasses import dataclass
from typing import Any

import torch

from .._arrays.view import Array
from ._activations import NAMES, Activation

_FLAGS = ("has_gate", "has_bias", "is_transposed")  # which its decorator sets on each


@dataclass(frozen=True)
class Stacks:
    """How such a module holds its experts, and what it computes."""

    count: int
    hidden_size: int
    width: int
    activation: Activation
    gated: bool = True
    has_bias: bool = False
    interleaved: bool = False
    transposed: bool = False
    is_unrouted: bool = False  # Llama 4 gives each expert every token, times its weight or 0

    @property
    def names(self) -> tuple[str, str]:
        """Of the two stacks. Their biases add "_bias"."""
        return "gate_up_proj" if self.gated else "up_proj", "down_proj"

    @property
    def shapes(self) -> dict[str, tuple[int, int]]:
        """(N, K) of each projection."""
        up = self.width, self.hidden_size
        return {**({"gate": up} if self.gated else {}), "up": up, "down": up[::-1]}

    def split(self, name: str, stack: Array) -> dict[str, Array]:
        """Views of a stack or its bias, for each projection in it: [count, N, K] or [count, N]."""
        if self.transposed and stack.ndim == 3:
            stack = stack.swapaxes(1, 2)
        if not name.startswith("gate_up_proj"):
            return {name.partition("_")[0]: stack}
        if self.interleaved:
            return {"gate": stack[:, ::2], "up": stack[:, 1::2]}
        return {"gate": stack[:, : self.width], "up": stack[:, self.width :]}

    def parameter_shapes(self) -> dict[str, tuple[int, ...]]:
        shapes: dict[str, tuple[int, ...]] = {}
        up = self.width * (1 + self.gated), self.hidden_size
        for name, (n, k) in zip(self.names, (up, self.shapes["down"]), strict=True):
            shapes[name] = (self.count, k, n) if self.transposed else (self.count, n, k)
            if self.has_bias:
                shapes[f"{name}_bias"] = self.count, n
        return shapes


def stacks_of(module: Any) -> Stacks | None:
    """None for any other module, and for experts that the library cannot compute."""
    is_unrouted = type(module).__name__ == "Llama4TextExperts"
    flags = [getattr(module, "__dict__", {}).get(flag) for flag in _FLAGS]
    if None in flags and not is_unrouted:
        return None
    gated, has_bias, transposed = (True, False, True) if is_unrouted else map(bool, flags)
    shapes = {name: tuple(tensor.shape) for name, tensor in module.named_parameters()}
    down = shapes.get("down_proj", ())
    if len(down) != 3 or not (found := _recognize(module, gated and not is_unrouted)):
        return None
    (activation, interleaved), (hidden_size, width) = found, down[:0:-1] if transposed else down[1:]
    kind = gated, has_bias, interleaved, transposed, is_unrouted
    stacks = Stacks(down[0], hidden_size, width, activation, *kind)
    return stacks if stacks.parameter_shapes() == shapes else None


def _recognize(module: Any, gated: bool) -> tuple[Activation, bool] | None:
    """Its activation, and whether gate and up are interleaved.

    Families override the activation's method, and use the same attributes in different ways, so
    each candidate is tried on sums that pass any limit.
    """
    if any(True for child in module.children() for _ in child.parameters()):
        return None
    alpha, limit = (
        getattr(module, name, None) or getattr(module, f"swiglu_{name}", None)
        for name in ("alpha", "limit")
    )
    magnitudes = torch.logspace(-2, 3, 64, dtype=torch.float64, device="cpu")
    gate = torch.cat([magnitudes, -magnitudes])
    sums = torch.cat([gate, gate.roll(37)])[None]
    orders = {False: sums, True: sums.view(2, -1).T.reshape(1, -1)}
    for interleaved, given in orders.items():
        found = module._apply_gate(given) if gated else module.act_fn(sums)
        for name in NAMES if gated else NAMES[:-1]:
            for own_limit in (limit, None) if gated else (None,):
                candidate = Activation(name, alpha if name == "swiglu_oai" else None, own_limit)
                if torch.allclose(found, candidate.apply(sums, gated), rtol=1e-6, atol=1e-7):
                    return candidate, interleaved
    return None
