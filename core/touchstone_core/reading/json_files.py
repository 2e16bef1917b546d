"""JSON documents, and rows of JSON in any layout: one per line, an array, or objects one after another."""

import json
import re
from collections.abc import Iterator
from itertools import chain, count, islice
from pathlib import Path
from statistics import mode
from typing import IO, Any

from touchstone_core.errors import UserError
from touchstone_core.reading import limits, streams
from touchstone_core.reading.record import AS_WRITTEN, Record, Required, Rows, absent

# Files joined with `cat` keep their byte order marks.
_BLANK = " \t\n\ufeff\x1a"
_ROW_START = re.compile(rf"[^{_BLANK},]|\Z")
# An array, which a log line such as `[INFO] saved` is not, or an object that goes on in its second line.
_SPANS_LINES = re.compile(r"\[(?!\w.*\n\{)|\{(.*[^}\s])?[ \t]*\n+[^{\n]")
_WRAPPERS = {"data", "rows", "records", "items", "examples", "documents", "articles"}


def read_json(path: Path) -> Any:
    return parse_json(streams.read_text(path), str(path))


def parse_json(text: str, source: str) -> Any:
    limits.check_size(text, ",[{", source)
    try:
        # Not strict: a raw tab inside a string has only one meaning.
        value = json.loads(text, object_pairs_hook=_without_repeats, strict=False)
        if re.search(r"\\u[dD][89a-fA-F]", text):
            # Text cut in the middle of an emoji leaves an escape such as \ud83d, which no file can hold.
            value = json.loads(re.sub("[\ud800-\udfff]", "\ufffd", json.dumps(value, ensure_ascii=False)))
    except (ValueError, RecursionError) as error:
        raise UserError(f"{source}: this is not valid JSON ({error}).") from None
    return value


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(fields := dict(pairs)) < len(pairs):
        raise ValueError(f"the key {mode(key for key, _ in pairs)[:40]!r} appears twice in one object")
    return fields


def json_records(text: IO[str], start: str, path: Path, required: Required) -> Rows:
    lines = (("line", n, line.strip("\ufeff\n\x1a")) for n, line in streams.numbered_lines(text, path))
    sources = _spanning_rows(text, path) if _SPANS_LINES.match(start.lstrip(_BLANK)) else lines
    rows = (_row(path, unit, number, source) for unit, number, source in sources if source.strip(_BLANK))
    first = list(islice(rows, 2))
    if len(first) == 1 and isinstance(whole := first[0], Record) and (key := _wrapper_key(whole, required)):
        as_written = map(json.dumps, AS_WRITTEN.decode(whole.json_source or "")[key])
        first = [Record(row, path, n, "item", next(as_written)) for n, row in enumerate(whole[key], 1)]
    yield from chain(first, rows)


def _row(path: Path, unit: str, number: int, source: str) -> Record | UserError:
    where = f"{path}, {unit} {number}"
    try:
        if streams.BAD_BYTE in source:
            raise UserError(f"{where}: {streams.BAD_BYTE_PROBLEM}")
        if not isinstance(fields := parse_json(source, where), dict):
            raise UserError(f'{where}: a row must be an object such as {{"key": 1}}, not {source[:40]!r}.')
    except UserError as error:
        return error
    return Record(fields, path, number, unit, source)


def _wrapper_key(whole: Record, required: Required) -> str | None:
    """The key of the rows, if the file has the shape {"data": [rows]}."""
    keys = [key for key, rows in whole.items() if isinstance(rows, list) and set(map(type, rows)) == {dict}]
    keys = [key for key in keys if (not absent(required, whole[key][0]) if required else key in _WRAPPERS)]
    return keys[0] if len(keys) == 1 and (not required or absent(required, whole)) else None


def _spanning_rows(stream: IO[str], path: Path) -> Iterator[tuple[str, int, str]]:
    """Each row's text, from a file of any size. ijson would refuse the NaN that Python's `json` writes."""
    text, end, line, items, in_array = "", 0, 1, count(1), False
    while found := _ROW_START.search(text, end):
        line += text.count("\n", end, start := found.start())
        if found[0] == ("]" if in_array else "["):
            in_array, end = not in_array, start + 1
            continue
        try:
            end = AS_WRITTEN.raw_decode(text, start)[1]
        except json.JSONDecodeError as error:
            # Only an error at the end of what is in hand can be cured by reading on.
            is_cut = error.msg.startswith("Unterminated") or len(text) - error.pos < 16
            if is_cut and (more := stream.read(2**18 + (len(text) - start) // 2)):
                limits.check_size(text[start:], ",[{", f"{path}, line {line}")
                text, end = text[start:] + more, 0
                continue
            if found[0] or in_array:
                line += text.count("\n", start, error.pos)
                raise UserError(f"{path}, line {line}: this is not valid JSON ({error.msg}).") from None
            return
        yield ("item", next(items), text[start:end]) if in_array else ("line", line, text[start:end])
        line += text.count("\n", start, end)
