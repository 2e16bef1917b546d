"""Scores that need no model. A result that does not beat them shows nothing."""

from collections import Counter
from collections.abc import Iterator, Sequence

from touchstone_eval.kinds.record import Mark, Scorer
from touchstone_eval.replies import Reply
from touchstone_eval.statistics.metrics import Tally
from touchstone_eval.task import Task

_COMMON_ANSWERS_TRIED = 2


def guessing(
    task: Task, rows: Sequence[Reply], marks: Sequence[Mark], scorer: Scorer
) -> Iterator[tuple[str, float]]:
    """Expected values. On balanced labels a guess has a far better F1 than any constant."""
    golds = Counter(mark.gold for mark in marks)
    shares = [count / golds.total() for count in golds.values()]
    label, top = golds.most_common(1)[0][0], max(shares)
    constant = {"accuracy": top, "weighted_f1": top * 2 * top / (1 + top), "mcc": 0.0}
    yield f"always {label}", constant[task.headline]
    if task.headline == "weighted_f1":
        even = 1 / len(shares)
        yield "an even guess", sum(share * 2 * share * even / (share + even) for share in shares)
        yield "a guess by label frequency", sum(share * share for share in shares)


def answering_alike(
    task: Task, rows: Sequence[Reply], marks: Sequence[Mark], scorer: Scorer
) -> Iterator[tuple[str, float]]:
    yield "an empty reply", score_of([""] * len(rows), task, rows, scorer)
    for gold, times in Counter(row.gold for row in rows).most_common(_COMMON_ANSWERS_TRIED):
        # An answer that occurs once is no baseline: on one row it would score 1.
        if times > 1:
            shown = "; ".join(gold.removeprefix("The answer is:").split("\n"))
            yield f"always {shown[:40]}", score_of([gold] * len(rows), task, rows, scorer)


def score_of(replies: Sequence[str], task: Task, rows: Sequence[Reply], scorer: Scorer) -> float:
    counts = [scorer.mark(reply, row).counts for reply, row in zip(replies, rows, strict=True)]
    return Tally.of(counts, [0] * len(rows)).value(task.headline)
