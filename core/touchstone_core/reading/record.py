"""One row of a user's file, which knows where it came from."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, time
from decimal import Decimal
from functools import lru_cache
from pathlib import Path
from typing import Any

from touchstone_core.errors import MissingColumn, UserError

# Column names. A tuple inside holds alternatives, of which one is enough.
Required = Sequence[str | tuple[str, ...]]
# A row that cannot be read comes as an error, so that the reader can go on after it.
Rows = Iterator["Record | UserError"]
AS_WRITTEN = json.JSONDecoder(parse_float=str, parse_constant=str, strict=False)


@lru_cache(maxsize=4096)
def folded(name: str) -> str:
    """A column's name without its case and spacing: ` Gold Label`, `gold-label` and `gold_label` agree."""
    return re.sub(r"[\s_\-\ufeff\u200b]+", " ", name.casefold()).strip()


def absent(required: Required, names: Iterable[str]) -> list[str]:
    """The entries of `required` that `names` lacks, quoted for a message."""
    present = set(map(folded, names))
    choices = ((entry,) if isinstance(entry, str) else entry for entry in required)
    lacking = (names for names in choices if present.isdisjoint(map(folded, names)))
    return [" or ".join(map(repr, names[:5])) + " or the like" * (len(names) > 5) for names in lacking]


def require_columns(path: Path, names: list[str], required: Required) -> None:
    if missing := " and no ".join(absent(required, names)):
        raise MissingColumn(f"{path} has no column {missing}, only {quoted(names)}. Add or rename it.")


def quoted(names: Iterable[str]) -> str:
    return ", ".join(repr(name[:40]) for name in list(names)[:20]) or "nothing"


def as_text(value: Any) -> str:
    """A single value as a person would have typed it."""
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, float | Decimal):
        return f"{Decimal(str(value)):f}"
    if isinstance(value, datetime) and value.time() == time() and value.tzinfo is None:
        return value.date().isoformat()
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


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
        return next((key for key in keys if key in self), None)

    def text(self, key: str, default: str | None = None) -> str:
        """The value as written. Without a `default`, a missing or null value is an error."""
        if (value := self.get(key)) is None and default is None:
            found = "is null. Give it a value" if key in self else f"is missing. The row has {quoted(self)}"
            raise self.error(f"'{key}' {found}.")
        if isinstance(value, list | dict):
            raise self.error(f"'{key}' is {'a list' if isinstance(value, list) else 'an object'}, not text.")
        if isinstance(value, float) and self.json_source:
            # A float has forgotten whether it was written 5.0 or 5.00.
            return str(replace(self, fields=AS_WRITTEN.decode(self.json_source))[key])
        return as_text(default if value is None else value)

    def __getitem__(self, key: str) -> Any:
        names = [key] if key in self.fields else [name for name in self if folded(name) == folded(key)]
        if len(names) > 1:
            raise self.error(f"'{key}' could be any of {quoted(names)}. Rename all but one.")
        return self.fields[names[0] if names else key]

    def __iter__(self) -> Iterator[str]:
        return iter(self.fields)

    def __len__(self) -> int:
        return len(self.fields)
