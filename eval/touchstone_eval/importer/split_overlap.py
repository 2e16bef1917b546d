"""Keeping a task's splits apart: validation from all else, and fixed shots from what is scored."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from touchstone_core.formats.rows import Row
from touchstone_core.store.fingerprint import fingerprint
from touchstone_eval.benchmarks.record import Grouping

_VALIDATION_SHARE = 0.1
_MOST_VALIDATION_ROWS = 1000


def _text_key(grouping: Grouping, row: Row) -> str:
    return "".join(grouping.source_text(row.input).casefold().split())


def found_in(grouping: Grouping, rows: Iterable[Row], others: Iterable[Row]) -> list[str]:
    """The ids of the rows whose source text is exactly that of one of the `others`."""
    texts = {grouping.source_text(row.input) for row in others}
    return [row.id for row in rows if grouping.source_text(row.input) in texts]


def apart_from(grouping: Grouping, rows: Iterable[Row], others: Iterable[Row]) -> list[Row]:
    """The rows whose source text is not among the `others`, whatever its case and spacing."""
    texts = {_text_key(grouping, row) for row in others}
    return [row for row in rows if _text_key(grouping, row) not in texts]


def draw_validation(
    grouping: Grouping, train: Sequence[Row], scored: Sequence[Row]
) -> tuple[list[Row], list[Row]]:
    """What stays in train, and about a tenth that shares no text or group with it or with `scored`."""
    wanted = min(max(1, round(len(train) * _VALIDATION_SHARE)), _MOST_VALIDATION_ROWS)
    reported = {row.id for row in scored}
    drawn: set[str] = set()
    clusters = [cluster for cluster in _clusters(grouping, [*train, *scored]) if reported.isdisjoint(cluster)]
    # A digest and not a generator's shuffle, so that the draw is the same in every version of Python.
    for cluster in sorted(clusters, key=lambda ids: fingerprint(ids[0])):
        if len(drawn) >= wanted:
            break
        if len(drawn) + len(cluster) <= len(train) / 2:
            drawn.update(cluster)
    return [row for row in train if row.id not in drawn], [row for row in train if row.id in drawn]


def _clusters(grouping: Grouping, rows: Sequence[Row]) -> list[list[str]]:
    """The ids of rows that a shared text or group links, directly or through other rows."""
    from scipy.cluster.hierarchy import DisjointSet

    linked = DisjointSet(range(len(rows)))
    first: dict[tuple[str, str], int] = {}
    for position, row in enumerate(rows):
        linked.merge(position, first.setdefault(("text", _text_key(grouping, row)), position))
        if row.group:
            linked.merge(position, first.setdefault(("group", row.group), position))
    clusters = defaultdict(list)
    for position, row in enumerate(rows):
        clusters[linked[position]].append(row.id)
    return list(clusters.values())
