"""The benchmark's evaluation and validation rows, as the needles that decontamination looks for."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from touchstone_core.formats.corpus import Contamination
from touchstone_core.formats.rows import Row, imported_tasks, load_rows
from touchstone_core.progress import progress
from touchstone_core.store.atomic import atomic_folder
from touchstone_core.store.stored import Stored
from touchstone_data_prep.corpus.clean.repairs import repair_characters
from touchstone_data_prep.corpus.decontaminate.ngrams import WINDOW_BYTES, fold, window_hashes, word_count

TEXTS_FILE = "texts.bin"
NEEDLES_FILE = "needles.npz"
_ROWS_FILE = "rows.json"

_MIN_WORDS = 8
_MAX_NAME_WORDS = 20
# A short answer is a name or a term, which any document may use.
_MIN_ANSWER_WORDS = 13
# A long sentence is also sought in overlapping slices, so that an edited or shortened copy is found.
_SLICE_BYTES = 100
# A sentence in more rows of one task than this is the task's wording, not a row's content.
_TEMPLATE_ROWS = 100
# Not after an initial or an option's letter: an option alone is often a term, such as a law's name.
_SENTENCE_END = re.compile(r"(?<=[。！？\n])|(?<=[.!?])(?<!\b[A-Z]\.)(?= +[\"“(]?[A-Z])|(?<= [.!?]) ")
# A field's name, as in `Question: `, `Top3: b'` or ` 事件类型: `. The text's source has no such thing.
_FIELD_NAME = re.compile(
    r"(^[^:\n]{1,30}: (?:b[\"'])?|(?<= )[\u4e00-\u9fff]{2,5}: |(?:^| )(?:文本|句子|事件类型)[:：])"
)
# Such a field holds only a name, which any document may use.
_NAME_FIELD = re.compile(r"(?i)(?:实体|主体|名称|\b(?:entity|company|name)(?: ?\d)?)[:：] ?$")


class BenchmarkRows(Stored):
    FORMAT = "touchstone-benchmark-index"

    # Task to row id to the numbers of that row's texts. A row without any is unchecked.
    texts: dict[str, dict[str, list[int]]]


def build_index(
    data: Path, folder: Path, tasks: Sequence[str] = (), edit: Callable[[Row], Row] | None = None
) -> None:
    """Of `tasks`, or of all in `data`. `edit` gives the form in which a row is looked for."""
    index = _Index()
    texts = {}
    tasks = tasks or imported_tasks(data)
    with progress("Indexing the benchmark", len(tasks), quiet_when_quick=True) as advance:
        for task in tasks:
            rows = load_rows(data, task, "eval") + load_rows(data, task, "validation")
            texts[task] = index.add_task(list(map(edit, rows)) if edit else rows)
            advance(1)
    with atomic_folder(folder) as scratch:
        index.save(scratch)
        BenchmarkRows(texts=texts).save(scratch / _ROWS_FILE)


def contamination(folder: Path, hits: Counter[int]) -> dict[str, Contamination]:
    """Turn the hits on each text into hits per task and row."""
    found = {}
    for task, rows in BenchmarkRows.load(folder / _ROWS_FILE).texts.items():
        checked = sum(map(bool, rows.values()))
        counts = {row: sum(hits[text] for text in texts) for row, texts in rows.items()}
        found[task] = Contamination(
            checked=checked, unchecked=len(rows) - checked, hits={row: n for row, n in counts.items() if n}
        )
    return found


class _Index:
    """Distinct texts, folded, in one stream. A zero byte, which no folded text holds, lies between them."""

    def __init__(self) -> None:
        self._stream = bytearray(b"\0")
        self._numbers: dict[tuple[str, ...], int | None] = {}
        self._text_starts: list[int] = []
        self._sentence_starts: list[int] = []
        self._needles: list[tuple[int, int]] = []

    def add_task(self, rows: list[Row]) -> dict[str, list[int]]:
        instructions = Counter(row.instruction for row in rows)
        contents = {row.id: list(_contents(row, instructions[row.instruction] > 1)) for row in rows}
        uses = Counter(text for texts in contents.values() for text in texts)
        sentences = {text: _sentences(text) for text in uses}
        rows_with: dict[str, int] = defaultdict(int)
        for text, count in uses.items():
            for sentence in set(sentences[text]):
                rows_with[sentence] += count
        numbers = {
            text: self._add(tuple(each for each in sentences[text] if rows_with[each] <= _TEMPLATE_ROWS))
            for text in uses
        }
        return {
            row: [number for text in texts if (number := numbers[text]) is not None]
            for row, texts in contents.items()
        }

    def _add(self, sentences: tuple[str, ...]) -> int | None:
        if sentences not in self._numbers:
            start = len(self._stream)
            letters, starts, needles = _folded_with_needles(sentences, start)
            for offset, value in _field_values(sentences):
                _, more_starts, more_needles = _folded_with_needles(value, start + offset)
                starts, needles = starts + more_starts, needles + more_needles
            self._numbers[sentences] = len(self._text_starts) if needles else None
            if needles:
                self._text_starts.append(start)
                self._sentence_starts += sorted(set(starts))
                self._needles += dict.fromkeys(needles)
                self._stream += letters + b"\0"
        return self._numbers[sentences]

    def save(self, folder: Path) -> None:
        stream = bytes(self._stream)
        starts, ends = np.array(self._needles, dtype=np.int64).reshape(-1, 2).T
        heads, tails = (_hashes_at(stream, at) for at in (starts, ends - WINDOW_BYTES))
        order = np.argsort(heads, kind="stable")
        (folder / TEXTS_FILE).write_bytes(stream)
        np.savez(
            folder / NEEDLES_FILE,
            heads=heads[order],
            tails=tails[order],
            starts=starts[order],
            lengths=(ends - starts)[order],
            text_starts=np.array(self._text_starts, dtype=np.int64),
            sentence_starts=np.array(self._sentence_starts, dtype=np.int64),
        )


def _hashes_at(stream: bytes, positions: NDArray[np.int64]) -> NDArray[np.uint64]:
    windows = b"".join(stream[at : at + WINDOW_BYTES] for at in positions.tolist())
    return window_hashes(windows)[::WINDOW_BYTES].copy()


def _contents(row: Row, shares_instruction: bool) -> Iterator[str]:
    if row.input:
        yield row.input
    if row.instruction and not (row.input and shares_instruction):
        yield row.instruction
    if len(row.output) > _MIN_ANSWER_WORDS and word_count(row.output) >= _MIN_ANSWER_WORDS:
        yield row.output


def _sentences(text: str) -> list[str]:
    pieces = _SENTENCE_END.split(repair_characters(text, Counter()))
    return [piece for piece in map(str.strip, pieces) if piece]


def _field_values(sentences: Sequence[str]) -> list[tuple[int, list[str]]]:
    """The sentences after each field name, and the number of folded bytes that come before them."""
    split = [_FIELD_NAME.split(sentence) for sentence in sentences]
    if all(len(pieces) == 1 for pieces in split):
        return []
    values: list[tuple[int, list[str]]] = [(0, [])]
    offset, is_name = 0, False
    for pieces in split:
        for position, piece in enumerate(pieces):
            offset += len(fold(piece))
            if position % 2:
                values.append((offset, []))
                is_name = bool(_NAME_FIELD.search(piece))
            elif is_name and word_count(piece) < _MAX_NAME_WORDS and not re.search("[，。]", piece):
                values.append((offset, []))
                is_name = False
            elif piece:
                values[-1][1].append(piece)
                is_name = False
    return values


def _folded_with_needles(
    sentences: Sequence[str], start: int
) -> tuple[bytes, list[int], list[tuple[int, int]]]:
    """The folded text and, were it at `start` in the stream, the bounds of its sentences and its needles."""
    folded = [fold(sentence) for sentence in sentences]
    starts = list(accumulate(map(len, folded), initial=start))
    return b"".join(folded), starts, list(_needles(sentences, folded, starts))


def _needles(sentences: Sequence[str], folded: list[bytes], starts: list[int]) -> Iterator[tuple[int, int]]:
    """Each long sentence, and each run of short ones that is as long, as a range of the stream."""
    run_start, run_words, found = starts[0], 0.0, False
    for sentence, letters, start, end in zip(sentences, folded, starts, starts[1:], strict=False):
        # Years and small numbers line up by chance, so figures alone never make a sentence long enough.
        is_figures = len(letters.translate(None, b"0123456789")) < 12
        words = min(word_count(sentence[:200]), 1 if is_figures else _MIN_WORDS)
        if words >= _MIN_WORDS and len(letters) >= WINDOW_BYTES:
            run_start = start
        run_words += words
        if run_words >= _MIN_WORDS and end - run_start >= WINDOW_BYTES:
            yield run_start, end
            run_start, run_words, found = end, 0, True
        if len(letters) > _SLICE_BYTES * 1.2:
            last = len(letters) - _SLICE_BYTES
            for offset in (*range(0, last, _SLICE_BYTES // 2), last):
                if len(set(letters[offset : offset + _SLICE_BYTES])) > 10:
                    yield start + offset, start + offset + _SLICE_BYTES
    if not found and starts[-1] - starts[0] >= WINDOW_BYTES and word_count(" ".join(sentences)) >= _MIN_WORDS:
        yield starts[0], starts[-1]
