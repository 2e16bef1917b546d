"""Each compared pair of models, task by task."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from matplotlib.figure import Figure

from touchstone_eval.report.blocks import Block, Chart, Fold, Label, Section, numbered
from touchstone_eval.report.charts import draw_differences, marked
from touchstone_eval.report.contrasts import (
    METHOD_NOTE,
    Contrast,
    caveats,
    delta,
    overall_verdict,
    part_differences,
    verdict,
    with_marks,
)
from touchstone_eval.report.scores import (
    all_tasks,
    average_score,
    has_own_section,
    metric_name,
    task_score,
    task_section,
    task_title,
)
from touchstone_eval.report.table import (
    Cell,
    Column,
    Conclusion,
    Number,
    PValue,
    RowFilter,
    RowsLink,
    Table,
    TableLine,
    columns,
)
from touchstone_eval.statistics import Comparison, Difference

_MOST_BARS = 30


def differences_section(contrasts: Sequence[Contrast]) -> Section:
    blocks: list[Block] = []
    for index, contrast in enumerate(contrasts):
        title = f"{contrast.candidate.name} against {contrast.reference.name}"
        if isinstance(contrast.outcome, str):
            continue
        name = numbered("differences", index)
        table = _table(name, title, contrast, contrast.outcome)
        pair: list[Block] = [table, _chart(table, contrast, contrast.outcome)]
        blocks += [Fold(title, pair)] if blocks else pair
    return Section("differences", "Differences", blocks)


def _table(name: str, title: str, contrast: Contrast, comparison: Comparison) -> Table:
    models = [model.on(comparison.tasks) for model in (contrast.reference, contrast.candidate)]

    def average_line(title: str, name: str, found: Difference, judged: Conclusion) -> TableLine:
        scores = _scores(found, [average_score(model, name, "strict", models) for model in models])
        return TableLine(
            [title, "", *scores, PValue(found.p_adjusted), judged, None, None], strong=name == "overall"
        )

    lines = []
    if overall := comparison.overall:
        lines.append(average_line("Overall", "overall", overall, overall_verdict(comparison)))
    lines += [average_line(*average) for average in part_differences(comparison)]
    for id, task in all_tasks([models[1]]).items():
        found = comparison.tasks[id]
        flips = [
            RowsLink(len(ids), RowFilter(contrast.candidate.name, [id], f"{show}:{contrast.reference.name}"))
            for show, ids in (("fixed", found.fixed), ("broken", found.broken))
        ]
        scores = _scores(found, [task_score(model, id, "strict", models) for model in models])
        cells: list[Cell] = [task.title, metric_name(found.metric), *scores]
        lines.append(
            TableLine([*cells, PValue(found.p_adjusted), verdict(found), *flips], task_section(id, task))
        )
    header = [
        Column("Task"),
        *columns("Metric", contrast.reference.name, contrast.candidate.name, minor=True),
        Column("Difference", bars=True),
        Column("Corrected p", minor=True),
        *columns("Verdict", "Rows fixed", "Rows broken"),
    ]
    return Table(name, title, header, lines, [METHOD_NOTE, *caveats(comparison)], "Suite")


def _scores(found: Difference, own: list[Number | None]) -> list[Number]:
    """Each side's score on the shared rows, with the marks and link of its own score, and the difference."""
    sides = [
        Number(value, inferred=share, marks=score.marks if score else {}, rows=score.rows if score else None)
        for value, share, score in zip(
            (found.a, found.b), (found.inferred_a, found.inferred_b), own, strict=True
        )
    ]
    return [*sides, replace(with_marks(delta(found), *own), rows=sides[1].rows)]


def _chart(table: Table, contrast: Contrast, comparison: Comparison) -> Chart:
    tasks = all_tasks([contrast.candidate.on(comparison.tasks)])
    averages = [line.cells[0] for line in table.lines[: len(table.lines) - len(tasks)]]
    titles = [f"{title} average" for title in averages] + [task_title(*task) for task in tasks.items()]
    crowded = len(tasks) > _MOST_BARS
    drawn = [True] * len(averages) + [not (crowded and has_own_section(task)) for task in tasks.values()]
    bars = [
        (title, (change, judged))
        for title, change, judged, wanted in zip(titles, table.column(4), table.column(6), drawn, strict=True)
        if wanted and isinstance(change, Number) and isinstance(judged, Conclusion)
    ]
    # The page draws the same bars inside the table.
    return Chart(table.name, table.title, (6.8, 1.2 + 0.21 * len(bars)), partial(_draw, contrast, bars))


def _draw(
    contrast: Contrast, bars: list[tuple[str, tuple[Number, Conclusion]]], figure: Figure, label: Label
) -> None:
    axes = figure.add_subplot()
    draw_differences(axes, [bar for _, bar in bars])
    axes.set_yticks(range(len(bars)), [marked(label(task), change) for task, (change, _) in bars])
    axes.set_xlabel("Difference in strict score, with 95% interval\n(filled: significant after correction)")
    figure.suptitle(f"{label(contrast.candidate.name)} against {label(contrast.reference.name)}")
