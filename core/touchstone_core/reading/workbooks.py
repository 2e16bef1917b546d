"""Excel workbooks. Each cell becomes the text that a person typed or sees."""

import re
import warnings
import zlib
from collections.abc import Iterator
from contextlib import closing
from decimal import Decimal
from itertools import islice
from pathlib import Path
from typing import IO, Any
from zipfile import BadZipFile

from touchstone_core.errors import UserError
from touchstone_core.reading import limits
from touchstone_core.reading.record import Record, Required, as_text, listed
from touchstone_core.reading.tables import Cells, filled, find_header, no_header, table_records

_PADDED_FORMAT = re.compile(r"(0+)(?:\.(0+))?(%?)")


def workbook_records(file: IO[bytes], path: Path, required: Required) -> Iterator[Record | UserError]:
    import openpyxl

    try:
        with warnings.catch_warnings(action="ignore"):
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
        with closing(book):
            yield from _records(book, path, required)
    except (BadZipFile, EOFError, KeyError, OSError, SyntaxError, ValueError, zlib.error) as error:
        raise UserError(
            f"{path} is damaged, or is an archive and not a workbook ({error}). "
            "Unpack it, or save it again as .xlsx or CSV."
        ) from None


def _records(book: Any, path: Path, required: Required) -> Iterator[Record | UserError]:
    sheets = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
    tops = {sheet: list(islice(_rows(sheet), limits.MAX_TITLE_ROWS + 1)) for sheet in sheets}
    tops = {sheet: top for sheet, top in tops.items() if top}
    if not tops:
        return
    tables = {sheet: header for sheet, top in tops.items() if (header := find_header(top, required))}
    if not tables:
        raise no_header(path, [row for top in tops.values() for row in top], required)
    if not required:
        # A sheet of notes has one column.
        tables = {sheet: header for sheet, header in tables.items() if header.width > 1} or tables
    if len(tables) > 1:
        raise UserError(
            f"{path} has rows on several sheets ({listed(sheet.title for sheet in tables)}). "
            "Hide or delete all but one, or save each as a file of its own."
        )
    [(sheet, header)] = tables.items()
    yield from table_records(_rows(sheet), header, path, "row", required)


def _rows(sheet: Any) -> Iterator[Cells]:
    # Some programs store a wrong size, and openpyxl would stop there.
    sheet.reset_dimensions()
    for number, row in enumerate(sheet.iter_rows(), 1):
        cells = [_cell_text(cell) for cell in row]
        if filled(cells):
            yield number, cells


def _cell_text(cell: Any) -> str:
    value = cell.value
    if value is None:
        return ""
    if isinstance(value, str):
        return value.replace("_x000D_", "\r").replace("\r\n", "\n")
    if isinstance(value, bool) or not isinstance(value, int | float):
        return as_text(value)
    # Excel keeps 15 digits: what follows is the noise of binary fractions.
    number = Decimal(value if isinstance(value, int) else f"{value:.15g}")
    padded = _PADDED_FORMAT.fullmatch(cell.number_format or "")
    if not padded:
        return as_text(number)
    # Typing 001, 5.00 or 12% leaves a number and a format. Zeros are put back; no digit is rounded away.
    digits, decimals, percent = padded.groups("")
    whole, _, fraction = as_text(abs(number.scaleb(2) if percent else number)).partition(".")
    fraction = fraction.ljust(len(decimals), "0")
    return "-" * (number < 0) + whole.zfill(len(digits)) + ("." + fraction if fraction else "") + percent
