"""CSV files and Excel sheets: finding the header, and naming each row's cells by it."""

import csv
import re
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator
from decimal import Decimal
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any

from touchstone_core.errors import UserError
from touchstone_core.reading import limits, streams
from touchstone_core.reading.record import Record, Required, Rows, absent, as_text, quoted, require_columns

# A row's number in its file, and its cells.
Cells = tuple[int, list[str]]
_BAD_QUOTE = 'a quote is never closed, or text follows it. Quote the whole value, with "" for a quote in it.'


def filled(cells: Iterable[str]) -> int:
    return sum(1 for cell in cells if cell.strip() not in ("", "\x1a"))


def find_header(top: list[Cells], required: Required) -> Cells:
    """Of the filled rows that have most of the required names, the first that is not a title."""
    [(usual, _)] = Counter(filled(cells) for _, cells in reversed(top)).most_common(1)
    # pandas leaves its index column unnamed, so the header over one column of data has one name.
    titles = [row for row in top if filled(row[1]) <= usual / 2 and (usual != 2 or row[1][0])]
    number, cells = min(top, key=lambda row: (len(absent(required, row[1])), row in titles))
    width = max(index for index, cell in enumerate(cells, 1) if filled([cell]))
    return number, [cell.strip().strip("\ufeff") for cell in cells[:width]]


def table_records(rows: Iterable[Cells], names: list[str], path: Path, unit: str, required: Required) -> Rows:
    """A row may leave out its last cells, but not one that is needed."""
    require_columns(path, names, required)
    columns, width = {name: names.index(name) for name in names if name}, len(names)
    for name in columns:
        if names.count(name) > 1 and (not required or len(absent(required, [name])) < len(required)):
            raise UserError(f"{path}: two columns are named {name!r}. Rename one.")
    for number, cells in rows:
        is_cut = len(cells) < width and (absent(required, names[: len(cells)]) if required else not cells[1:])
        if not cells or streams.BAD_BYTE in "".join(cells):
            yield UserError(f"{path}, {unit} {number}: {streams.BAD_BYTE_PROBLEM if cells else _BAD_QUOTE}")
        elif is_cut or filled(cells[width:]):
            problem = f"the row has {len(cells)} cells for the header's {width} columns"
            yield UserError(f"{path}, {unit} {number}: {problem}. Quote a value that holds the separator.")
        # Files joined with `cat` repeat their header. With one column it could as well be a value.
        elif width == 1 or [cell.strip("\ufeff ") for cell in cells[:width]] != names:
            cells += [""] * width
            yield Record({name: cells[index] for name, index in columns.items()}, path, number, unit)


def csv_records(text: IO[str], start: str, path: Path, required: Required) -> Rows:
    """The separator is the one that best shows a header in `start`. `csv.Sniffer` is misled by titles."""
    csv.field_size_limit(2 * limits.MAX_CHARACTERS)
    hint = re.match(r'(?i)\ufeff?"?sep=(.)"?\s*\n', start)
    layouts = []
    for separator in hint[1] if hint else "\t,;|":
        reader = csv.reader(re.findall(".*\n?", start), delimiter=separator, skipinitialspace=True)
        rows = ((reader.line_num, cells) for cells in islice(reader, bool(hint), None) if filled(cells))
        if top := list(islice(rows, limits.MAX_TITLE_ROWS + 1)):
            line, names = find_header(top, required)
            misfits = [not filled(cells) <= len(names) <= len(cells) for at, cells in top[:-1] if at >= line]
            share = sum(misfits) / (len(misfits) or 1) if len(names) > 1 else 1
            layouts.append((len(absent(required, names)), share, line, -len(names), separator, names))
    *_, line, _, separator, names = min(layouts, default=(0, 0, 0, 0, ",", []))
    # Where the header has a space after each separator, so have the rows.
    spaced = 0 < (heading := start.split("\n")[line - 1]).count(f"{separator} ") == heading.count(separator)
    lines = islice(streams.numbered_lines(text, path), line, None)
    return table_records(_csv_rows(lines, separator, spaced, path), names, path, "line", required)


