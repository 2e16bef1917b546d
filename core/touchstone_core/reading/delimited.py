"""CSV and TSV, with the separator found from the header."""

import csv
import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path

from touchstone_core.errors import UserError
from touchstone_core.reading import limits
from touchstone_core.reading.compression import format_suffix
from touchstone_core.reading.record import Record, Required, absent
from touchstone_core.reading.tables import Cells, Header, filled, find_header, no_header, table_records
from touchstone_core.reading.text import BAD_BYTE, BAD_BYTE_PROBLEM, bounded_lines

_SEPARATORS = ",\t;|"
_EXCEL_HINT = re.compile(r'"?sep=(.)"?\s*', re.IGNORECASE)
_BAD_QUOTE = (
    "a quote in the row that starts here is never closed, or text follows its closing quote. "
    'Put the whole value in quotes, and double each quote inside it ("").'
)


def delimited_records(pieces: Iterator[str], path: Path, required: Required) -> Iterator[Record | UserError]:
    csv.field_size_limit(max(csv.field_size_limit(), limits.MAX_ROW_CHARACTERS))
    lines = _lines(pieces, path)
    top = list(islice(lines, limits.MAX_TITLE_ROWS + 1))
    separators = "\t" + _SEPARATORS if format_suffix(path) == ".tsv" else _SEPARATORS
    if top and (hint := _EXCEL_HINT.fullmatch(top[0])):
        separators, top[0] = hint[1], ""
    if not filled(top) and not any(map(str.strip, lines)):
        return
    samples = {separator: _sample(top, separator) for separator in separators}
    separator, header = _layout(samples, path, required)
    # Where the header has a space after each separator, so have the rows.
    heading = top[header.row - 1]
    spaced = 0 < heading.count(f"{separator} ") == heading.count(separator)
    rows = _rows(chain(top[header.row :], lines), header, separator, spaced, path)
    rows = (_unless_cut_short(row, header, required, path) for row in rows)
    yield from table_records(rows, header, path, "line", required)


def _lines(pieces: Iterator[str], path: Path) -> Iterator[str]:
    for number, line in enumerate(bounded_lines(pieces, limits.MAX_ROW_CHARACTERS), 1):
        if line is None:
            raise UserError(f"{path}, line {number}: {limits.TOO_LONG}")
        yield "\n" if line == "\x1a" else line + "\n"


def _sample(top: list[str], separator: str) -> list[Cells]:
    """The first rows, each numbered by its last line."""
    reader = csv.reader((line[:65536] for line in top), delimiter=separator, skipinitialspace=True)
    rows = [(reader.line_num, cells) for cells in reader]
    # A last row that spans lines may go on beyond the sample, and would seem to lack cells.
    if len(top) > limits.MAX_TITLE_ROWS and len(rows) > 1 and rows[-2][0] < len(top) - 1:
        rows.pop()
    return rows


def _layout(samples: dict[str, list[Cells]], path: Path, required: Required) -> tuple[str, Header]:
    headers = {each: header for each, rows in samples.items() if (header := find_header(rows, required))}
    if not headers:
        widest = max(samples.values(), key=lambda rows: sum(len(cells) > 1 for _, cells in rows))
        raise no_header(path, widest, required)

    def merit(separator: str) -> tuple[float, int, int]:
        header = headers[separator]
        below = [cells for number, cells in samples[separator] if number >= header.row and filled(cells)]
        fitting = sum(len(cells) == len(header.names) for cells in below) / len(below)
        return (fitting if len(header.names) > 1 else 0), -header.row, header.width

    separator = max(headers, key=merit)
    if BAD_BYTE in "".join(headers[separator].names):
        raise UserError(f"{path}, line {headers[separator].row}: {BAD_BYTE_PROBLEM}")
    return separator, headers[separator]


def _unless_cut_short(
    row: Cells | UserError, header: Header, required: Required, path: Path
) -> Cells | UserError:
    """A row may leave out its last cells, but not one that is needed."""
    if isinstance(row, UserError):
        return row
    number, cells = row
    if len(cells) >= len(header.names) or not filled(cells):
        return row
    if absent(required, header.names[: len(cells)]) or (not required and len(cells) == 1 < header.width):
        return UserError(
            f"{path}, line {number}: the row has {len(cells)} of the header's {len(header.names)} cells. "
            "Complete or remove it, and put quotes around a value that spans lines."
        )
    return row


def _rows(
    lines: Iterable[str], header: Header, separator: str, spaced: bool, path: Path
) -> Iterator[Cells | UserError]:
    held: list[str] = []
    length = 0
    number = header.row + 1

    def feed() -> Iterator[str]:
        nonlocal length
        for line in lines:
            held.append(line)
            length += len(line)
            if length > limits.MAX_ROW_CHARACTERS:
                raise UserError(f"{path}, line {number}: {limits.TOO_LONG} Or is a quote left open?")
            yield line

    reader = csv.reader(feed(), delimiter=separator, skipinitialspace=spaced, strict=True)
    while True:
        number += len(held)
        held.clear()
        length = 0
        try:
            cells = next(reader, None)
        except csv.Error:
            if len(held) > 1:
                # Other rows were swallowed, and nothing says how many: this cannot count as one bad line.
                raise UserError(f"{path}, line {number}: {_BAD_QUOTE}") from None
            cells = held[0].removesuffix("\n").split(separator)
            # Most programs that write TSV quote nothing, so a quote there is part of the text.
            if separator != "\t" or len(cells) != len(header.names):
                yield UserError(f"{path}, line {number}: {_BAD_QUOTE}")
                continue
        if cells is None:
            return
        if len(cells) > len(header.names) and f'{separator} "' in held[0]:
            cells = next(csv.reader(held, delimiter=separator, skipinitialspace=True))
        if any(BAD_BYTE in line for line in held):
            yield UserError(f"{path}, line {number}: {BAD_BYTE_PROBLEM}")
        else:
            yield number, cells
