"""Finding benchmark passages in a document, and cutting out the sentences that hold them."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from touchstone_data_prep.corpus.decontaminate.benchmark_index import NEEDLES_FILE, TEXTS_FILE
from touchstone_data_prep.corpus.decontaminate.ngrams import WINDOW_BYTES, fold, source_offsets, window_hashes
from touchstone_data_prep.corpus.decontaminate.sentences import is_bare_name, whole_sentences

_FILTER_BITS = 24
_FILTER_SHIFT = np.uint64(64 - _FILTER_BITS)
# Bounds the pairs of position and needle in memory when many needles begin alike.
_POSITIONS_AT_ONCE = 2000


class Decontaminator:
    def __init__(self, folder: Path) -> None:
        self._texts = (folder / TEXTS_FILE).read_bytes()
        with np.load(folder / NEEDLES_FILE) as arrays:
            self._heads, self._tails = arrays["heads"], arrays["tails"]
            self._starts, self._lengths = arrays["starts"], arrays["lengths"]
            self._text_starts, self._sentence_starts = arrays["text_starts"], arrays["sentence_starts"]
        self._may_be_head = np.zeros(1 << _FILTER_BITS, dtype=bool)
        self._may_be_head[self._heads >> _FILTER_SHIFT] = True

    def cut(self, text: str, hits: Counter[int]) -> tuple[str, int]:
        """What is left of `text`, and how many passages went. `hits` counts them by benchmark text."""
        passages = 0
        # A cut brings two ends together, which may spell another benchmark sentence.
        while leaks := self._leaks(text):
            hits.update(number for number, _, _ in leaks)
            kept: list[str] = []
            done = 0
            for start, end in sorted(whole_sentences(text, start, end) for _, start, end in leaks):
                if not kept or text[done:start].strip():
                    kept.append(text[done:start])
                    passages += 1
                done = max(done, end)
            text = "\n".join(filter(None, map(str.strip, [*kept, text[done:]])))
        return text, passages

    def _leaks(self, text: str) -> list[tuple[int, int, int]]:
        """The benchmark text's number and the range of `text`, for each match that is more than a name."""
        if not (matches := list(self._matches(fold(text)))):
            return []
        at = source_offsets(text)
        spans = (
            (number, int(at[start]), int(at[end - 1]) + 1, whole) for number, start, end, whole in matches
        )
        return [
            (number, start, end)
            for number, start, end, whole in spans
            if not is_bare_name(text, start, end, is_whole_row=whole)
        ]

    def _matches(self, folded: bytes) -> Iterator[tuple[int, int, int, bool]]:
        """For each passage: the benchmark text's number, its range in `folded`, and whether it is whole."""
        reached: dict[int, int] = {}
        for position, needle in self._candidates(folded):
            start, length = int(self._starts[needle]), int(self._lengths[needle])
            number = int(np.searchsorted(self._text_starts, start, side="right")) - 1
            is_new = position + length > reached.get(number, 0)
            if is_new and folded.startswith(self._texts[start : start + length], position):
                before, after = self._extent(folded, position, start, length)
                reached[number] = position + after
                is_whole = self._texts[start - before - 1] == self._texts[start + after] == 0
                yield number, position - before, position + after, is_whole

    def _candidates(self, folded: bytes) -> Iterator[tuple[int, int]]:
        """Positions at which a needle's first and last windows both stand."""
        hashes = window_hashes(folded)
        likely = np.flatnonzero(self._may_be_head.take((hashes >> _FILTER_SHIFT).view(np.int64)))
        for batch in range(0, len(likely), _POSITIONS_AT_ONCE):
            positions = likely[batch : batch + _POSITIONS_AT_ONCE]
            first = np.searchsorted(self._heads, hashes[positions])
            is_head = self._heads.take(first, mode="clip") == hashes[positions]
            positions, first = positions[is_head], first[is_head]
            if not len(positions):
                continue
            counts = np.searchsorted(self._heads, hashes[positions], side="right") - first
            needles = np.arange(counts.sum()) + np.repeat(first - (np.cumsum(counts) - counts), counts)
            positions = np.repeat(positions, counts)
            tails = hashes.take(positions + self._lengths[needles] - WINDOW_BYTES, mode="clip")
            fits = tails == self._tails[needles]
            yield from zip(positions[fits].tolist(), needles[fits].tolist(), strict=True)

    def _extent(self, folded: bytes, position: int, start: int, length: int) -> tuple[int, int]:
        """How far before and after `position` the document goes on agreeing with the benchmark text."""
        texts, before, after = self._texts, 0, length
        while before < position and folded[position - before - 1] == texts[start - before - 1]:
            before += 1
        while position + after < len(folded) and folded[position + after] == texts[start + after]:
            after += 1
        # The next sentences of both may begin with the same word by chance.
        bounds = self._sentence_starts
        opening = int(bounds[np.searchsorted(bounds, start - before)])
        if opening <= start and opening - (start - before) < WINDOW_BYTES:
            before = start - opening
        closing = int(bounds[np.searchsorted(bounds, start + after, side="right") - 1])
        if closing >= start + length and start + after - closing < WINDOW_BYTES:
            after = closing - start
        return before, after
