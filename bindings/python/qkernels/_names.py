"""Chooses a model's layers by name."""

from collections.abc import Collection, Iterable
from fnmatch import fnmatchcase
from glob import escape

from ._errors import Error


def ignored(layers: Collection[str], patterns: str | Iterable[str]) -> set[str]:
    """The layers that some pattern names. One that names none is probably mistyped."""
    found: set[str] = set()
    for pattern in [patterns] if isinstance(patterns, str) else patterns:
        if "*" in pattern:
            only_stars = "*".join(escape(text) for text in pattern.split("*"))
            named = {layer for layer in layers if fnmatchcase(layer, only_stars)}
        else:
            named = {pattern} if pattern in layers else set()
        if not named:
            raise Error(
                f"ignore has {pattern!r}, which is the whole name of no layer; "
                f"* stands for any text, and the layers have names like {max(layers, default='')!r}"
            )
        found |= named
    return found
