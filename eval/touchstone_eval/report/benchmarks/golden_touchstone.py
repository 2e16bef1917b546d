"""The papers' published scores. Only `paper` scores stand beside them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from touchstone_eval.benchmarks import SUITES, TASKS
from touchstone_eval.benchmarks.fineval import PART_SIZES
from touchstone_eval.report.benchmarks import published_scores as published
from touchstone_eval.report.blocks import Block, Section
from touchstone_eval.report.scores import LANGUAGES, average_score, metric_name, task_score
from touchstone_eval.report.sources import ScoredModel
from touchstone_eval.report.table import Cell, Column, Line, Mark, Number, Table, columns
from touchstone_eval.results import TaskResult

_CAVEAT = (
    "Our figures are paper scores. The authors' released scripts may differ from those behind their tables, "
    "and our prompts are partly reconstructed, so read the published figures as a guide."
)
_FINEVAL_SHOTS = 5
_SETTING_NAMES = {
    (False, False): "zero-shot",
    (True, False): "five-shot",
    (False, True): "zero-shot with chain of thought",
    (True, True): "five-shot with chain of thought",
}


def reference_section(models: Sequence[ScoredModel]) -> Section:
    blocks: list[Block] = []
    for language in LANGUAGES:
        if ours := [model for model in models if model.results.tasks.keys() & set(SUITES[language])]:
            blocks.append(_touchstone_table(language, ours))
    settings = {model: _fineval_setting(model) for model in models if _fineval_tasks(model)}
    for setting in published.FINEVAL_TABLES:
        if ours := [model for model in settings if settings[model] == setting]:
            blocks.append(_fineval_table(setting, ours))
    return Section("published", "Published scores", blocks)


def _touchstone_table(language: str, models: Sequence[ScoredModel]) -> Table:
    printed = published.touchstone_scores(language)
    lines = []
    for row in printed:
        cells: list[Cell] = [TASKS[row.task].title, metric_name(row.metric)]
        for model in models:
            score = task_score(model, row.task, "paper", metric=row.metric)
            if score and not _asked_as_in_paper(model.results.tasks[row.task]):
                reason = "With shots, a chain of thought or likelihoods, which the paper did not use."
                score = replace(score, marks={**score.marks, Mark.UNLIKE: reason})
            cells.append(score and replace(score, digits=4))
        lines.append(Line([*cells, *(Number(value, digits=4) for value in row.scores.values())]))
    header = [
        *columns("Task", "Metric"),
        *(Column(model.name, "Ours, paper protocol") for model in models),
        *(Column(name, "Published") for name in printed[0].scores),
    ]
    source = f"Published: Table {published.TOUCHSTONE_TABLES[language]} of {published.TOUCHSTONE_CREDIT}."
    title = f"Golden Touchstone, {LANGUAGES[language]}"
    return Table(f"published-{language}", title, header, lines, [source, _CAVEAT])


def _asked_as_in_paper(task: TaskResult) -> bool:
    return not any(_setting(task)) and task.settings.get("method") != "likelihood"


def _setting(task: TaskResult) -> tuple[bool, bool]:
    return bool(task.settings.get("shots") or task.shots[1]), bool(task.settings.get("chain_of_thought"))


def _fineval_tasks(model: ScoredModel) -> dict[str, TaskResult]:
    return {id: task for id, task in model.results.tasks.items() if task.benchmark == "fineval"}


def _fineval_setting(model: ScoredModel) -> tuple[bool, bool]:
    """The agent part is always zero-shot, so the others decide."""
    settings = Counter(_setting(task) for task in _fineval_tasks(model).values() if task.kind != "judged")
    return max(settings, key=settings.__getitem__, default=(False, False))


def _fineval_table(setting: tuple[bool, bool], models: Sequence[ScoredModel]) -> Table:
    table = published.FINEVAL_TABLES[setting]
    printed = published.fineval_scores(table)
    parts = [part for part in PART_SIZES if part in next(iter(printed.values()))]
    lines = []
    for model in models:
        scores = [_percent(model, f"fineval/{part}", setting) for part in parts]
        # An average of fewer parts is not the paper's figure.
        name = "fineval" if "agent" in parts else "fineval without agent"
        average = _percent(model, name, setting) if all(scores) else None
        lines.append(Line([model.name, *scores, average], "Ours, paper protocol", strong=True))
    for name, row in printed.items():
        lines.append(Line([name, *(Number(value, digits=1) for value in row.values())], "Published"))
    notes = [
        f"From 0 to 100. Published: Table {table} of {published.FINEVAL_CREDIT}.",
        _CAVEAT,
        "The paper's industry and agent figures include three tasks whose published score does not depend on "
        "the model's answer. We score the answer there, so those parts and the average are not comparable.",
    ]
    header = columns("Model", *(part.capitalize() for part in parts), "Weighted average")
    title = f"FinEval, {_SETTING_NAMES[setting]}"
    return Table(f"published-fineval-table-{table}", title, header, lines, notes, "Source")


def _percent(model: ScoredModel, name: str, setting: tuple[bool, bool]) -> Number | None:
    score = average_score(model, name, "paper")
    if score is None:
        return None
    tasks = [model.results.tasks[id] for id in model.results.averages[name].tasks]
    marks = dict(score.marks)
    if any(
        _setting(task) != setting or task.settings.get("shots", 0) not in (0, _FINEVAL_SHOTS)
        for task in tasks
        if task.kind != "judged"
    ):
        marks[Mark.UNLIKE] = f"Not every task ran {_SETTING_NAMES[setting]}."
    return Number(100 * score.value, digits=1, marks=marks)
