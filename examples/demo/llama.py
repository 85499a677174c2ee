"""The Llama architecture, which SmolLM2 uses."""

from collections.abc import Callable

import numpy as np

from attention import Attention, split_heads
from checkpoint import Array, Checkpoint, DemoError
from linear import HEAD, Linear, MakeLinear


class Llama:
    def __init__(self, checkpoint: Checkpoint) -> None:
        checkpoint.require_setting("hidden_act", "silu")
        checkpoint.require_setting("rope_scaling", None)
        self._checkpoint = checkpoint
        setting = checkpoint.setting
        self.depth = setting("num_hidden_layers", int)
        self.max_tokens = setting("max_position_embeddings", int, 2048)
        self.vocabulary_size = setting("vocab_size", int)
        self._width = setting("hidden_size", int)
        self._inner_width = setting("intermediate_size", int)
        self._heads = setting("num_attention_heads", int)
        self._key_heads = setting("num_key_value_heads", int, self._heads)
        self._head_size = setting("head_dim", int, self._width // self._heads)
        self._epsilon = setting("rms_norm_eps", float, 1e-6)
        exponents = np.arange(0, self._head_size, 2) / self._head_size
        self._frequencies = _rope_base(checkpoint) ** -exponents

    def block_prefix(self, index: int) -> str:
        return f"model.layers.{index}."

    def embed(self, tokens: list[int], start: int) -> Array:
        table = self._checkpoint.tensor(
            "model.embed_tokens.weight", self.vocabulary_size, self._width
        )
        return table[tokens].astype(np.float32)

    def block(self, index: int, make_linear: MakeLinear) -> Callable[[Array, Attention], Array]:
        prefix, width, inner = self.block_prefix(index), self._width, self._inner_width
        q_width, kv_width = self._heads * self._head_size, self._key_heads * self._head_size

        def linear(module: str, columns: int, **rows: int) -> Linear:
            names = {f"{prefix}{module}.{part}_proj": n for part, n in rows.items()}
            fused = f"{prefix}{module}.{''.join(rows)}_proj"  # as some QuIP# folders have it
            if fused in self._checkpoint.layers:
                names = {fused: sum(rows.values())}
            matrices = [self._checkpoint.matrix(name, n, columns) for name, n in names.items()]
            return make_linear("+".join(rows), matrices, self._bias(names))

        attention_norm = self._norm(f"{prefix}input_layernorm")
        qkv = linear("self_attn", width, q=q_width, k=kv_width, v=kv_width)
        attention_out = linear("self_attn", q_width, o=width)
        mlp_norm = self._norm(f"{prefix}post_attention_layernorm")
        up_gate = linear("mlp", width, up=inner, gate=inner)
        down = linear("mlp", inner, down=width)

        def run(x: Array, attention: Attention) -> Array:
            heads = split_heads(qkv(attention_norm(x)), self._head_size)
            rotated = self._rotate(heads[: -self._key_heads], attention.length)
            queries, keys = rotated[: self._heads], rotated[self._heads :]
            x = attention_out(attention.attend(queries, keys, heads[-self._key_heads :]), addend=x)
            both = up_gate(mlp_norm(x))
            return down(both[:, :inner] * _silu(both[:, inner:]), addend=x)

        return run

    def head(self, make_linear: MakeLinear) -> Callable[[Array], Array]:
        tied = self._checkpoint.setting("tie_word_embeddings", bool, False)
        name = (
            "model.embed_tokens" if tied and "lm_head" not in self._checkpoint.layers else "lm_head"
        )
        matrix = self._checkpoint.matrix(name, self.vocabulary_size, self._width)
        norm, linear = self._norm("model.norm"), make_linear(HEAD, [matrix], None)
        return lambda x: linear(norm(x))

    def _bias(self, rows: dict[str, int]) -> Array | None:
        if not any(f"{name}.bias" in self._checkpoint.tensors for name in rows):
            return None
        return np.concatenate(
            [self._checkpoint.vector(f"{name}.bias", rows[name]) for name in rows]
        )

    def _norm(self, name: str) -> Callable[[Array], Array]:
        gain = self._checkpoint.vector(f"{name}.weight", self._width)
        return lambda x: x * gain / np.sqrt(np.vecdot(x, x)[:, None] / len(gain) + self._epsilon)

    def _rotate(self, heads: Array, start: int) -> Array:
        """Rotary positions: element i of a head is paired with element i + head_size / 2."""
        angles = np.arange(start, start + heads.shape[1])[:, None] * self._frequencies
        cos, sin = np.cos(angles).astype(np.float32), np.sin(angles).astype(np.float32)
        low, high = heads[..., : self._head_size // 2], heads[..., self._head_size // 2 :]
        return np.concatenate([low * cos - high * sin, high * cos + low * sin], axis=-1)


def _rope_base(checkpoint: Checkpoint) -> float:
    """Newer configs keep the rotary settings in an object of their own."""
    nested = checkpoint.config.get("rope_parameters") or {}
    if not isinstance(nested, dict):
        raise DemoError(f"rope_parameters in config.json is {nested!r}, but must be an object")
    rope = Checkpoint(checkpoint.config | nested, {})
    rope.require_setting("rope_type", "default")
    return rope.setting("rope_theta", float, 10000.0)


def _silu(x: Array) -> Array:
    result: Array = x * (0.5 + 0.5 * np.tanh(0.5 * x))  # unlike exp, tanh cannot overflow
    return result
