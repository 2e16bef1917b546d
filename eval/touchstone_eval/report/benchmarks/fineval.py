"""FinEval by part, by group of academic subjects and by subject, and the judge's analysis of errors."""

from collections.abc import Sequence

from touchstone_eval.benchmarks.fineval import ACADEMIC_SUBJECTS, PART_SIZES
from touchstone_eval.report.blocks import Block, Fold, Section
from touchstone_eval.report.scores import all_tasks, average_score
from touchstone_eval.report.sections.leaderboard import PROTOCOLS_NOTE, side_by_side, task_cells, task_columns
from touchstone_eval.report.sources import ScoredModel
from touchstone_eval.report.table import Cell, Column, Line, Table, columns


def fineval_section(every_model: Sequence[ScoredModel]) -> Section:
    models = [
        model
        for model in every_model
        if any(id.startswith("fineval/") for id in [*model.results.tasks, *model.results.not_scored])
    ]
    blocks: list[Block] = []
    if models:
        blocks += [fineval_parts(models), *_judges(models)]
        blocks += [Fold(table.title, [table]) for part in PART_SIZES if (table := _subjects(part, models))]
        blocks += filter(None, [_error_kinds(models)])
    return Section("fineval", "FinEval", blocks)


def fineval_parts(models: Sequence[ScoredModel]) -> Table:
    def line(title: str, name: str, strong: bool = False, needs: str = "fineval") -> Line:
        cells: list[Cell] = [title]
        for model in models:
            strict = average_score(model, name, "strict", models)
            paper = average_score(model, name, "paper", models)
            scored = strict and needs in model.results.averages
            cells += side_by_side(strict, paper) if scored else ["not scored", None]
        return Line(cells, strong=strong)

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
    header = [Column("Part"), *task_columns(models)[4:]]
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
    lines = [Line(task_cells(id, task, models), task.subject_group or "") for id, task in tasks.items()]
    notes = [
        PROTOCOLS_NOTE,
        *(f"{task.title}: {task.not_comparable}" for task in tasks.values() if task.not_comparable),
    ]
    if part == "industry":
        notes.insert(1, "The metric named is strict's; the authors' programs use another for most tasks.")
    title = f"FinEval {part}, by {'subject' if part in ('academic', 'security') else 'task'}"
    section_name = "Group" if part == "academic" else ""
    return Table(f"fineval-{part}", title, task_columns(models), lines, notes, section_name)


def _error_kinds(models: Sequence[ScoredModel]) -> Table | None:
    sorted_tasks = [(m, task) for m in models for task in m.results.tasks.values() if task.error_kinds]
    kinds = list(dict.fromkeys(kind for _, task in sorted_tasks for kind in task.error_kinds))
    if not kinds:
        return None
    lines = [
        Line([task.title, *(task.error_kinds.get(kind, 0) for kind in kinds)], model.name)
        for model, task in sorted_tasks
    ]
    header = columns("Task", *(kind.replace("_", " ").capitalize() for kind in kinds))
    title = "Imperfect agent answers, as the judge sorted them"
    return Table("fineval-errors", title, header, lines, section_name="Model")
