"""A study's table and plot."""

import json
import textwrap
from collections.abc import Sequence
from functools import partial

from matplotlib.figure import Figure

from touchstone_eval.report.blocks import Block, Chart, Fold, Label, Section, numbered
from touchstone_eval.report.charts import SERIES, draw_differences, marked, panels
from touchstone_eval.report.contrasts import METHOD_NOTE, delta, part_differences, verdict
from touchstone_eval.report.scores import all_tasks, task_section
from touchstone_eval.report.sections.forgetting import change_tables
from touchstone_eval.report.sources import ReportedStudy
from touchstone_eval.report.study import StudyOutcome, arms_table
from touchstone_eval.report.table import Cell, Column, Table, TableLine, columns


def study_section(studies: Sequence[ReportedStudy], outcomes: Sequence[StudyOutcome]) -> Section:
    blocks: list[Block] = []
    for index, (study, outcome) in enumerate(zip(studies, outcomes, strict=True)):
        name = numbered("study", index)
        # On the page, general ability has a table of its own.
        blocks.append(arms_table(outcome.model_copy(update={"general": None}), name))
        if any(arm.scores for arm in outcome.arms):
            caption = "Each seed (dots) and their mean (bar); then the difference, filled if it is clear."
            height = 1.3 + 0.4 * len(outcome.arms)
            blocks.append(Chart(name, caption, (8.4, height), partial(_draw, outcome), 2 * height))
        if outcome.general:
            title = f"{outcome.name}: general ability of each arm against {outcome.baseline}"
            blocks += change_tables(outcome.general, f"{name}-general", title, "Arm")
        blocks.append(_changes(outcome, name))
        if any(arm.comparison for arm in outcome.arms):
            blocks.append(Fold("By language and by task", [_by_task(study, outcome, name)]))
    if blocks:
        blocks.append("The sections below show the first finished seed of each arm.")
    return Section("study", "Study", blocks)


def _changes(outcome: StudyOutcome, name: str) -> Table:
    lines = []
    for arm in outcome.arms:
        changes = (f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in arm.changes.items())
        scores = ", ".join(f"{seed}: {score:.3f}" for seed, score in arm.scores.items())
        lines.append(TableLine([arm.name, ", ".join(changes) or None, scores or None]))
    header = columns("Arm", "Changes to the base config", "Strict overall by seed")
    return Table(f"{name}-arms", "The arms", header, lines)


def _by_task(study: ReportedStudy, outcome: StudyOutcome, name: str) -> Table:
    compared = {arm.name: arm.comparison for arm in outcome.arms if arm.comparison}
    averages = [
        {part: (delta(found), judged) for part, _, found, judged in part_differences(comparison)}
        for comparison in compared.values()
    ]
    lines = [
        TableLine([part, *(cell for arm in averages for cell in arm.get(part, (None, None)))], "Averages")
        for part in dict.fromkeys(part for arm in averages for part in arm)
    ]
    for id, task in all_tasks(list(study.finished[outcome.baseline].values())).items():
        cells: list[Cell] = [task.title]
        for comparison in compared.values():
            difference = comparison.tasks.get(id)
            cells += [delta(difference), verdict(difference)] if difference else [None, None]
        lines.append(TableLine(cells, task_section(id, task)))
    header = [Column("Task"), *(Column(part, arm) for arm in compared for part in ("Difference", "Verdict"))]
    title = f"{outcome.name}: each arm against {outcome.baseline}, by task"
    return Table(f"{name}-tasks", title, header, lines, [METHOD_NOTE], "Suite")


def _draw(outcome: StudyOutcome, figure: Figure, label: Label) -> None:
    spread, differences = panels(figure, 2)
    for position, arm in enumerate(outcome.arms):
        if arm.mean is not None:
            scores = list(arm.scores.values())
            spread.plot(scores, [position] * len(scores), "o", color=SERIES[0], alpha=0.55, markersize=5)
            spread.plot(arm.mean, position, "|", color="#1d2939", markersize=14, markeredgewidth=1.6)
    names = [marked(label(arm.name), arm.difference[0] if arm.difference else None) for arm in outcome.arms]
    # On a phone, a long name on one line would leave no room for the plot.
    spread.set_yticks(range(len(names)), [textwrap.fill(name, 20) for name in names])
    spread.set(title="Spread over seeds", xlabel="Strict overall score")
    draw_differences(differences, [arm.difference for arm in outcome.arms])
    differences.set(title=f"Against {label(outcome.baseline)}", xlabel="Difference, 95% interval")
    for axes in (spread, differences):
        axes.locator_params(axis="x", nbins=5)
