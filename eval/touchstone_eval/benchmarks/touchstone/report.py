"""Our `paper` scores beside Tables 5 and 6 of the paper."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from touchstone_eval.benchmarks import TASKS
from touchstone_eval.benchmarks.touchstone import BENCHMARK
from touchstone_eval.report.scores import metric_name, task_score
from touchstone_eval.report.sections.published import CAVEAT, read_published, shots_and_reasoning
from touchstone_eval.report.sources import ScoredModel
from touchstone_eval.report.table import Caveat, Cell, Column, Number, Table, TableLine, columns
from touchstone_eval.results import TaskResult

_CREDIT = "Golden Touchstone (Wu et al., arXiv:2411.06272v1)"
_TABLES = {"en": 5, "zh": 6}


@dataclass(frozen=True)
class PublishedMetric:
    task: str
    metric: str
    # By model, from 0 to 1.
    scores: dict[str, float]


def touchstone_scores(language: str) -> list[PublishedMetric]:
    return [
        PublishedMetric(row.pop("task"), row.pop("metric"), {name: float(row[name]) for name in row})
        for row in read_published(__name__, _TABLES[language])
    ]


def published_tables(models: Sequence[ScoredModel]) -> list[Table]:
    scored = {language: [m for m in models if language in m.results.averages] for language in _TABLES}
    return [_table(language, ours) for language, ours in scored.items() if ours]


def _table(language: str, models: Sequence[ScoredModel]) -> Table:
    printed = touchstone_scores(language)
    lines = []
    for row in printed:
        cells: list[Cell] = [TASKS[row.task].title, metric_name(row.metric)]
        for model in models:
            score = task_score(model, row.task, "paper", metric=row.metric)
            if score and not _asked_as_in_paper(model.results.tasks[row.task]):
                reason = (
                    "This used shots, a chain of thought, likelihoods or programs, and the paper did not."
                )
                score = replace(score, marks={**score.marks, Caveat.UNLIKE: reason})
            cells.append(score and replace(score, digits=4))
        lines.append(TableLine([*cells, *(Number(value, digits=4) for value in row.scores.values())]))
    header = [
        *columns("Task", "Metric"),
        *(Column(model.name, "Ours, paper protocol") for model in models),
        *(Column(name, "Published") for name in printed[0].scores),
    ]
    source = f"Published: Table {_TABLES[language]} of {_CREDIT}."
    title = f"Golden Touchstone, {BENCHMARK.parts[language]}"
    return Table(f"published-{language}", title, header, lines, [source, CAVEAT])


def _asked_as_in_paper(task: TaskResult) -> bool:
    return not any(shots_and_reasoning(task)) and task.settings.get("method") not in ("likelihood", "program")
