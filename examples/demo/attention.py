"""Causal attention over a cache of keys and values."""

import numpy as np

from checkpoint import Array


def split_heads(x: Array, head_size: int) -> Array:
    """[tokens, heads * head_size] -> [heads, tokens, head_size]"""
    return x.reshape(len(x), -1, head_size).swapaxes(0, 1)


class Attention:
    """What one block remembers of one text."""

    def __init__(self) -> None:
        self.length = 0
        self._cache: Array | None = None  # [keys or values, heads, capacity, head_size]

    def attend(self, queries: Array, keys: Array, values: Array) -> Array:
        """Takes the heads of the next tokens, and gives [tokens, heads * head_size].

        There may be fewer heads of keys than of queries: consecutive queries then share one.
        """
        _, tokens, head_size = queries.shape
        keys, values = self._remember(keys, values)
        grouped = queries.reshape(len(keys), -1, tokens, head_size)
        scores = grouped @ keys[:, None].swapaxes(-1, -2) * head_size**-0.5
        if tokens > 1:
            scores[..., ~np.tri(tokens, self.length, self.length - tokens, dtype=bool)] = -np.inf
        shares = np.exp(scores - scores.max(axis=-1, keepdims=True))
        mixed: Array = shares @ values[:, None] / shares.sum(axis=-1, keepdims=True)
        return mixed.reshape(queries.shape).swapaxes(0, 1).reshape(tokens, -1)

    def _remember(self, keys: Array, values: Array) -> tuple[Array, Array]:
        heads, tokens, head_size = keys.shape
        start, end = self.length, self.length + tokens
        if self._cache is None or end > self._cache.shape[2]:
            larger = np.empty((2, heads, 2 * end, head_size), np.float32)
            if self._cache is not None:
                larger[:, :, :start] = self._cache[:, :, :start]
            self._cache = larger
        self._cache[0, :, start:end] = keys
        self._cache[1, :, start:end] = values
        self.length = end
        return self._cache[0, :, :end], self._cache[1, :, :end]