def _csv_rows(lines: Iterator[tuple[int, str]], separator: str, spaced: bool, path: Path) -> Iterator[Cells]:
    """A line with broken quotes comes without cells. `csv` limits a value, and not a row."""

    def row_lines(start: int, first: str, length: int = 0) -> Iterator[str]:
        for number, line in chain([(start, first)], lines):
            limits.check_size(line, separator, f"{path}, line {number}")
            if (length := length + len(line)) > limits.MAX_CHARACTERS or number - start > limits.MAX_LINES:
                raise UserError(f"{path}, line {start}: the row is over the limit. Is a quote left open?")
            yield line

    for number, line in lines:
        row = csv.reader(row_lines(number, line), delimiter=separator, skipinitialspace=spaced, strict=True)
        try:
            yield from ((number, cells) for cells in islice(row, 1) if filled(cells))
        except csv.Error:
            # Other rows were swallowed, and nothing says how many: this cannot count as one bad line.
            if row.line_num > 1:
                raise UserError(f"{path}, line {number}: {_BAD_QUOTE}") from None
            # Most programs that write TSV quote nothing, so a quote there is part of the text.
            yield number, line.removesuffix("\n").split("\t") if separator == "\t" else []


def workbook_records(file: IO[bytes], path: Path, required: Required, title: str | None = None) -> Rows:
    import openpyxl

    limits.check_zip(file, path)
    with warnings.catch_warnings(action="ignore"):
        book = openpyxl.load_workbook(file, read_only=True, data_only=True)
    sheets = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
    if title is not None:
        # Excel takes two names that differ in case for the same.
        sheets = [each for each in book.worksheets if each.title.strip().lower() == title.strip().lower()]
        if not sheets:
            raise UserError(
                f"{path} has no sheet {title!r}, only {quoted(book.sheetnames)}. Correct the name."
            )
    tops = {sheet: list(islice(_rows(sheet, path), limits.MAX_TITLE_ROWS + 1)) for sheet in sheets}
    headers = {sheet: find_header(top, required) for sheet, top in tops.items() if top}
    # A sheet of notes lacks the required names, or has one column.
    faults = {sheet: (len(absent(required, names)), len(names) == 1) for sheet, (_, names) in headers.items()}
    tables = [sheet for sheet in faults if faults[sheet] == min(faults.values())]
    if len(tables) > 1 and not faults[tables[0]][0]:
        raise UserError(
            f"{path} has several sheets ({quoted(s.title for s in tables)}). Hide all but one. "
            "A task's record can name its `sheet`."
        )
    for sheet in tables:
        start, names = headers[sheet]
        rows = ((number, cells + [""] * len(names)) for number, cells in _rows(sheet, path) if number > start)
        yield from table_records(rows, names, path, f"sheet {title}, row" if title else "row", required)


def _rows(sheet: Any, path: Path) -> Iterator[Cells]:
    # Some programs store a wrong size, and openpyxl would stop there.
    sheet.reset_dimensions()
    size = 0
    for number, row in enumerate(sheet.iter_rows(), 1):
        cells = [_cell_text(cell) for cell in row]
        # Gaps and shared strings take no room in the file. A cell counts as the XML that it would need.
        size += sum(map(len, cells)) + 25 * len(cells)
        if size > limits.MAX_ZIPPED_BYTES or number > limits.MAX_LINES:
            raise UserError(f"{path}, row {number}: the sheet is over the limit on its size. Split it.")
        if filled(cells):
            yield number, cells


def _cell_text(cell: Any) -> str:
    if (value := cell.value) is None or isinstance(value, str):
        return (value or "").replace("_x000D_", "\r").replace("\r\n", "\n")
    if isinstance(value, bool) or not isinstance(value, int | float):
        return as_text(value)
    # Excel keeps 15 digits: what follows is the noise of binary fractions.
    number = Decimal(value if isinstance(value, int) else f"{value:.15g}")
    padded = re.fullmatch(r"(0+)(?:\.(0+))?(%?)", cell.number_format or "")
    # Typing 001, 5.00 or 12% leaves a number and a format. Zeros are put back; no digit is rounded away.
    digits, decimals, percent = padded.groups("") if padded else ("", "", "")
    whole, _, fraction = as_text(abs(number.scaleb(2) if percent else number)).partition(".")
    fraction = fraction.ljust(len(decimals), "0")
    return "-" * (number < 0) + whole.zfill(len(digits)) + ("." + fraction if fraction else "") + percent
