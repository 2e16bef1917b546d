"""Which row of one result is which row of another. Their content decides, and not their place in a file."""

import re
import zlib
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

from touchstone_eval.results import ScoredRow

ScoredRows = Sequence[ScoredRow]

# The id of a row that came from another harness's file and was not matched to the benchmark's.
_LINE_NUMBER = re.compile(r"(line-)?\d+")


@dataclass(frozen=True)
class Pairing:
    # From a row's place in A to its place in B, in A's order.
    places: dict[int, int]
    # Whether every row of both has a partner, and whether all partners were asked in the same words.
    same_rows: bool
    same_prompts: bool
    # One side has no prompts, so only the order of the gold answers says that the rows are the same.
    by_line: bool


def pair_rows(a: ScoredRows, b: ScoredRows) -> Pairing:
    """Partners have the same gold answer, and the same prompt or, failing that, the same input text."""
    places: dict[int, int] = {}
    prompts = has_prompts(a) and has_prompts(b)
    if prompts:
        places |= _pair_by(a, b, places, lambda row: row.prompt_digest)
        # Several questions about one text are told apart by the benchmark's ids, where rows have them.
        places |= _pair_by(
            a, b, places, lambda row: _benchmark_id(row) and (row.content_digest, _benchmark_id(row))
        )
        places |= _pair_by(a, b, places, lambda row: row.content_digest)
    by_line = not prompts and not all(map(_benchmark_id, [*a, *b]))
    if by_line:
        if [row.gold for row in a] == [row.gold for row in b]:
            places = {place: place for place in range(len(a))}
    elif len(places) < min(len(a), len(b)) and _ids_agree(a, b, places):
        places |= _pair_by(a, b, places, _benchmark_id)
    return Pairing(
        dict(sorted(places.items())),
        same_rows=len(places) == len(a) == len(b),
        same_prompts=all(a[i].prompt_digest == b[j].prompt_digest for i, j in places.items()),
        by_line=by_line,
    )


def has_prompts(rows: ScoredRows) -> bool:
    """One text in every row is an instruction, which tells no row from another."""
    digests = {row.prompt_digest for row in rows}
    return len(digests) > 1 or (len(rows) == 1 and None not in digests)


def _benchmark_id(row: ScoredRow) -> str | None:
    return row.benchmark_id or (None if _LINE_NUMBER.fullmatch(row.id) else row.id)


def _ids_agree(a: ScoredRows, b: ScoredRows, places: dict[int, int]) -> bool:
    """Ids number the rows of a source file, so they name other rows once that file has changed."""
    golds = {row.id: row.gold for row in a}
    return all(golds.get(row.id, row.gold) == row.gold for row in b) and all(
        a[i].id == b[j].id for i, j in places.items()
    )


def _pair_by(
    a: ScoredRows, b: ScoredRows, paired: dict[int, int], key: Callable[[ScoredRow], Hashable]
) -> dict[int, int]:
    """New pairs among the rows that have no partner yet."""
    ours, theirs = _by_key(a, set(paired), key), _by_key(b, set(paired.values()), key)
    return {i: j for name in ours for i, j in zip(ours[name], theirs.get(name, []), strict=False)}


def _by_key(
    rows: ScoredRows, taken: set[int], key: Callable[[ScoredRow], Hashable]
) -> dict[Hashable, list[int]]:
    found: dict[Hashable, list[int]] = defaultdict(list)
    for place, row in enumerate(rows):
        if place not in taken and (name := key(row)):
            found[name, row.gold].append(place)
    # Repeats are ordered by what was answered, so that a file equals its shuffled copy. The checksum keeps
    # that order from favouring any answer where one side has more repeats than the other.
    for places in found.values():
        if len(places) > 1:
            places.sort(key=lambda at: (zlib.crc32(ascii(rows[at].answer).encode()), rows[at].score or 0))
    return found
