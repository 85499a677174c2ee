"""A language model of either architecture, over any kind of linear layer."""

from collections.abc import Callable, Iterator

import numpy as np

from attention import Attention
from checkpoint import Array, Checkpoint, DemoError
from gpt2 import Gpt2
from linear import MakeLinear
from llama import Llama

Architecture = Llama | Gpt2

_ARCHITECTURES: dict[str, type[Architecture]] = {"llama": Llama, "gpt2": Gpt2}


def architecture_of(checkpoint: Checkpoint) -> Architecture:
    name = checkpoint.setting("model_type", str)
    if name not in _ARCHITECTURES:
        known = " and ".join(_ARCHITECTURES)
        raise DemoError(f"model_type in config.json is {name!r}, but the demo runs only {known}")
    return _ARCHITECTURES[name](checkpoint)


def perplexity(predictions: Array, tokens: list[int]) -> float:
    """Of a text, from the predictions after each of its tokens."""
    following = predictions[np.arange(len(tokens) - 1), tokens[1:]]
    return float(np.exp(-following.mean(dtype=np.float64)))


def kl_divergence(reference: Array, predictions: Array) -> float:
    """The mean over the tokens, in nats, of KL(reference || predictions)."""
    terms = np.exp(reference) * (reference - predictions)
    return float(terms.sum(axis=-1, dtype=np.float64).mean())


class Model:
    def __init__(
        self,
        architecture: Architecture,
        make_linear: MakeLinear,
        show_progress: Callable[[int, int], None] = lambda done, total: None,
    ) -> None:
        self._architecture = architecture
        steps = architecture.depth + 1
        self._blocks = []
        for index in range(architecture.depth):
            show_progress(index, steps)
            self._blocks.append(architecture.block(index, make_linear))
        self._head = architecture.head(make_linear)
        show_progress(steps, steps)

    def logits(self, tokens: list[int]) -> Array:
        """[tokens, vocabulary]: the scores of whatever may follow each token."""
        return self._head(self._advance(tokens, [Attention() for _ in self._blocks]))

    def predictions(self, tokens: list[int]) -> Array:
        """[tokens, vocabulary]: the log-probability of whatever may follow each token."""
        logits = self.logits(tokens)
        logits -= logits.max(axis=-1, keepdims=True)
        logits -= np.log(np.exp(logits).sum(axis=-1, keepdims=True))
        return logits

    def generate(self, prompt: list[int]) -> Iterator[int]:
        """The likeliest next token, again and again, until the model's context is full."""
        memory = [Attention() for _ in self._blocks]
        tokens = prompt
        while memory[0].length + len(tokens) <= self._architecture.max_tokens:
            tokens = [int(self._head(self._advance(tokens, memory)[-1:]).argmax())]
            yield tokens[0]

    def _advance(self, tokens: list[int], memory: list[Attention]) -> Array:
        x = self._architecture.embed(tokens, memory[0].length)
        for block, attention in zip(self._blocks, memory, strict=True):
            x = block(x, attention)
        return x
