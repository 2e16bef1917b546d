"""What every reader of raw files gives: for a split, where it can come from and how to read it."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from touchstone_core.errors import UserError
from touchstone_core.formats.rows import Split
from touchstone_core.reading import Record, read_records, read_text

ANSWERED: tuple[Split, ...] = ("train", "validation", "eval")


@dataclass(slots=True)
class Draft:
    """A row before it is checked."""

    # Unique within its split, and the same whichever copy of the data it was read from.
    key: str | int
    input: str
    output: str
    where: str
    # None is the dataset's.
    instruction: str | None = None
    group: str | None = None
    meta: dict[str, Any] = field(default_factory=dict)
    # The publisher's program, in Python. It is not imported, as rows and their digests must stay as they are.
    program: str | None = None


@dataclass
class Remarks:
    """What reading one split found to say."""

    # Each of these marks the split partial.
    lacks: list[str] = field(default_factory=list)
    dropped: Counter[str] = field(default_factory=Counter)
    first_dropped: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def drop(self, reason: str, where: str) -> None:
        self.dropped[reason] += 1
        self.first_dropped.setdefault(reason, where)


@dataclass(frozen=True)
class Origin:
    split: Split
    files: Sequence[Path]
    read: Callable[[Remarks], Iterable[Draft]]
    # The size of the whole split, where it is not the dataset's.
    expected: int | None = None
    # A user cannot mend the publisher's files, so a bad gold answer there is dropped and not refused.
    published: bool = True


Reader = Callable[[Path, Remarks], Iterable[Draft]]


def file_origins(folder: Path, names: dict[Split, str], reader: Reader) -> Iterator[Origin]:
    """An origin for each split whose one file is there."""
    for split, name in names.items():
        if (folder / name).is_file():
            yield file_origin(split, folder / name, reader)


def file_origin(split: Split, path: Path, reader: Reader, expected: int | None = None) -> Origin:
    return Origin(split, [path], lambda remarks: reader(path, remarks), expected)


def located_lines(path: Path, assume: str = "utf-8") -> list[tuple[str, str]]:
    """Each line that is not blank, and where it is."""
    lines = enumerate(read_text(path, assume=assume).split("\n"), 1)
    return [(line, f"{path}, line {number}") for number, line in lines if line.strip()]


def first_record(path: Path, *columns: str) -> Record | None:
    """The first row, if the file has one of these columns. Damage is left for the real reading to report."""
    try:
        return next(read_records(path, [columns]), None)
    except UserError:
        return None


def is_unanswered(path: Path, question: tuple[str, ...], answer: tuple[str, ...]) -> bool:
    """Whether the file is sound, has rows, and answers none of them."""
    seen = False
    try:
        for record in read_records(path, [question]):
            if any(str(record[key]).strip() for key in answer if record.get(key) is not None):
                return False
            seen = True
    except UserError:
        return False
    return seen
