"""One object of a config file, read with messages that say where a bad value stands."""

import json
import re
import sys
from collections.abc import Collection, Mapping
from typing import Any, TypeVar

from .._errors import Error, Status

Value = TypeVar("Value")

_WANTED: dict[type, str] = {
    bool: "true or false",
    dict: "an object",
    float: "a number",
    int: "an integer",
    list: "a list",
    str: "text",
}


class Settings:
    """A null counts as absent. Where a setting has several spellings, give them in a tuple."""

    def __init__(self, values: Mapping[str, Any], place: str) -> None:
        self.values = {name: value for name, value in values.items() if value is not None}
        self.place = place

    def get(
        self, names: str | tuple[str, ...], kind: type[Value], default: Value | None = None
    ) -> Value:
        name = self._spelling(names)
        value = self.values.get(name, default)
        if value is None:
            raise Error(f"{self.place} has no {name}")
        if kind is float and type(value) is int and abs(value) <= sys.float_info.max:
            value = float(value)
        if kind is bool and isinstance(value, str):
            value = {"true": True, "false": False}.get(value.lower(), value)
        if type(value) is not kind:
            raise Error(f"{self._statement(name, value)}, but must be {_WANTED[kind]}")
        return value

    def choice(
        self, names: str | tuple[str, ...], allowed: Collection[Value], default: Value | None = None
    ) -> Value:
        """One of the values that are supported. Text may have any letter case."""
        value = self.get(names, type(next(iter(allowed))), default)
        for candidate in allowed:
            if str(candidate).lower() == str(value).lower():
                return candidate
        statement = self._statement(self._spelling(names), value)
        supported = ", ".join(map(json.dumps, allowed))
        raise Error(f"{statement}, but qkernels reads only {supported}", Status.UNSUPPORTED)

    def refuse(self, name: str, meaning: str) -> None:
        """For a setting that must be absent or empty."""
        if self.values.get(name):
            raise Error(f"{self.place} has {name}: {meaning}", Status.UNSUPPORTED)

    def section(self, name: str) -> "Settings":
        return Settings(self.get(name, dict, {}), f"{name} of {self.place}")

    def texts(self, name: str) -> list[str]:
        """A list of texts, which may be written as one text alone."""
        value = self.values.get(name, [])
        items = value if isinstance(value, list) else [value]
        if not all(isinstance(item, str) for item in items):
            raise Error(f"{self._statement(name, value)}, but must be text or a list of texts")
        return items

    def overridden_by(self, other: "Settings") -> "Settings":
        return Settings(self.values | other.values, other.place)

    def matches(self, pattern: str, layer: str) -> bool:
        try:
            return re.match(pattern, layer) is not None
        except (re.error, OverflowError, RecursionError) as error:
            raise Error(f"{self.place} has the bad pattern {pattern!r}: {error}") from None

    def _spelling(self, names: str | tuple[str, ...]) -> str:
        if isinstance(names, str):
            return names
        return next((name for name in names if name in self.values), names[0])

    def _statement(self, name: str, value: object) -> str:
        return f"{name} in {self.place} is {json.dumps(value)}"
