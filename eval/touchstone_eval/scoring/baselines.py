"""The best score that needs no model. A result that does not beat it shows nothing."""

from collections import Counter
from collections.abc import Iterator, Sequence
from statistics import fmean, median_low

from touchstone_eval.replies import Reply
from touchstone_eval.results import Baseline
from touchstone_eval.scoring.marks import Mark, Scorer
from touchstone_eval.statistics import overlap
from touchstone_eval.statistics.metrics import Tally
from touchstone_eval.task import Task

_COMMON_ANSWERS_TRIED = 2


def best_baseline(task: Task, rows: Sequence[Reply], marks: Sequence[Mark], scorer: Scorer) -> Baseline:
    if task.kind in ("label", "option"):
        tried = _guessing(task, Counter(mark.gold for mark in marks))
    elif task.kind == "text" and task.headline == "rougeL":
        tried = _copying(rows, marks)
    else:
        tried = _answering_alike(task, rows, scorer)
    name, value = max(tried, key=lambda baseline: baseline[1])
    return Baseline(name=name, value=round(value, 12))


def _guessing(task: Task, golds: Counter[str]) -> Iterator[tuple[str, float]]:
    """Expected values. On balanced labels a guess has a far better F1 than any constant."""
    shares = [count / golds.total() for count in golds.values()]
    label, top = golds.most_common(1)[0][0], max(shares)
    constant = {"accuracy": top, "weighted_f1": top * 2 * top / (1 + top), "mcc": 0.0}
    yield f"always {label}", constant[task.headline]
    if task.headline == "weighted_f1":
        even = 1 / len(shares)
        yield "an even guess", sum(share * 2 * share * even / (share + even) for share in shares)
        yield "a guess by label frequency", sum(share * share for share in shares)


def _copying(rows: Sequence[Reply], marks: Sequence[Mark]) -> Iterator[tuple[str, float]]:
    golds = [overlap.tokenize(mark.gold) for mark in marks]
    inputs = [overlap.tokenize(row.input or row.prompt) for row in rows]
    usual = median_low(map(len, golds))
    for name, length in (("the input repeated", None), (f"the input's first {usual} tokens", usual)):
        yield (
            name,
            fmean(overlap.rouge_l(text[:length], gold) for text, gold in zip(inputs, golds, strict=True)),
        )


def _answering_alike(task: Task, rows: Sequence[Reply], scorer: Scorer) -> Iterator[tuple[str, float]]:
    def score(replies: Sequence[str]) -> float:
        counts = [scorer.mark(reply, row).counts for reply, row in zip(replies, rows, strict=True)]
        return Tally.of(counts, [0] * len(rows)).value(task.headline)

    # An answer that occurs once is no baseline: on one row it would score 1.
    golds = Counter(row.gold for row in rows)
    yield "an empty reply", score([""] * len(rows))
    for gold, times in golds.most_common(_COMMON_ANSWERS_TRIED):
        if times > 1:
            shown = "; ".join(gold.removeprefix("The answer is:").split("\n"))
            yield f"always {shown[:40]}", score([gold] * len(rows))
    if task.kind == "text":
        yield "the input repeated", score([row.input or row.prompt for row in rows])
