"""Which label each gold label was taken for."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np
from matplotlib.figure import Figure

from touchstone_eval.benchmarks import TASKS
from touchstone_eval.report.blocks import Block, Chart, Fold, Label, Matrix, Section
from touchstone_eval.report.charts import marked
from touchstone_eval.report.page.row_data import browsable
from touchstone_eval.report.scores import all_tasks, has_own_section, task_score, task_title
from touchstone_eval.report.sources import ScoredModel, Sources

_MOST_DRAWN_LABELS = 6
_ACROSS = 3


def confusion_section(sources: Sources) -> Section:
    blocks: list[Block] = []
    candidates = [candidate for _, candidate in sources.pairs]
    models = sorted(browsable(sources), key=lambda model: model not in candidates)
    for model in models:
        if not (matrices := _matrices(model)):
            continue
        if blocks:
            blocks.append(Fold(model.name, matrices))
            continue
        blocks += [
            f"{model.name}. Each line is a gold label and each column an answer; the shade is the share "
            "of the line. Choose a cell to see its rows.",
            *matrices,
        ]
        if small := [matrix for matrix in matrices if len(matrix.names) <= _MOST_DRAWN_LABELS]:
            inches = (2.9 * min(_ACROSS, len(small)), 0.5 + 2.1 * math.ceil(len(small) / _ACROSS))
            blocks.append(Chart("confusion", model.name, inches, partial(_draw, small)))
    return Section("confusion", "Confusion", blocks)


def _matrices(model: ScoredModel) -> list[Matrix]:
    # Which of four letters was taken for which says little about one subject's few dozen questions.
    return [
        Matrix(
            task_title(id, task),
            model.name,
            id,
            task.confusion,
            task_score(model, id, "strict"),
            _names(id, task.confusion.labels),
        )
        for id, task in all_tasks([model]).items()
        if task.confusion and not (has_own_section(task) and task.answer_kind.has_options)
    ]


def _names(id: str, labels: Sequence[str]) -> list[str]:
    meanings = TASKS[id].labels if id in TASKS else {}
    return [
        f"{code} {meanings[code][0]}" if code.isdigit() and meanings.get(code) else code for code in labels
    ]


def _draw(matrices: list[Matrix], figure: Figure, label: Label) -> None:
    # A fixed grid: solving the layout of a dozen panels takes longer than the rest of a small report.
    figure.set_layout_engine(None)
    width, height = figure.get_size_inches()
    for index, matrix in enumerate(matrices):
        left, top = 2.9 * (index % _ACROSS) + 0.95, 2.1 * (index // _ACROSS) + 0.35
        axes = figure.add_axes((left / width, 1 - (top + 1.15) / height, 1.8 / width, 1.15 / height))
        counts = np.array(matrix.confusion.counts)
        shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
        axes.pcolormesh(shares, cmap="Blues", vmin=0, vmax=1, edgecolors="white", linewidth=0.5)
        axes.set_axis_off()
        axes.invert_yaxis()
        title = marked(label(matrix.title), matrix.score)
        axes.text(0.5, 1.08, title, transform=axes.transAxes, ha="center", weight="bold")
        for gold, answer in np.ndindex(counts.shape):
            colour = "white" if shares[gold, answer] > 0.55 else "#1d2939"
            count = str(counts[gold, answer])
            axes.text(answer + 0.5, gold + 0.5, count, ha="center", va="center", color=colour, size=7.5)
        names = [label(name) for name in matrix.names]
        for position, name in enumerate(names):
            axes.text(-0.08, position + 0.5, name, ha="right", va="center", size=8)
        for position, name in enumerate([*names, "unparsed"]):
            axes.text(position + 0.7, len(names) + 0.08, name, ha="right", va="top", size=8, rotation=35)
    footer = f"{label(matrices[0].model)}\nLines: gold label. Columns: answer."
    figure.text(0.5, 0.1 / height, footer, ha="center", color="#475467", size=8)
