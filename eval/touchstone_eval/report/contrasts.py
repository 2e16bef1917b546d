"""Paired comparisons, and the words and cells that a report gives them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from touchstone_core.errors import UserError
from touchstone_core.store.fingerprint import fingerprint
from touchstone_eval.benchmarks import SUITES
from touchstone_eval.benchmarks.fineval import PART_SIZES
from touchstone_eval.report.scores import LANGUAGES, some_tasks
from touchstone_eval.report.sources import ScoredModel
from touchstone_eval.report.table import Conclusion, Mark, Number, counted
from touchstone_eval.statistics import Comparison, Difference, compare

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
    # Or the reason why the two cannot be compared.
    outcome: Comparison | str


def compare_models(references: Sequence[ScoredModel], candidates: Sequence[ScoredModel]) -> Comparison | str:
    """Results from other rows or prompts are compared where they can be, and carry marks."""
    contents = fingerprint([model.results.document() for model in (*references, *candidates)])
    return _compare(tuple(m.folder for m in references), tuple(m.folder for m in candidates), contents)


# A study's table for the terminal and its report need the same comparisons, which take seconds each.
@lru_cache(maxsize=64)
def _compare(references: tuple[Path, ...], candidates: tuple[Path, ...], contents: str) -> Comparison | str:
    try:
        return compare(list(references), list(candidates), allow_different=True)
    except UserError as error:
        return str(error)


def average_delta(average: Difference, comparison: Comparison, suite: str | None = None) -> Number:
    """An average takes on the marks of its tasks: those of one suite, or all."""
    ids = SUITES[suite] if suite else [*comparison.tasks, *comparison.skipped]
    remarks = [remark for id in ids if id in comparison.tasks for remark in comparison.tasks[id].marks]
    if skipped := [id for id in ids if id in comparison.skipped]:
        remarks.append(f"without {counted(len(skipped), 'task')} that one side lacks")
    return delta(average.model_copy(update={"marks": remarks}))


def delta(difference: Difference) -> Number:
    by_mark: dict[Mark, list[str]] = {}
    for remark in dict.fromkeys(difference.marks):
        by_mark.setdefault(_mark(remark), []).append(remark)
    marks = {mark: "; ".join(by_mark[mark]) for mark in Mark if mark in by_mark}
    return Number(difference.delta, difference.low, difference.high, signed=True, marks=marks)


def _mark(remark: str) -> Mark:
    return Mark.UNLIKE if "different" in remark else Mark.LEAKED if "leaked" in remark else Mark.PARTIAL


def caveats(comparison: Comparison) -> list[str]:
    """How the two sides were not measured alike, one sentence for each way."""
    tasks: dict[str, list[str]] = {}
    for id, difference in comparison.tasks.items():
        for remark in difference.marks:
            if _mark(remark) is Mark.UNLIKE:
                tasks.setdefault(remark, []).append(id)
    sentences = [f"{remark.capitalize()} in {some_tasks(ids)}." for remark, ids in tasks.items()]
    if comparison.skipped:
        sentences.append(f"Left out, for lack of shared scored rows: {some_tasks(list(comparison.skipped))}.")
    return sentences


def verdict(difference: Difference, significant: bool | None = None) -> Conclusion:
    if any(remark.startswith("different") for remark in difference.marks):
        return NOT_ALIKE
    if not (difference.significant if significant is None else significant):
        return Conclusion("no clear difference", "unclear")
    return Conclusion("better", "good") if difference.delta > 0 else Conclusion("worse", "bad")


def overall_verdict(comparison: Comparison, significant: bool | None = None) -> Conclusion:
    """Other rows, prompts, judges or scorers could explain a difference as well as the model could."""
    if comparison.warnings or not comparison.overall:
        return NOT_ALIKE
    return verdict(comparison.overall, significant)


def main_averages(comparison: Comparison) -> list[tuple[str, Difference, Number, Conclusion]]:
    """The languages and FinEval's parts, by title, where they do not just repeat the overall figure."""
    titles = LANGUAGES | {f"fineval/{part}": f"FinEval {part}" for part in PART_SIZES}
    rows = comparison.overall.n if comparison.overall else 0
    return [
        (
            titles[name],
            difference,
            average_delta(difference, comparison, name),
            NOT_ALIKE if comparison.warnings else verdict(difference),
        )
        for name in titles
        if (difference := comparison.averages.get(name)) and difference.n < rows
    ]


def tasks_judged(comparison: Comparison, words: str) -> list[str]:
    """The largest difference first."""
    ids = [id for id, difference in comparison.tasks.items() if verdict(difference).text == words]
    return sorted(ids, key=lambda id: -abs(comparison.tasks[id].delta))
