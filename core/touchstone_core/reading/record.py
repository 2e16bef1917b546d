"""One row of a user's file, which knows where it came from."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, time
from decimal import Decimal
from functools import lru_cache
from pathlib import Path
from typing import Any

from touchstone_core.errors import UserError

# Column names. A tuple inside holds alternatives, of which one is enough.
Required = Sequence[str | tuple[str, ...]]


@lru_cache(maxsize=4096)
def folded(name: str) -> str:
    """A column's name without its case and spacing: ` Gold Label`, `gold-label` and `gold_label` agree."""
    return re.sub(r"[\s_\-\ufeff\u200b]+", " ", name.casefold()).strip()


def absent(required: Required, names: Iterable[str]) -> list[str]:
    """The entries of `required` that `names` lacks, quoted for a message."""
    present = set(map(folded, names))
    choices = ((entry,) if isinstance(entry, str) else entry for entry in required)
    return [
        " or ".join(map(repr, names[:5])) + " or the like" * (len(names) > 5)
        for names in choices
        if present.isdisjoint(map(folded, names))
    ]


def listed(names: Iterable[str]) -> str:
    return ", ".join(repr(name[:40]) for name in list(names)[:20]) or "nothing"


def as_text(value: Any) -> str:
    """A single value as a person would have typed it."""
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, float):
        return "NaN" if value != value else as_text(Decimal(repr(value)))
    if isinstance(value, Decimal):
        return f"{value:f}"
    if isinstance(value, datetime) and value.time() == time() and value.tzinfo is None:
        return value.date().isoformat()
    return str(value)


@dataclass(slots=True, eq=False)
class Record(Mapping[str, Any]):
    """Keys match whatever their case and spacing; an exact match wins."""

    fields: dict[str, Any]
    path: Path
    row: int
    unit: str = "line"
    json_source: str | None = field(default=None, repr=False)

    @property
    def where(self) -> str:
        return f"{self.path}, {self.unit} {self.row}"

    def error(self, problem: str) -> UserError:
        return UserError(f"{self.where}: {problem}")

    def first(self, *keys: str) -> str | None:
        """The first of `keys` that this row has."""
        return next((key for key in keys if key in self), None)

    def text(self, key: str, default: str | None = None) -> str:
        """The value as written. Without a `default`, a missing or null value is an error."""
        name = self._name(key)
        value = None if name is None else self.fields[name]
        if isinstance(value, str):
            return value
        if value is None:
            if default is not None:
                return default
            if name is None:
                raise self.error(f"'{key}' is missing. The row has {listed(self.fields)}.")
            raise self.error(f"'{key}' is null. Give it a value, or remove the row.")
        if isinstance(value, list | dict):
            kind = "a list" if isinstance(value, list) else "an object"
            raise self.error(f"'{key}' is {kind}, and text is needed.")
        if isinstance(value, bytes):
            try:
                return value.decode()
            except UnicodeDecodeError:
                raise self.error(f"'{key}' holds bytes that are not UTF-8 text.") from None
        if isinstance(value, float) and self.json_source:
            # A float has forgotten whether it was written 5.0 or 5.00.
            return str(json.loads(self.json_source, parse_float=str, parse_constant=str, strict=False)[name])
        return as_text(value)

    def __getitem__(self, key: str) -> Any:
        name = self._name(key)
        if name is None:
            raise KeyError(key)
        return self.fields[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.fields)

    def __len__(self) -> int:
        return len(self.fields)

    def _name(self, key: str) -> str | None:
        if key in self.fields:
            return key
        wanted = folded(key)
        names = [name for name in self.fields if folded(name) == wanted]
        if len(names) > 1:
            raise self.error(f"'{key}' could be any of {listed(names)}. Rename all but one.")
        return names[0] if names else None
