"""A table, described once. The page and the Markdown, CSV and LaTeX files all show the same one."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum
from itertools import groupby
from typing import Literal

MISSING = "–"


class Caveat(Enum):
    """A reason not to take a score at face value: a letter, a word and what it means."""

    TRIVIAL = "t", "trivial", "not clearly better than answers that need no model"
    PARTIAL = "p", "partial", "only some of the benchmark's rows or tasks"
    LEAKED = "l", "leaked", "some rows occur in training data"
    UNLIKE = "u", "unlike", "not measured like the figures beside it"

    def __init__(self, letter: str, word: str, meaning: str) -> None:
        self.letter, self.word, self.meaning = letter, word, meaning


@dataclass(frozen=True)
class RowFilter:
    """What a link sets in the page's row browser."""

    model: str
    tasks: Sequence[str]
    show: str = ""
    # Only the rows whose reply is that of the row at this place in the task.
    same_reply_as: int | None = None


@dataclass(frozen=True)
class Number:
    value: float
    # A 95% interval.
    low: float | None = None
    high: float | None = None
    digits: int = 3
    signed: bool = False
    # Each mark, with what the page says about this very number.
    marks: dict[Caveat, str] = field(default_factory=dict)
    # The same score without the leaked rows.
    clean: float | None = None
    # The share of answers that were inferred from the reply rather than stated in it.
    inferred: float | None = None
    rows: RowFilter | None = None
    # The best of its line or column, by a lead that is real.
    best: bool = False

    def show(self, value: float | None = None) -> str:
        shown = self.value if value is None else value
        if not math.isfinite(shown):
            return str(shown)
        return format(shown, f"{'+' if self.signed else ''}z,.{self.digits}f")

    @property
    def interval(self) -> str:
        if self.low is None or self.high is None:
            return ""
        return f"[{self.show(self.low)}, {self.show(self.high)}]"

    @property
    def details(self) -> list[str]:
        """What stands beside the value and its interval."""
        clean = [] if self.clean is None else [f"clean {self.show(self.clean)}"]
        return clean + ([] if self.inferred is None else [f"{percent(self.inferred)} inferred"])


@dataclass(frozen=True)
class PValue:
    value: float


@dataclass(frozen=True)
class Conclusion:
    text: str
    tone: Literal["good", "bad", "unclear"]


@dataclass(frozen=True)
class RowsLink:
    """A count or a text that, on the page, opens the row browser."""

    content: str | int
    rows: RowFilter


Cell = str | int | Number | PValue | Conclusion | RowsLink | None


@dataclass(frozen=True)
class Column:
    name: str
    # A heading that spans neighbouring columns, such as a model's name.
    group: str = ""
    # The page draws this column's intervals as bars.
    bars: bool = False
    # A narrow screen leaves it out, so that the scores are in view.
    minor: bool = False

    @property
    def full_name(self) -> str:
        return f"{self.group}: {self.name}" if self.group else self.name


@dataclass(frozen=True)
class TableLine:
    cells: Sequence[Cell]
    # A heading over neighbouring lines, such as their language.
    section: str = ""
    strong: bool = False


@dataclass(frozen=True)
class Table:
    # The stem of its files.
    name: str
    title: str
    columns: Sequence[Column]
    lines: Sequence[TableLine]
    notes: Sequence[str] = ()
    # Files have no headings between lines, so there the sections are a column of this name.
    section_name: str = ""

    def column(self, index: int) -> list[Cell]:
        return [line.cells[index] for line in self.lines]

    def is_numeric(self, index: int) -> bool:
        cells = (cell.content if isinstance(cell, RowsLink) else cell for cell in self.column(index))
        return any(isinstance(cell, int | Number | PValue) for cell in cells)

    @property
    def groups(self) -> list[tuple[str, int]]:
        """Each spanning heading and its width in columns."""
        return [(name, len(list(same))) for name, same in groupby(column.group for column in self.columns)]

    @property
    def marks(self) -> list[Caveat]:
        numbers = [cell for line in self.lines for cell in line.cells if isinstance(cell, Number)]
        return [mark for mark in Caveat if any(mark in number.marks for number in numbers)]

    def flat(self) -> "Table":
        """The same table with its sections as a first column."""
        if not self.section_name:
            return self
        lines = [TableLine([line.section, *line.cells], strong=line.strong) for line in self.lines]
        return Table(self.name, self.title, [Column(self.section_name), *self.columns], lines, self.notes)


def columns(*names: str, minor: bool = False) -> list[Column]:
    return [Column(name, minor=minor) for name in names]


def number(value: float | None, digits: int = 3) -> Number | None:
    return None if value is None else Number(value, digits=digits)


def cell_text(cell: Cell) -> str:
    match cell:
        case None:
            return MISSING
        case int():
            return f"{cell:,}"
        case Number():
            remarks = ", ".join([*(mark.word for mark in cell.marks), *cell.details])
            return " ".join(filter(None, [cell.show(), cell.interval, remarks and f"({remarks})"]))
        case PValue():
            return "<0.001" if cell.value < 0.001 else f"{cell.value:.3f}"
        case Conclusion():
            return cell.text
        case RowsLink():
            return cell_text(cell.content)
    return cell


def percent(share: float) -> str:
    """A few rows of many never read as none."""
    return "<1%" if 0 < share < 0.01 else f"{share:.0%}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
