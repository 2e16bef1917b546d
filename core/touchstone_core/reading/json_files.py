"""JSON documents, and rows of JSON in any layout: one per line, an array, or objects one after another."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

from touchstone_core.errors import UserError
from touchstone_core.reading import limits
from touchstone_core.reading.record import Record, Required, absent
from touchstone_core.reading.text import BAD_BYTE, BAD_BYTE_PROBLEM, bounded_lines, read_text

# Files joined with `cat` keep their byte order marks.
_BLANK = " \t\n\ufeff\x1a"
_NOT_BLANK = re.compile(f"[^{_BLANK}]")
_SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F]")
_LOG_LINE = re.compile(r"\[\w.*\n\{")
_WRAPPER_KEYS = {"data", "rows", "records", "items", "examples", "documents", "articles"}


class _Refused(ValueError):
    """Valid JSON that we do not take."""


def read_json(path: Path) -> Any:
    return parse_json(read_text(path), str(path))


def parse_json(text: str, source: str) -> Any:
    try:
        return _checked(_DECODER.decode(text), text)
    except (ValueError, RecursionError) as error:
        line = f", line {error.lineno}" if isinstance(error, json.JSONDecodeError) else ""
        raise UserError(f"{source}{line}: {_problem(error)}") from None


def json_records(pieces: Iterator[str], path: Path, required: Required) -> Iterator[Record | UserError]:
    cursor = _Cursor(pieces, path)
    if cursor.starts_array():
        while cursor.peek() == "[":
            yield from cursor.array()
        if cursor.peek():
            raise cursor.error("there is more text after the array's closing bracket.")
        return
    rows = cursor.objects() if cursor.starts_indented_object() else _lines(cursor.rest(), path, cursor.line)
    first = next(rows, None)
    if isinstance(first, Record) and (key := _wrapped_rows(first, required)):
        second = next(rows, None)
        if second is None:
            yield from _unwrapped(first, key)
            return
        rows = chain([second], rows)
    if first is not None:
        yield first
        yield from rows


def _lines(pieces: Iterator[str], path: Path, start: int) -> Iterator[Record | UserError]:
    for number, line in enumerate(bounded_lines(pieces, limits.MAX_ROW_CHARACTERS), start):
        if line is None:
            yield UserError(f"{path}, line {number}: {limits.TOO_LONG}")
        elif source := line.strip(_BLANK):
            try:
                yield _record(_DECODER.decode(source), source, path, number, "line")
            except (ValueError, RecursionError) as error:
                yield UserError(f"{path}, line {number}: {_problem(error)}")


def _record(value: Any, source: str, path: Path, number: int, unit: str) -> Record:
    if BAD_BYTE in source:
        raise _Refused(BAD_BYTE_PROBLEM)
    if not isinstance(value, dict):
        raise _Refused(f'a row must be an object such as {{"key": "value"}}, not {source[:40]!r}.')
    return Record(_checked(value, source), path, number, unit, source)


def _wrapped_rows(record: Record, required: Required) -> str | None:
    """The key of the rows, if this may be a file of the shape {"data": [rows]}."""
    if required and not absent(required, record):
        return None
    keys = [
        key
        for key, value in record.fields.items()
        if value and isinstance(value, list) and isinstance(value[0], dict)
        if (not absent(required, value[0]) if required else key in _WRAPPER_KEYS)
    ]
    return keys[0] if len(keys) == 1 else None


def _unwrapped(wrapper: Record, key: str) -> Iterator[Record | UserError]:
    spelled = json.loads(wrapper.json_source or "", parse_float=str, parse_constant=str, strict=False)[key]
    for number, (value, as_written) in enumerate(zip(wrapper.fields[key], spelled, strict=True), 1):
        try:
            yield _record(value, json.dumps(as_written), wrapper.path, number, "item")
        except _Refused as error:
            yield UserError(f"{wrapper.path}, item {number}: {error}")


class _Cursor:
    """Walks through JSON values of any layout, holding little more than one of them."""

    def __init__(self, pieces: Iterator[str], path: Path) -> None:
        self._pieces, self._path = pieces, path
        self._text, self._position = "", 0
        self.line = 1

    def error(self, problem: str) -> UserError:
        return UserError(f"{self._path}, line {self.line}: {problem}")

    def rest(self) -> Iterator[str]:
        return chain([self._text[self._position :]], self._pieces)

    def peek(self) -> str:
        """Move to the next character that is not blank. Empty at the end of the file."""
        while not (found := _NOT_BLANK.search(self._text, self._position)):
            self._advance(len(self._text))
            if not self._read_more():
                return ""
        self._advance(found.start())
        return found.group()

    def starts_array(self) -> bool:
        """A line such as `[INFO] saved` above JSON Lines opens no array."""
        return self.peek() == "[" and not _LOG_LINE.match(self._text, self._position)

    def starts_indented_object(self) -> bool:
        """Tell an object that spans lines from JSON Lines whose first line is broken."""
        start = self._text[self._position : self._position + 65536]
        first, _, following = start.partition("\n")
        if not first.startswith("{") or not following.strip() or following.startswith("{"):
            return False
        if first.rstrip().endswith(("{", "[")):
            return True
        try:
            return _DECODER.raw_decode(start)[1] > len(first)
        except json.JSONDecodeError as error:
            return error.lineno > 2
        except (ValueError, RecursionError):
            return False

    def objects(self) -> Iterator[Record | UserError]:
        while self.peek():
            yield self._row(self.line, "line")

    def array(self) -> Iterator[Record | UserError]:
        self._advance(self._position + 1)
        number = 0
        while self.peek() not in ("]", ""):
            number += 1
            yield self._row(number, "item")
            if self.peek() == ",":
                self._advance(self._position + 1)
            elif self.peek() not in ("]", ""):
                raise self.error(f"a comma or a closing bracket must follow item {number}.")
        if not self.peek():
            raise self.error("the array is never closed, so the file is cut short. Copy or write it again.")
        self._advance(self._position + 1)

    def _row(self, number: int, unit: str) -> Record | UserError:
        value, end = self._value()
        source = self._text[self._position : end]
        self._advance(end)
        try:
            return _record(value, source, self._path, number, unit)
        except _Refused as error:
            return UserError(f"{self._path}, {unit} {number}: {error}")

    def _value(self) -> tuple[Any, int]:
        while True:
            try:
                return _DECODER.raw_decode(self._text, self._position)
            except json.JSONDecodeError as error:
                # Only an error at the very end of what is in hand can be cured by reading on.
                if error.msg.startswith("Unterminated") or len(self._text) - error.pos < 16:
                    if len(self._text) - self._position > limits.MAX_ROW_CHARACTERS:
                        raise self.error(limits.TOO_LONG) from None
                    if self._read_more():
                        continue
                self._advance(min(error.pos, len(self._text)))
                raise self.error(_problem(error)) from None
            except (ValueError, RecursionError) as error:
                raise self.error(_problem(error)) from None

    def _advance(self, position: int) -> None:
        self.line += self._text.count("\n", self._position, position)
        self._position = position

    def _read_more(self) -> bool:
        """Double what is in hand, so that a long value is parsed a few times and not once per piece."""
        held = self._text[self._position :]
        wanted = min(len(held), limits.MAX_ROW_CHARACTERS - len(held))
        parts, added = [held], 0
        for piece in self._pieces:
            parts.append(piece)
            added += len(piece)
            if added > max(wanted, 0):
                break
        if added:
            self._text, self._position = "".join(parts), 0
        return added > 0


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise _Refused(f"the key {key[:40]!r} appears twice in one object. Keep one.")
    return fields


# Not strict: a raw tab inside a string has only one meaning.
_DECODER = json.JSONDecoder(object_pairs_hook=_without_repeats, strict=False)


def _checked(value: Any, source: str) -> Any:
    if isinstance(value, list | dict) and source.count("[") + source.count("{") > limits.MAX_NESTING:
        level = [value]
        for _ in range(limits.MAX_NESTING):
            inner = (item.values() if isinstance(item, dict) else item for item in level)
            level = [item for item in chain.from_iterable(inner) if isinstance(item, list | dict)]
        if level:
            raise _Refused(limits.TOO_DEEP)
    return _without_half_characters(value) if _SURROGATE_ESCAPE.search(source) else value


def _without_half_characters(value: Any) -> Any:
    """Text cut in the middle of an emoji leaves an escape such as \\ud83d, which no file can hold."""
    if isinstance(value, str):
        return value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    if isinstance(value, list):
        return [_without_half_characters(item) for item in value]
    if isinstance(value, dict):
        return {_without_half_characters(key): _without_half_characters(item) for key, item in value.items()}
    return value


def _problem(error: ValueError | RecursionError) -> str:
    if isinstance(error, RecursionError):
        return limits.TOO_DEEP
    if not isinstance(error, json.JSONDecodeError):
        return (
            str(error) if isinstance(error, _Refused) else "a number has too many digits. Put it in quotes."
        )
    near = error.doc[error.pos : error.pos + 30]
    if BAD_BYTE in near:
        return BAD_BYTE_PROBLEM
    place = f"at {near!r}" if near.strip() else "at the end; is it cut short?"
    return f"this is not valid JSON ({error.msg.removesuffix(' at')} {place})."
