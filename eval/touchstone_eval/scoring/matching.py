"""Finds the benchmark's row behind each prompt of another harness's file, by its text."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from rapidfuzz.fuzz import ratio

from touchstone_core.formats.rows import Row
from touchstone_eval.row_digests import letters_and_digits

# Inputs are looked up by this many of their first letters. A shorter one must be the whole text.
_KEY = 8
# A bare question is known by being the end of one input, if it is at least this long.
_SHORTEST_QUESTION = 20
# Harnesses lay out a page's tables and earlier turns in their own ways, so a page need only be this alike.
_PAGE, _ALIKE = 1000, 90


def candidate_rows(prompts: Sequence[str], rows: Sequence[Row]) -> list[list[Row]]:
    """For each prompt, the rows that it asks: none, one, or several that the benchmark repeats."""
    index = _Index(rows)
    texts = [letters_and_digits(prompt) for prompt in prompts]
    found = [index.find(text) for text in texts]
    # A harness puts the same words around every input. Others make it another text that quotes this one.
    edges = Counter(edge for _, edge in found)
    framed = [
        inputs if edges[edge] > 1 or len(texts) == 1 or edge == ("", "") else [] for inputs, edge in found
    ]
    return [
        index.asked(text, inputs, frames)
        for text, (inputs, _), frames in zip(texts, found, framed, strict=True)
    ]


class _Index:
    def __init__(self, rows: Sequence[Row]) -> None:
        self._rows: dict[str, list[Row]] = defaultdict(list)
        for row in rows:
            self._rows[letters_and_digits(row.input)].append(row)
        self._rows.pop("", None)
        self._starting, self._ending = defaultdict(list), defaultdict(list)
        for text in self._rows:
            self._starting[text[:_KEY]].append(text)
            self._ending[text[-_SHORTEST_QUESTION:]].append(text)
        self._instructions = {text: letters_and_digits(text) for text in {row.instruction for row in rows}}

    def find(self, text: str) -> tuple[list[Row], tuple[str, str]]:
        """The rows whose input a text holds, with the letters just before that input and all after it."""
        if text in self._rows:
            return self._rows[text], ("", "")
        starts = [(at, text[at : at + _KEY]) for at in range(len(text))]
        starts = [(at, key) for at, key in starts if key in self._starting]
        whole = [
            (at + len(held), len(held), held)
            for at, held in self._inputs(starts)
            if text.startswith(held, at)
        ]
        # The last input is the one asked, as earlier ones are shots.
        if whole:
            end, size, held = max(whole)
            return self._rows[held], (text[: end - size][-3:], text[end:])
        pages = [
            (ratio(held, text[at:]), held)
            for at, held in self._inputs(starts)
            if len(held) > _PAGE
            and text.startswith(held[: _PAGE // 10], at)
            and self._question(held) in text[-_PAGE // 2 :]
        ]
        if pages and max(pages)[0] >= _ALIKE:
            return self._rows[max(pages)[1]], ("", "")
        asking = [
            held
            for held in self._ending.get(text[-_SHORTEST_QUESTION:], [])
            if self._question(held).endswith(text)
        ]
        return self._rows[asking[0]] if len(asking) == 1 and len(asking[0]) > _PAGE else [], ("", "")

    def _inputs(self, starts: list[tuple[int, str]]) -> Iterator[tuple[int, str]]:
        return ((at, held) for at, key in starts for held in self._starting[key])

    def _question(self, held: str) -> str:
        return letters_and_digits(self._rows[held][0].input.rpartition("\n")[2])

    def asked(self, text: str, rows: list[Row], framed: list[Row]) -> list[Row]:
        """Where one input has several questions, the instruction must say which is asked."""
        instructed = [row for row in rows if row.instruction and self._instructions[row.instruction] in text]
        return instructed or (framed if len({row.instruction for row in framed}) == 1 else [])
