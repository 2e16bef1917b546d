"""An HTML table's rows as lines, `a | b | c`, with each figure in its own column."""

import re
from bisect import bisect_left
from collections.abc import Iterable
from typing import NamedTuple

_CURRENCY = re.compile(r"\(?(?:[A-Z]{0,2}\$|[€£¥￥])\(?|\(")
_CLOSING = re.compile(r"[)%]+")
_MAX_SPAN = 200


class HtmlCell(NamedTuple):
    text: str
    colspan: str | None = None
    rowspan: str | None = None


class _Placed(NamedTuple):
    text: str
    # The grid's columns that it covers, from `start` and without `end`.
    start: int
    end: int


def table_lines(rows: list[list[HtmlCell]]) -> list[str]:
    """Filings pad a table with empty columns, and give `$` and `)` cells of their own. Those go.

    A blank cell in a column that holds something in another row stays, or the figures after it would shift.
    """
    placed = [_with_signs_joined(row) for row in _on_grid(rows)]
    # The fewest grid columns such that every cell covers one. A heading alone in its row needs none.
    columns: list[int] = []
    for cell in sorted((cell for row in placed if _is_row(row) for cell in row), key=lambda cell: cell.end):
        if not columns or columns[-1] < cell.start:
            columns.append(cell.end - 1)
    lines = []
    for row in placed:
        texts = {bisect_left(columns, cell.start): cell.text for cell in row}
        if _is_row(row) and len(columns) <= _MAX_SPAN:
            lines.append(" | ".join(texts.get(column, "") for column in range(len(columns))))
        else:
            lines.append(" | ".join(cell.text for cell in row))
    return lines


def _is_row(cells: list[_Placed]) -> bool:
    """Several cells, or a lone figure after the first column, as a total without a label is."""
    return len(cells) > 1 or any(cell.start and re.fullmatch(r"\W*\d[\d\W]*", cell.text) for cell in cells)


def _on_grid(rows: list[list[HtmlCell]]) -> Iterable[list[_Placed]]:
    # For each column, the first row in which no cell from above covers it.
    free_from: dict[int, int] = {}
    for number, row in enumerate(rows):
        placed, start = [], 0
        for cell in row:
            while free_from.get(start, 0) > number:
                start += 1
            end = start + _span(cell.colspan)
            if cell.rowspan:
                free_from |= dict.fromkeys(range(start, end), number + _span(cell.rowspan))
            if cell.text:
                placed.append(_Placed(cell.text, start, end))
            start = end
        yield placed


def _span(attribute: str | None) -> int:
    digits = re.match(r"\s*([0-9]{1,4})", attribute) if attribute else None
    return min(max(int(digits[1]), 1), _MAX_SPAN) if digits else 1


def _with_signs_joined(row: list[_Placed]) -> list[_Placed]:
    joined: list[_Placed] = []
    for cell in row:
        last = joined[-1] if joined else None
        if last and _CURRENCY.fullmatch(last.text) and not _CURRENCY.fullmatch(cell.text):
            joined[-1] = _Placed(last.text + cell.text, cell.start, cell.end)
        elif last and _CLOSING.fullmatch(cell.text) and last.text[-1] in "0123456789)%—–-":
            joined[-1] = last._replace(text=last.text + cell.text)
        else:
            joined.append(cell)
    return joined
