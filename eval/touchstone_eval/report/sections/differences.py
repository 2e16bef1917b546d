"""Each compared pair of models, task by task."""

from collections.abc import Sequence
from functools import partial

from matplotlib.figure import Figure

from touchstone_eval.report.blocks import Block, Chart, Fold, Label, Section, numbered
from touchstone_eval.report.charts import draw_differences
from touchstone_eval.report.contrasts import (
    METHOD_NOTE,
    Contrast,
    average_delta,
    caveats,
    delta,
    main_averages,
    overall_verdict,
    verdict,
)
from touchstone_eval.report.scores import all_tasks, metric_name, task_section, task_title
from touchstone_eval.report.table import (
    Cell,
    Column,
    Conclusion,
    Line,
    Number,
    PValue,
    RowsLink,
    Table,
    columns,
)
from touchstone_eval.statistics import Comparison

_MOST_BARS = 30


def differences_section(contrasts: Sequence[Contrast]) -> Section:
    blocks: list[Block] = []
    for index, contrast in enumerate(contrasts):
        title = f"{contrast.candidate.name} against {contrast.reference.name}"
        if isinstance(contrast.outcome, str):
            continue
        name = numbered("differences", index)
        table = _table(name, title, contrast, contrast.outcome)
        pair: list[Block] = [table, _chart(name, title, contrast, contrast.outcome)]
        blocks += [Fold(title, pair)] if blocks else pair
    return Section("differences", "Differences", blocks)


def _table(name: str, title: str, contrast: Contrast, comparison: Comparison) -> Table:
    lines = []
    if overall := comparison.overall:
        cells: list[Cell] = [
            "Overall",
            "",
            Number(overall.a),
            Number(overall.b),
            average_delta(overall, comparison),
        ]
        lines.append(Line([*cells, PValue(overall.p), overall_verdict(comparison), None, None], strong=True))
    for part, average, change, judged in main_averages(comparison):
        cells = [part, "", Number(average.a), Number(average.b), change]
        lines.append(Line([*cells, PValue(average.p_adjusted), judged, None, None]))
    for id, task in all_tasks([contrast.candidate]).items():
        if difference := comparison.tasks.get(id):
            flips = [
                RowsLink(len(ids), contrast.candidate.name, id, f"{show}:{contrast.reference.name}")
                for show, ids in (("fixed", difference.fixed), ("broken", difference.broken))
            ]
            cells = [task.title, metric_name(difference.metric), Number(difference.a), Number(difference.b)]
            cells += [delta(difference), PValue(difference.p_adjusted), verdict(difference)]
            lines.append(Line([*cells, *flips], task_section(id, task)))
    header = [
        Column("Task"),
        *columns("Metric", contrast.reference.name, contrast.candidate.name, minor=True),
        Column("Difference", bars=True),
        Column("Corrected p", minor=True),
        *columns("Verdict", "Rows fixed", "Rows broken"),
    ]
    return Table(name, title, header, lines, [METHOD_NOTE, *caveats(comparison)], "Suite")


def _chart(name: str, title: str, contrast: Contrast, comparison: Comparison) -> Chart:
    tasks = {id: task for id, task in all_tasks([contrast.candidate]).items() if id in comparison.tasks}
    bars = [(f"{part} average", (change, judged)) for part, _, change, judged in main_averages(comparison)]
    for id, task in tasks.items():
        if len(tasks) <= _MOST_BARS or task.benchmark != "fineval":
            bars.append((task_title(id, task), (delta(comparison.tasks[id]), verdict(comparison.tasks[id]))))
    if comparison.overall:
        bars.insert(0, ("Overall", (delta(comparison.overall), overall_verdict(comparison))))
    inches = (5.6, 1.2 + 0.21 * len(bars))
    # The page draws the same bars inside the table.
    return Chart(name, title, inches, partial(_draw, contrast, bars), on_page=False)


def _draw(
    contrast: Contrast, bars: list[tuple[str, tuple[Number, Conclusion]]], figure: Figure, label: Label
) -> None:
    axes = figure.add_subplot()
    draw_differences(axes, [bar for _, bar in bars])
    axes.set_yticks(range(len(bars)), [label(task) for task, _ in bars])
    axes.set_xlabel("Difference in strict score, with 95% interval\n(filled: significant after correction)")
    figure.suptitle(f"{label(contrast.candidate.name)} against {label(contrast.reference.name)}")
