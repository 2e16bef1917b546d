"""Find evaluation rows inside training examples, whatever the wording of the request around them.

An evaluation row is the lines (in Chinese, the sentences) of its input, without case, spaces, punctuation
and option letters. An example holds it when it has most of those lines. A short row could occur by chance,
and must match whole.
"""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from touchstone_core.formats.rows import Row, Split, imported_tasks, load_rows
from touchstone_data_prep.mix.examples import Example

_SCORED: tuple[Split, ...] = ("eval", "validation")
_LEAST_SHARE = 0.8
# In UTF-8: about 8 English words or 12 Chinese characters.
_SHORT_BYTES = 36
# Shorter than this, not even a line of its own tells a row from chance.
_LINE_BYTES = 12
_ANCHOR_CHARACTERS = 32
_BOILERPLATE_GROUPS, _BOILERPLATE_SHARE = 5, 0.1

_NOT_ALPHANUMERIC = re.compile(r"[\W_]+")
# Chinese rows put a question and its passage, or several labelled fields, on one line.
_BREAK = re.compile(r"[\n。？！]|(?:^| )[\u4e00-\u9fff]{1,6}: ")
_LABEL = re.compile(r"^\W*(?:[A-H][.．、)）:：]|(?i:question|context|text|input|问题|题目|文本)[:：])")

Lines = tuple[str, ...]


class EvaluationRow(NamedTuple):
    task: str
    id: str


def normalise(text: str) -> str:
    return _NOT_ALPHANUMERIC.sub("", unicodedata.normalize("NFKC", text).casefold())


class LeakIndex:
    """The evaluation and validation rows of every imported task."""

    def __init__(self, data: Path | None) -> None:
        import ahocorasick

        self.tasks = imported_tasks(data) if data else []
        self._short: dict[str, list[EvaluationRow]] = defaultdict(list)
        long: dict[Lines, list[EvaluationRow]] = defaultdict(list)
        for scored, row, lines in _scored_rows(data, self.tasks) if data else ():
            if len("".join(lines).encode()) >= _SHORT_BYTES:
                long[lines].append(scored)
            else:
                # The prompt of a row that is all punctuation would be that of every row of its task.
                prompt = _whole(row.prompt) if lines else ""
                for key in {"".join(lines), _whole(row.input or row.instruction), prompt} - {""}:
                    self._short[key].append(scored)
        self._long = list(long.items())
        self._automaton = ahocorasick.Automaton()
        for anchor, numbers in _anchors(list(long)).items():
            self._automaton.add_word(anchor, numbers)
        self._automaton.make_automaton()

    def find(self, example: Example) -> set[EvaluationRow]:
        if not self.tasks:
            return set()
        requests = example.requests
        keys = {_whole(text) for text in (example.subject, *requests)}
        lines = (line for text in requests for line in text.splitlines() if len(line) < 4 * _SHORT_BYTES)
        keys.update(key for key in map(_line, lines) if len(key.encode()) >= _LINE_BYTES)
        found = {row for key in keys for row in self._short.get(key, ())}
        if self._long:
            text = normalise("\n".join(example.texts))
            for number in {number for _, numbers in self._automaton.iter(text) for number in numbers}:
                wanted, rows = self._long[number]
                if sum(len(line) for line in wanted if line in text) >= _LEAST_SHARE * sum(map(len, wanted)):
                    found.update(rows)
        return found


def _whole(text: str) -> str:
    """Nothing for a text too long to equal a short row, which saves normalising it."""
    return (normalise(text) or text.strip()) if len(text) < 2000 else ""


def _line(line: str) -> str:
    return normalise(_LABEL.sub("", line))


def _scored_rows(data: Path, tasks: list[str]) -> Iterator[tuple[EvaluationRow, Row, Lines]]:
    """Lines that many of a task's rows have are its template, and tell nothing."""
    for task in tasks:
        rows = [
            (EvaluationRow(task, row.id), row, _lines(row.input or row.instruction))
            for split in _SCORED
            for row in load_rows(data, task, split)
        ]
        groups: dict[str | Lines, set[str]] = defaultdict(set)
        for _, row, lines in rows:
            groups[row.group or lines].update(lines)
        uses = Counter(line for lines_used in groups.values() for line in lines_used)
        common = max(_BOILERPLATE_GROUPS, _BOILERPLATE_SHARE * len(groups))
        for scored, row, lines in rows:
            yield scored, row, tuple(line for line in lines if uses[line] < common) or lines


def _lines(text: str) -> Lines:
    return tuple(filter(None, map(_line, _BREAK.split(text))))


def _anchors(texts: list[Lines]) -> dict[str, list[int]]:
    """Short strings of which an example must have one to hold a text, and the texts that each stands for.

    A line's anchor is its rarest window: the records of one task can differ in a few figures only.
    """
    lines = [(number, line) for number, text in enumerate(texts) for line in _indispensable(text)]
    uses = Counter(window for _, line in lines for window in _windows(line))
    anchors = defaultdict(list)
    for number, line in lines:
        anchors[min(_windows(line), key=uses.__getitem__)].append(number)
    return anchors


def _indispensable(text: Lines) -> Iterator[str]:
    """The longest lines, until there are too many for a match to lack them all."""
    spare = (1 - _LEAST_SHARE) * sum(map(len, text))
    for line in sorted(text, key=len, reverse=True):
        yield line
        spare -= len(line)
        if spare < 0:
            return


def _windows(line: str) -> list[str]:
    last = max(0, len(line) - _ANCHOR_CHARACTERS)
    return [line[start : start + _ANCHOR_CHARACTERS] for start in (*range(0, last, _ANCHOR_CHARACTERS), last)]
