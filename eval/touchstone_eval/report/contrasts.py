"""Paired comparisons, and the words and cells that a report gives them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

from touchstone_core.errors import UserError
from touchstone_core.store.fingerprint import fingerprint
from touchstone_eval.report.scores import main_averages, some_tasks
from touchstone_eval.report.sources import ScoredModel
from touchstone_eval.report.table import Caveat, Conclusion, Number
from touchstone_eval.results import Protocol
from touchstone_eval.statistics import Comparison, Difference, compare
from touchstone_eval.statistics.comparison import BY_LINE, NOT_SCORED

NOT_ALIKE = Conclusion("not measured alike", "unclear")
METHOD_NOTE = (
    "Differences in the strict headline metric, with 95% intervals from a paired bootstrap that keeps "
    "related rows together. A task is called better or worse only if its p-value stays under 0.05 after "
    "Holm's correction for the number of tasks."
)


@dataclass(frozen=True)
class Contrast:
    reference: ScoredModel
    candidate: ScoredModel
    # A string is the reason why the two cannot be compared.
    outcome: Comparison | str


def compare_models(
    references: Sequence[ScoredModel],
    candidates: Sequence[ScoredModel],
    tasks: Sequence[str] | None = None,
    protocol: Protocol = "strict",
    metric: str | None = None,
) -> Comparison | str:
    """Results from other rows or prompts are compared where they can be, and carry marks."""
    models = (*references, *candidates)
    if tasks is not None and all(model.results.tasks.keys() <= set(tasks) for model in models):
        tasks = None
    folders = tuple(m.folder for m in references), tuple(m.folder for m in candidates)
    contents = fingerprint([model.results.document() for model in models])
    return _compare(*folders, None if tasks is None else tuple(tasks), protocol, metric, contents)


# The summary, the ranking and a study's table need the same comparisons, which take seconds each.
@lru_cache(maxsize=64)
def _compare(
    a: tuple[Path, ...],
    b: tuple[Path, ...],
    tasks: tuple[str, ...] | None,
    protocol: Protocol,
    metric: str | None,
    contents: str,
) -> Comparison | str:
    try:
        return compare(a, b, tasks=tasks, protocol=protocol, metric=metric, allow_different=True)
    except UserError as error:
        return str(error)


def delta(difference: Difference) -> Number:
    by_mark: dict[Caveat, list[str]] = {}
    for remark in dict.fromkeys(difference.marks):
        by_mark.setdefault(_mark(remark), []).append(remark)
    marks = {mark: "; ".join(by_mark[mark]) for mark in Caveat if mark in by_mark}
    return Number(difference.delta, difference.low, difference.high, signed=True, marks=marks)


def with_marks(number: Number, *scores: Number | None) -> Number:
    """A difference is as partial as the scores that it is taken from."""
    theirs = {mark: why for score in scores if score for mark, why in score.marks.items()}
    marks = {mark: why for mark, why in theirs.items() if mark is Caveat.PARTIAL} | number.marks
    return replace(number, marks={mark: marks[mark] for mark in Caveat if mark in marks})


def _mark(remark: str) -> Caveat:
    if "different" in remark or remark == BY_LINE:
        return Caveat.UNLIKE
    return Caveat.LEAKED if "leaked" in remark else Caveat.PARTIAL


def caveats(comparison: Comparison) -> list[str]:
    """How the two sides were not measured alike, one sentence for each way."""
    tasks: dict[str, list[str]] = {}
    for id, difference in comparison.tasks.items():
        for remark in difference.marks:
            if _mark(remark) is Caveat.UNLIKE:
                tasks.setdefault(remark, []).append(id)
    sentences = [f"{remark.capitalize()} in {some_tasks(ids)}." for remark, ids in tasks.items()]
    left_out: dict[str, list[str]] = {}
    for id, reason in comparison.skipped.items():
        # That reason goes on to name folders, which mean nothing to a report's readers.
        left_out.setdefault("one side has no score" if reason.startswith(NOT_SCORED) else reason, []).append(
            id
        )
    sentences += [f"{some_tasks(ids)} could not be compared: {reason}." for reason, ids in left_out.items()]
    return sentences


def verdict(difference: Difference, significant: bool | None = None) -> Conclusion:
    if any(remark.startswith("different") for remark in difference.marks):
        return NOT_ALIKE
    if not (difference.significant if significant is None else significant):
        return Conclusion("no clear difference", "unclear")
    return Conclusion("better", "good") if difference.delta > 0 else Conclusion("worse", "bad")


def overall_verdict(comparison: Comparison, significant: bool | None = None) -> Conclusion:
    """Other rows, prompts, judges or scorers could explain a difference as well as the model could."""
    return NOT_ALIKE if comparison.warnings else verdict(comparison.leading, significant)


def part_differences(comparison: Comparison) -> list[tuple[str, str, Difference, Conclusion]]:
    """The title, name, difference and verdict of each main average that does not just repeat another."""
    titles = main_averages()
    return [
        (titles[name], name, difference, NOT_ALIKE if comparison.warnings else verdict(difference))
        for name, difference in comparison.distinct_averages(titles).items()
    ]


def tasks_judged(comparison: Comparison, words: str) -> list[str]:
    """The largest difference first."""
    ids = [id for id, difference in comparison.tasks.items() if verdict(difference).text == words]
    return sorted(ids, key=lambda id: -abs(comparison.tasks[id].delta))
