"""Turns text into a model's tokens, and back."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path

from tokenizers import Tokenizer

from checkpoint import Checkpoint, DemoError, read_json
from model import Architecture

_PARAGRAPH = Path(__file__).with_name("paragraph.txt")
_CHAT_TURN = "<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n"
_INCOMPLETE_CHARACTER = "\N{REPLACEMENT CHARACTER}"


class Text:
    def __init__(self, folder: Path, checkpoint: Checkpoint, architecture: Architecture) -> None:
        file = folder / "tokenizer.json"
        definition = json.dumps(read_json(file))
        try:
            self._tokenizer = Tokenizer.from_str(definition)
        except Exception as error:  # tokenizers raises nothing narrower
            raise DemoError(f"{file} is not a tokenizer: {error}") from None
        if self._tokenizer.get_vocab_size() > architecture.vocabulary_size:
            raise DemoError(
                f"{file} has {self._tokenizer.get_vocab_size()} tokens, "
                f"but the model has only {architecture.vocabulary_size}"
            )
        self._max_tokens = architecture.max_tokens
        self._is_chat = "<|im_start|>" in _chat_template(folder)
        ends = checkpoint.config.get("eos_token_id")
        self.end_tokens = ends if isinstance(ends, list) else [ends]

    def prompt(self, text: str) -> list[int]:
        """A question for a model that chats in ChatML, and a beginning for any other."""
        tokens = self._encode(_CHAT_TURN.format(text) if self._is_chat else text)
        if not text.strip() or not tokens:
            raise DemoError("the prompt is empty")
        if len(tokens) > self._max_tokens:
            raise DemoError(
                f"the prompt has {len(tokens)} tokens, but the model takes only {self._max_tokens}"
            )
        return tokens

    def paragraph(self) -> list[int]:
        """The text on which accuracy is measured, or as much of it as the model takes."""
        return self._encode(_PARAGRAPH.read_text(encoding="utf-8").strip())[: self._max_tokens]

    def pieces(self, tokens: Iterable[int]) -> Iterator[str]:
        """What each token adds to the text. A character may take several tokens."""
        seen: list[int] = []
        shown = 0
        for token in tokens:
            seen.append(token)
            text = self._tokenizer.decode(seen).rstrip(_INCOMPLETE_CHARACTER)
            yield text[shown:]
            shown = max(shown, len(text))

    def _encode(self, text: str) -> list[int]:
        # A command line in another encoding arrives with surrogates, which tokenizers refuses.
        return list(self._tokenizer.encode(text.encode(errors="replace").decode()).ids)


def _chat_template(folder: Path) -> str:
    template, settings = folder / "chat_template.jinja", folder / "tokenizer_config.json"
    if template.is_file():
        return template.read_text(encoding="utf-8", errors="replace")
    return str(read_json(settings).get("chat_template")) if settings.is_file() else ""
