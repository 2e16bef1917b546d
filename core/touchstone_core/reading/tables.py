"""What CSV files and sheets share: finding the header, and naming each row's cells by it."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from touchstone_core.errors import UserError
from touchstone_core.reading.record import Record, Required, absent, folded, listed

# A row's number in its file, and its cells.
Cells = tuple[int, list[str]]


class MissingColumn(UserError):
    """For callers that know of another cure than renaming it."""


@dataclass(frozen=True)
class Header:
    row: int
    names: list[str]

    @property
    def width(self) -> int:
        return filled(self.names)


def filled(cells: Iterable[str]) -> int:
    return sum(1 for cell in cells if cell and not cell.isspace())


def find_header(top: Sequence[Cells], required: Required) -> Header | None:
    """The first row with the required names or, with none required, the first that is not a title."""
    rows = [(number, cells) for number, cells in top if filled(cells)]
    if required:
        named = [row for row in rows if not absent(required, row[1])]
        # A title can be a column's name, alone on its row, just above the real header.
        if len(named) > 1 and named[:2] == rows[:2] and filled(named[0][1]) == 1 < filled(named[1][1]):
            del named[0]
        rows = named
    elif rows:
        [(usual, _)] = Counter(filled(cells) for _, cells in reversed(rows)).most_common(1)
        # pandas leaves its index column unnamed, so the header over one column of data has one name.
        indexed = usual == 2 == max(len(cells) for _, cells in rows)
        rows = [row for row in rows if filled(row[1]) > usual / 2 or (indexed and not row[1][0])]
    return Header(rows[0][0], [cell.strip() for cell in rows[0][1]]) if rows else None


def no_header(path: Path, top: Sequence[Cells], required: Required) -> UserError:
    """Describe the row that comes nearest to being the header."""
    guess = find_header(top, ())
    candidates = [guess.names if guess else [], *(cells for _, cells in top)]
    nearest = min(candidates, key=lambda names: len(absent(required, names)))
    return no_columns(path, nearest, required)


def no_columns(path: Path, names: Sequence[str], required: Required) -> UserError:
    return MissingColumn(
        f"{path} has no column {' and no '.join(absent(required, names))}. "
        f"Its columns seem to be {listed(names)}. Add or rename the column in the header."
    )


def table_records(
    rows: Iterable[Cells | UserError], header: Header, path: Path, unit: str, required: Required
) -> Iterator[Record | UserError]:
    names = _distinct(header, path, unit, required)
    # Unnamed columns to the right of the header are padding. Text there means that cells have shifted.
    width = max((index for index, name in enumerate(header.names, 1) if name), default=0)
    for row in rows:
        if isinstance(row, UserError):
            yield row
            continue
        number, cells = row
        if number <= header.row or not filled(cells):
            continue
        if filled(cells[width:]):
            yield UserError(
                f"{path}, {unit} {number}: the row has cells beyond the header's {width} columns. "
                "Put quotes around a value that holds the separator, or name the extra column."
            )
        # Files joined with `cat` repeat their header. With one column it could as well be a value.
        elif width == 1 or [cell.strip("\ufeff ") for cell in cells[:width]] != header.names[:width]:
            cells += [""] * (width - len(cells))
            yield Record({name: cells[index] for index, name in names.items()}, path, number, unit)


def _distinct(header: Header, path: Path, unit: str, required: Required) -> dict[int, str]:
    """Each named column by its position. A repeated name gets a number, unless the caller needs it."""
    needed = {folded(name) for entry in required for name in ([entry] if isinstance(entry, str) else entry)}
    names: dict[int, str] = {}
    seen: Counter[str] = Counter()
    for index, name in enumerate(header.names):
        if name:
            seen[name] += 1
            if seen[name] > 1 and (not required or folded(name) in needed):
                raise UserError(f"{path}, {unit} {header.row}: two columns are named {name!r}. Rename one.")
            names[index] = name if seen[name] == 1 else f"{name} ({seen[name]})"
    return names
