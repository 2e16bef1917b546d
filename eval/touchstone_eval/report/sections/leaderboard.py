"""Every model's averages, and its score on each task."""

from collections.abc import Sequence
from dataclasses import replace

from touchstone_eval.report.blocks import Block, Fold, Section
from touchstone_eval.report.scores import (
    all_tasks,
    average_score,
    metric_name,
    task_score,
    task_section,
    task_title,
)
from touchstone_eval.report.sources import ScoredModel
from touchstone_eval.report.table import Cell, Column, Line, Number, RowsLink, Table, columns, number
from touchstone_eval.results import Protocol, TaskResult

PROTOCOLS_NOTE = (
    "Strict asks whether the answer is right; paper applies the authors' released scoring rules. "
    "Brackets hold 95% bootstrap intervals."
)
_PROTOCOLS: tuple[Protocol, Protocol] = ("strict", "paper")
_AVERAGES = {
    "overall": "Overall",
    "touchstone": "Golden Touchstone",
    "en": "English",
    "zh": "Chinese",
    "fineval": "FinEval",
    "own": "Own tasks",
}


def leaderboard_section(models: Sequence[ScoredModel]) -> Section:
    blocks: list[Block] = []
    if all_tasks(models):
        blocks += [leaderboard(models), *filter(None, [scores_by_task(models)])]
        blocks.append(Fold("Every metric", [_every_metric(models)]))
    not_scored = [
        Line([model.name, id, reason]) for model in models for id, reason in model.results.not_scored.items()
    ]
    if not_scored:
        table = Table("not-scored", "Tasks without a score", columns("Model", "Task", "Reason"), not_scored)
        blocks.append(Fold(f"Not scored ({len(not_scored)})", [table]))
    return Section("leaderboard", "Leaderboard", blocks)


def leaderboard(models: Sequence[ScoredModel]) -> Table:
    shown = _shown_averages(models)
    lines = []
    for model in sorted(models, key=lambda m: (m.results.overall is None, -(m.results.overall or 0))):
        tasks = model.results.tasks.values()
        cells: list[Cell] = [model.name]
        for name, with_paper in shown.items():
            strict, paper = (average_score(model, name, protocol, models) for protocol in _PROTOCOLS)
            cells += side_by_side(strict, paper) if with_paper else [strict]
        cells += [
            f"{sum(task.beats_baseline for task in tasks)} of {len(tasks)}",
            RowsLink(sum(task.unparsed_rows for task in tasks), model.name, show="unparsed"),
            sum(task.n for task in tasks),
        ]
        lines.append(Line(cells))
    header = [Column("Model")]
    for name, with_paper in shown.items():
        header.append(Column("Strict", _AVERAGES[name], bars=name == "overall"))
        header += [Column("Paper", _AVERAGES[name])] * with_paper
    header += columns("Tasks above trivial", "Unparsed", "Rows")
    notes = [
        PROTOCOLS_NOTE,
        "The overall figures also average differently: strict by task type and language, paper by dataset.",
    ]
    return Table("leaderboard", "Models, best first", header, lines, notes)


def _shown_averages(models: Sequence[ScoredModel]) -> dict[str, bool]:
    """Those that do not just repeat an earlier one, and whether each has a paper figure."""
    shown, seen = {}, []
    for name in _AVERAGES:
        averages = [model.results.averages.get(name) for model in models]
        tasks = [average and set(average.tasks) for average in averages]
        if any(averages) and tasks not in seen:
            shown[name] = any(average and average.paper is not None for average in averages)
            seen.append(tasks)
    return shown


def scores_by_task(models: Sequence[ScoredModel]) -> Table | None:
    """FinEval's 62 tasks have a section of their own."""
    lines = [
        Line(task_cells(id, task, models), task_section(id, task))
        for id, task in all_tasks(models).items()
        if task.benchmark != "fineval"
    ]
    if not lines:
        return None
    notes = [
        PROTOCOLS_NOTE,
        "Trivial is the best score that needs no model. Clean leaves out the leaked rows.",
    ]
    return Table("scores", "Scores by task", task_columns(models), lines, notes, "Suite")


def task_columns(models: Sequence[ScoredModel]) -> list[Column]:
    pairs = (Column(protocol, model.name) for model in models for protocol in ("Strict", "Paper"))
    return [Column("Task"), *columns("Metric", "Rows", "Trivial", minor=True), *pairs]


def task_cells(id: str, task: TaskResult, models: Sequence[ScoredModel]) -> list[Cell]:
    baseline = number(task.baseline.value if task.baseline else None)
    cells: list[Cell] = [task.title, metric_name(task.headline), task.n, baseline]
    for model in models:
        cells += side_by_side(task_score(model, id, "strict", models), task_score(model, id, "paper", models))
    return cells


def side_by_side(strict: Number | None, paper: Number | None) -> list[Cell]:
    """The marks of the rows are shown once, on the strict score."""
    if strict and paper:
        paper = replace(paper, marks={m: why for m, why in paper.marks.items() if m not in strict.marks})
    return [strict, paper]


def _every_metric(models: Sequence[ScoredModel]) -> Table:
    lines = []
    for id, first in all_tasks(models).items():
        results = [model.results.tasks[id] for model in models if id in model.results.tasks]
        for metric in dict.fromkeys(name for task in results for name in [*task.strict, *task.paper]):
            cells: list[Cell] = [task_title(id, first), id, metric]
            for model in models:
                strict = task_score(model, id, "strict", models, metric)
                cells += side_by_side(strict, task_score(model, id, "paper", models, metric))
            lines.append(Line(cells))
    header = [*columns("Task", "Id", "Metric"), *task_columns(models)[4:]]
    return Table("metrics", "Every metric of every task", header, lines, [PROTOCOLS_NOTE])
