"""The GPT-2 architecture."""

import math
from collections.abc import Callable

import numpy as np

from attention import Attention, split_heads
from checkpoint import Array, Checkpoint, DemoError
from linear import HEAD, Linear, MakeLinear


class Gpt2:
    def __init__(self, checkpoint: Checkpoint) -> None:
        checkpoint.require_setting("activation_function", "gelu_new")
        checkpoint.require_setting("scale_attn_weights", True)
        checkpoint.require_setting("scale_attn_by_inverse_layer_idx", False)
        checkpoint.require_setting("tie_word_embeddings", True)
        self._checkpoint = checkpoint
        setting = checkpoint.setting
        self.depth = setting("n_layer", int)
        self.max_tokens = setting("n_positions", int)
        self.vocabulary_size = setting("vocab_size", int)
        self._width = setting("n_embd", int)
        self._inner_width = setting("n_inner", int, 4 * self._width)
        self._head_size, remainder = divmod(self._width, setting("n_head", int))
        if remainder:
            raise DemoError("n_head in config.json must divide n_embd")
        self._epsilon = setting("layer_norm_epsilon", float, 1e-5)
        nested = any(name.startswith("transformer.") for name in checkpoint.tensors)
        self._root = "transformer." if nested else ""

    def block_prefix(self, index: int) -> str:
        return f"{self._root}h.{index}."

    def embed(self, tokens: list[int], start: int) -> Array:
        positions = self._table("wpe", self.max_tokens)[start : start + len(tokens)]
        words = self._table("wte", self.vocabulary_size)[tokens]
        return words.astype(np.float32) + positions.astype(np.float32)

    def block(self, index: int, make_linear: MakeLinear) -> Callable[[Array, Attention], Array]:
        prefix, width, inner = self.block_prefix(index), self._width, self._inner_width

        def linear(name: str, n: int, k: int) -> Linear:
            matrix = self._checkpoint.matrix(f"{prefix}{name}", n, k, transposed=True)
            bias = self._checkpoint.vector(f"{prefix}{name}.bias", n)
            return make_linear(name, [matrix], bias)

        attention_norm, mlp_norm = self._norm(f"{prefix}ln_1"), self._norm(f"{prefix}ln_2")
        qkv = linear("attn.c_attn", 3 * width, width)
        attention_out = linear("attn.c_proj", width, width)
        up, down = linear("mlp.c_fc", inner, width), linear("mlp.c_proj", width, inner)

        def run(x: Array, attention: Attention) -> Array:
            heads = split_heads(qkv(attention_norm(x)), self._head_size)
            x = attention_out(attention.attend(*np.split(heads, 3)), addend=x)
            return down(_gelu(up(mlp_norm(x))), addend=x)

        return run

    def head(self, make_linear: MakeLinear) -> Callable[[Array], Array]:
        norm = self._norm(f"{self._root}ln_f")
        if "lm_head" in self._checkpoint.layers:
            matrix = self._checkpoint.matrix("lm_head", self.vocabulary_size, self._width)
            stored = make_linear(HEAD, [matrix], None)
            return lambda x: stored(norm(x))
        table = self._table("wte", self.vocabulary_size)
        # As it stands this layer quantizes badly, so it gets two changes that alter no probability.
        # Its rows share a large component, which adds the same to every score and is dropped. A few
        # inputs have a huge gain, whose square root moves into their columns.
        gain = self._checkpoint.vector(f"{self._root}ln_f.weight", self._width)
        balance = np.sqrt(np.maximum(np.abs(gain), 1))
        balanced = (table - table.mean(axis=0, dtype=np.float32)) * balance
        linear = make_linear(HEAD, [balanced.astype(table.dtype, copy=False)], None)
        return lambda x: linear(norm(x) / balance)

    def _table(self, name: str, rows: int) -> Array:
        return self._checkpoint.tensor(f"{self._root}{name}.weight", rows, self._width)

    def _norm(self, name: str) -> Callable[[Array], Array]:
        gain = self._checkpoint.vector(f"{name}.weight", self._width)
        shift = self._checkpoint.vector(f"{name}.bias", self._width)

        def normalize(x: Array) -> Array:
            deviation = np.sqrt(x.var(axis=-1, keepdims=True) + self._epsilon)
            result: Array = (x - x.mean(axis=-1, keepdims=True)) / deviation * gain + shift
            return result

        return normalize


def _gelu(x: Array) -> Array:
    result: Array = 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))
    return result
