"""Averages by task type, with a radar chart for each language like the paper's Figure 3."""

import math
import textwrap
from collections.abc import Sequence
from functools import partial
from typing import cast

from matplotlib.figure import Figure
from matplotlib.projections.polar import PolarAxes

from touchstone_eval.benchmarks import BENCHMARKS
from touchstone_eval.report.blocks import Block, Chart, Fold, Label, Section
from touchstone_eval.report.charts import MARKERS, PHONE_WIDTH, SERIES, legend_below, marked
from touchstone_eval.report.scores import average_score, main_averages
from touchstone_eval.report.sources import ScoredModel, Sources
from touchstone_eval.report.table import Table, TableLine, columns

# Fewer spokes enclose no area.
_FEWEST_SPOKES = 3


def task_types_section(sources: Sources) -> Section:
    models, drawn = sources.models, sources.foremost(len(SERIES))
    blocks: list[Block] = []
    lines = []
    for benchmark, code, language in ((b, *part) for b in BENCHMARKS.values() for part in b.parts.items()):
        types = [
            kind
            for kind in benchmark.task_types
            if any(f"{code}/{kind}" in m.results.averages for m in models)
        ]
        for kind in types:
            scores = (average_score(model, f"{code}/{kind}", "strict", models) for model in models)
            lines.append(TableLine([kind.capitalize(), *scores], language))
        if len(types) >= _FEWEST_SPOKES:
            caption = f"{language}: the mean strict score of each task type."
            if len(drawn) < len(models):
                caption += f" {len(drawn)} of {len(models)} models are drawn."
            height = 4.3 + 0.22 * math.ceil(len(drawn) / 2)
            draw = partial(_radar, drawn, code, types)
            blocks.append(
                Chart(f"radar-{code}", caption, (5.4, height), draw, 2.6 + 0.38 * min(3, len(drawn)))
            )
    if lines:
        header = columns("Task type", *(model.name for model in models))
        table = Table("task-types", "Strict scores by task type", header, lines, section_name="Language")
        blocks.append(Fold("The values, with intervals", [table]) if blocks else table)
    return Section("task-types", "Task types", blocks)


def _radar(
    models: Sequence[ScoredModel], language: str, types: list[str], figure: Figure, label: Label
) -> None:
    axes = cast(PolarAxes, figure.add_subplot(projection="polar"))
    angles = [2 * math.pi * spoke / len(types) for spoke in range(len(types))]
    lowest, handles, names = 0.0, [], []
    for model, colour, marker in zip(models, SERIES, MARKERS, strict=False):
        averages = [average_score(model, f"{language}/{kind}", "strict", models) for kind in types]
        names.append(marked(label(model.name), *averages))
        # A type that a model lacks leaves a gap, where a zero would pass for a score.
        values = [average.value if average else math.nan for average in averages]
        lowest = min([lowest, *(average.value for average in averages if average)])
        ring = [*angles, angles[0]], [*values, values[0]]
        handles += axes.plot(*ring, color=colour, marker=marker, markersize=4, clip_on=False)
        if all(averages):
            axes.fill(*ring, color=colour, alpha=0.07)
    axes.set_theta_offset(math.pi / 2)
    axes.set_theta_direction(-1)
    width, size = (10, 8) if figure.get_figwidth() <= PHONE_WIDTH else (14, 9)
    spokes = [textwrap.fill(kind.capitalize(), width, break_long_words=False) for kind in types]
    axes.set_xticks(angles, spokes, fontsize=size)
    for text, angle in zip(axes.get_xticklabels(), angles, strict=True):
        side = round(math.sin(angle), 1)
        text.set_horizontalalignment("center" if side == 0 else "left" if side > 0 else "right")
    axes.tick_params(axis="x", pad=3)
    axes.set_ylim(lowest, 1)
    axes.set_yticks([0.25, 0.5, 0.75, 1], ["0.25", "0.5", "0.75", "1"], fontsize=7.5, color="#667085")
    axes.set_rlabel_position(180 / len(types))
    figure.suptitle(main_averages()[language], weight="bold")
    legend_below(figure, handles, names)
