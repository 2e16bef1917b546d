"""What a report is made of. Sections are built from results; the page and the files are written from them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from matplotlib.figure import Figure

from touchstone_eval.report.table import Conclusion, Number, RowsLink, Table
from touchstone_eval.results import Confusion

# Every name that a user or a dataset chose passes through one of these on its way into a figure.
Label = Callable[[str], str]


@dataclass(frozen=True)
class Chart:
    # The stem of its files.
    name: str
    caption: str
    inches: tuple[float, float]
    draw: Callable[[Figure, Label], None]
    # The height when the page draws it again for a phone. A chart without one is only written to files.
    phone_height: float | None = None
    # The numbers that it draws, unless a table beside it has them.
    values: Table | None = None


@dataclass(frozen=True)
class Finding:
    text: str
    links: Sequence[RowsLink] = ()
    # How many more there are than `links` lists.
    more: int = 0


@dataclass(frozen=True)
class Card:
    """The answer, for one model, to "is it better, and where does it fail?"."""

    model: str
    title: str
    verdict: Conclusion | None
    figure: Number | None
    figure_name: str
    findings: Sequence[Finding]
    failures: Sequence[Finding] = ()
    warnings: Sequence[str] = ()


@dataclass(frozen=True)
class Matrix:
    title: str
    model: str
    task: str
    confusion: Confusion
    # The score that the matrix explains, for its marks.
    score: Number | None
    # The labels as a reader knows them, where the data has codes.
    names: Sequence[str]


@dataclass(frozen=True)
class Facts:
    title: str
    values: dict[str, str]


@dataclass(frozen=True)
class Fold:
    """Shown on request."""

    title: str
    blocks: Sequence["Block"]


# A string is a paragraph.
Block = str | Table | Chart | Card | Matrix | Facts | Fold


@dataclass(frozen=True)
class Section:
    id: str
    title: str
    blocks: Sequence[Block] = field(default_factory=list)


def unfolded(blocks: Sequence[Block]) -> Iterator[Block]:
    for block in blocks:
        if isinstance(block, Fold):
            yield from unfolded(block.blocks)
        else:
            yield block
        if isinstance(block, Chart) and block.values:
            yield block.values


def numbered(name: str, index: int) -> str:
    """File stems for the first, second, ... of a kind: `study`, `study-2`."""
    return f"{name}-{index + 1}" if index else name
