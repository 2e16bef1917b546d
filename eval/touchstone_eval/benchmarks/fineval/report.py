"""FinEval in a report: by part, group and subject, the judge's kinds of error, and the paper's tables."""

from collections import Counter
from collections.abc import Sequence

from touchstone_eval.benchmarks.fineval import ACADEMIC_SUBJECTS, PART_SIZES
from touchstone_eval.report.blocks import Block, Fold, Section
from touchstone_eval.report.scores import all_tasks, average_score
from touchstone_eval.report.sections.leaderboard import (
    PROTOCOLS_NOTE,
    model_columns,
    side_by_side,
    task_table,
)
from touchstone_eval.report.sections.published import CAVEAT, read_published, shots_and_reasoning
from touchstone_eval.report.sources import ScoredModel
from touchstone_eval.report.table import Caveat, Cell, Column, Number, Table, TableLine, columns
from touchstone_eval.results import TaskResult

_CREDIT = "FinEval (Guo et al., arXiv:2308.09975)"
_SHOTS = 5
# By whether there were shots, and whether the model was asked for a chain of thought.
_TABLES = {(False, False): 1, (True, False): 5, (False, True): 6, (True, True): 7}
_SETTING_NAMES = {
    (False, False): "zero-shot",
    (True, False): "five-shot",
    (False, True): "zero-shot with chain of thought",
    (True, True): "five-shot with chain of thought",
}


def fineval_section(every_model: Sequence[ScoredModel]) -> Section:
    models = [
        model
        for model in every_model
        if any(id.startswith("fineval/") for id in [*model.results.tasks, *model.results.not_scored])
    ]
    blocks: list[Block] = []
    if models:
        blocks += [_parts(models), *_judges(models)]
        blocks += [Fold(table.title, [table]) for part in PART_SIZES if (table := _subjects(part, models))]
        blocks += filter(None, [_error_kinds(models)])
    return Section("fineval", "FinEval", blocks)


def _parts(models: Sequence[ScoredModel]) -> Table:
    def line(title: str, name: str, strong: bool = False, needs: str = "fineval") -> TableLine:
        cells: list[Cell] = [title]
        for model in models:
            strict = average_score(model, name, "strict", models)
            paper = average_score(model, name, "paper", models)
            scored = strict and needs in model.results.averages
            cells += side_by_side(strict, paper) if scored else ["not scored", None]
        return TableLine(cells, strong=strong)

    lines = []
    for part in PART_SIZES:
        lines.append(line(part.capitalize(), f"fineval/{part}"))
        if part == "academic" and any("fineval/academic" in model.results.averages for model in models):
            lines += [line(f"Academic: {group}", f"fineval/academic/{group}") for group in ACADEMIC_SUBJECTS]
    lines.append(line("Weighted average without agent", "fineval without agent", strong=True))
    lines.append(line("Weighted average", "fineval", strong=True, needs="fineval/agent"))
    weights = ", ".join(f"{part} {size:,}" for part, size in PART_SIZES.items())
    averages = (
        a for model in models for name, a in model.results.averages.items() if name.startswith("fineval")
    )
    notes = [
        PROTOCOLS_NOTE,
        f"As in the paper, the parts are weighted by their full numbers of questions: {weights}.",
        *dict.fromkeys(note for average in averages for note in average.notes),
    ]
    header = [Column("Part"), *model_columns(models)]
    return Table("fineval", "FinEval by part and group", header, lines, notes)


def _judges(models: Sequence[ScoredModel]) -> list[str]:
    judged = {
        (model.name, str(task.judge.get("name", "an unnamed judge")))
        for model in models
        for task in model.results.tasks.values()
        if task.judge
    }
    return [f"The agent part of {model} was judged by {judge}." for model, judge in sorted(judged)]


def _subjects(part: str, models: Sequence[ScoredModel]) -> Table | None:
    tasks = {id: task for id, task in all_tasks(models).items() if id.startswith(f"fineval/{part}/")}
    if not tasks:
        return None
    notes = [f"{task.title}: {task.not_comparable}" for task in tasks.values() if task.not_comparable]
    if part == "industry":
        notes.insert(
            0, "The metric named is that of the strict score. For most tasks, the authors use another."
        )
    title = f"FinEval {part}, by {'subject' if part in ('academic', 'security') else 'task'}"
    section_name = "Group" if part == "academic" else ""
    sections = {id: task.subject_group or "" for id, task in tasks.items()}
    return task_table(f"fineval-{part}", title, models, sections, section_name, notes)


def _error_kinds(models: Sequence[ScoredModel]) -> Table | None:
    sorted_tasks = [(m, task) for m in models for task in m.results.tasks.values() if task.error_kinds]
    kinds = list(dict.fromkeys(kind for _, task in sorted_tasks for kind in task.error_kinds))
    if not kinds:
        return None
    lines = [
        TableLine([task.title, *(task.error_kinds.get(kind, 0) for kind in kinds)], model.name)
        for model, task in sorted_tasks
    ]
    header = columns("Task", *(kind.replace("_", " ").capitalize() for kind in kinds))
    title = "Imperfect agent answers, as the judge sorted them"
    return Table("fineval-errors", title, header, lines, section_name="Model")


def fineval_scores(table: int) -> dict[str, dict[str, float]]:
    """A table of the paper: by model, then by part and `average`, from 0 to 100 as printed."""
    return {
        row.pop("model"): {part: float(row[part]) for part in row} for row in read_published(__name__, table)
    }


def published_tables(models: Sequence[ScoredModel]) -> list[Table]:
    asked = {setting: [m for m in models if _tasks(m) and _setting(m) == setting] for setting in _TABLES}
    return [_published_table(setting, ours) for setting, ours in asked.items() if ours]


def _tasks(model: ScoredModel) -> dict[str, TaskResult]:
    return {id: task for id, task in model.results.tasks.items() if task.benchmark == "fineval"}


def _setting(model: ScoredModel) -> tuple[bool, bool]:
    """The agent part is always zero-shot, so the others decide."""
    settings = Counter(shots_and_reasoning(task) for task in _tasks(model).values() if not task.judge)
    return max(settings, key=settings.__getitem__, default=(False, False))


def _published_table(setting: tuple[bool, bool], models: Sequence[ScoredModel]) -> Table:
    table = _TABLES[setting]
    printed = fineval_scores(table)
    parts = [part for part in PART_SIZES if part in next(iter(printed.values()))]
    lines = []
    for model in models:
        scores = [_percent(model, f"fineval/{part}", setting) for part in parts]
        # An average of fewer parts is not the paper's figure.
        name = "fineval" if "agent" in parts else "fineval without agent"
        average = _percent(model, name, setting) if all(scores) else None
        lines.append(TableLine([model.name, *scores, average], "Ours, paper protocol", strong=True))
    for name, row in printed.items():
        lines.append(TableLine([name, *(Number(value, digits=1) for value in row.values())], "Published"))
    notes = [
        f"From 0 to 100. Published: Table {table} of {_CREDIT}.",
        CAVEAT,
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
        shots_and_reasoning(task) != setting or task.settings.get("shots", 0) not in (0, _SHOTS)
        for task in tasks
        if not task.judge
    ):
        marks[Caveat.UNLIKE] = f"Not every task ran {_SETTING_NAMES[setting]}."
    return Number(100 * score.value, digits=1, marks=marks, rows=score.rows)
