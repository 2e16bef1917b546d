"""A run's loss and scores across its training stages."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from touchstone_core.formats.summaries import Curve, EvaluatedModel
from touchstone_eval.benchmarks.touchstone import TASK_TYPES
from touchstone_eval.report.blocks import Block, Chart, Fold, Label, Section, numbered
from touchstone_eval.report.charts import MARKERS, SERIES, legend_below
from touchstone_eval.report.scores import LANGUAGES, average_score
from touchstone_eval.report.sources import ReportedRun, ScoredModel, Sources
from touchstone_eval.report.table import Cell, Column, Line, Table, columns, number

STAGES = {"base": "Base model", "pretrain": "Continual pretraining", "sft": "Instruction tuning"}
_MOST_POINTS = 600


def training_section(sources: Sources) -> Section:
    blocks: list[Block] = []
    for index, run in enumerate(sources.runs):
        named = f"{run.summary.name}: " if len(sources.runs) > 1 else ""
        blocks += _score_charts(run, index, named)
        blocks += [
            _loss_chart(numbered(f"loss-{stage}", index), named, stage, curve)
            for stage, curve in run.summary.curves.items()
            if any(record.loss is not None or record.validation_loss is not None for record in curve.records)
        ]
        if any(entry.stage != "base" for entry in run.summary.models):
            table = _checkpoints(run, numbered("checkpoints", index), named)
            blocks.append(Fold(table.title, [table]))
    blocks += filter(None, [_perplexity(sources.models)])
    return Section("training", "Training" if sources.runs else "Perplexity", blocks)


def _score_charts(run: ReportedRun, index: int, named: str) -> list[Chart]:
    scored = [e for e in run.summary.models if e.name in run.scored and run.scored[e.name].results.averages]
    if all(entry.stage == "base" for entry in scored):
        return []
    present = {name for entry in scored for name in run.scored[entry.name].results.averages}
    overall = {"overall": "Overall, with 95% interval"}
    if present >= LANGUAGES.keys():
        overall |= LANGUAGES
    caption = f"{named}Strict scores of every scored checkpoint. The best is chosen on validation rows."
    charts = [Chart(numbered("scores", index), caption, (8.4, 3.4), partial(_scores, run, scored, overall))]
    types = {kind: kind.capitalize() for kind in TASK_TYPES if kind in present}
    if len(types) > 1:
        draw = partial(_scores, run, scored, types)
        charts.append(Chart(numbered("scores-by-type", index), f"{named}By task type.", (8.4, 3.8), draw))
    return charts


def _scores(
    run: ReportedRun, scored: list[EvaluatedModel], series: dict[str, str], figure: Figure, label: Label
) -> None:
    stages = list(dict.fromkeys(entry.stage for entry in scored if entry.stage != "base"))
    panels = figure.subplots(1, len(stages), sharey=True, squeeze=False)[0]
    legend: dict[str, Line2D] = {}
    for stage, axes in zip(stages, panels, strict=True):
        entries = [e for e in scored if e.stage == stage or (e.stage == "base" and stage == stages[0])]
        steps = [entry.step for entry in entries]
        for (name, title), colour, marker in zip(series.items(), SERIES, MARKERS, strict=False):
            averages = [run.scored[entry.name].results.averages.get(name) for entry in entries]
            value, low, high = np.array(
                [(a.strict, a.low, a.high) if a else [np.nan] * 3 for a in averages]
            ).T
            width = 2.2 if name == "overall" else 1.2
            (legend[title],) = axes.plot(steps, value, color=colour, marker=marker, ms=4, linewidth=width)
            if name == "overall" and len(steps) > 1:
                axes.fill_between(steps, low, high, color=colour, alpha=0.15, linewidth=0)
            elif name == "overall":
                axes.vlines(steps, low, high, color=colour, alpha=0.3, linewidth=5)
        if "overall" in series:
            legend |= _validation(axes, entries)
        skipped = ", before pretraining" * (stage == "sft" and "pretrain" in run.summary.curves)
        origin = f" (0 is the base model{skipped})" * (entries[0].stage == "base")
        _step_axis(axes, STAGES[stage], f"Step{origin}")
    panels[0].set_ylabel("Strict score")
    legend_below(figure, list(legend.values()), list(legend))


def _validation(axes: Axes, entries: list[EvaluatedModel]) -> dict[str, Line2D]:
    drawn = {}
    points = [(e.step, e.validation_score, e.best) for e in entries if e.validation_score is not None]
    if points:
        steps, scores, _ = zip(*points, strict=True)
        (drawn["Overall on validation rows"],) = axes.plot(steps, scores, ".--", color="#667085", linewidth=1)
    for step, score, best in points:
        if best:
            (drawn["Best of its stage"],) = axes.plot(step, score, "*", color="#1d2939", markersize=11)
    return drawn


def _step_axis(axes: Axes, title: str, name: str = "Step") -> None:
    axes.set(title=title, xlabel=name)
    axes.update_datalim([(0, 0)], updatey=False)
    axes.autoscale_view()
    axes.xaxis.set_major_locator(MaxNLocator(nbins=6, integer=True, steps=[1, 2, 5, 10]))


def _loss_chart(name: str, named: str, stage: str, curve: Curve) -> Chart:
    losses = {record.step: record.loss for record in curve.records if record.loss is not None}
    window = math.ceil(len(losses) / _MOST_POINTS)
    reached = max(record.step for record in curve.records)
    caption = f"{named}{STAGES.get(stage, stage)}, to step {reached:,} of {curve.total_steps:,}."
    if window > 1:
        caption += f" The training line is the mean of {window} logged steps, and the band their range."
    if broken := [step for step, loss in losses.items() if not math.isfinite(loss)]:
        caption += f" The loss was not finite at {len(broken):,} steps, first at step {broken[0]:,}."
    return Chart(name, caption, (8.4, 3.5), partial(_loss, stage, curve, losses, window))


def _loss(
    stage: str, curve: Curve, losses: dict[int, float], window: int, figure: Figure, label: Label
) -> None:
    axes = figure.add_subplot()
    handles, names = [], []
    if finite := sorted((step, loss) for step, loss in losses.items() if math.isfinite(loss)):
        chunks = [np.array(finite[start : start + window]) for start in range(0, len(finite), window)]
        steps, means = np.array([chunk.mean(axis=0) for chunk in chunks]).T
        handles += axes.plot(steps, means, color=SERIES[0], linewidth=1.2, marker="." * (len(steps) < 30))
        names.append("Training")
        if window > 1:
            # A mean alone would hide a spike.
            low, high = np.array([(chunk[:, 1].min(), chunk[:, 1].max()) for chunk in chunks]).T
            axes.fill_between(steps, low, high, color=SERIES[0], alpha=0.2, linewidth=0)
    validation: dict[str, dict[int, float]] = {"Validation": {}}
    for record in curve.records:
        if record.validation_loss is not None:
            validation["Validation"][record.step] = record.validation_loss
        for source, loss in (record.validation_loss_by_source or {}).items():
            validation.setdefault(f"Validation: {source}", {})[record.step] = loss
    for index, (name, points) in enumerate(validation.items()):
        if points:
            style = "o-" if index == 0 else f"{MARKERS[index % len(MARKERS)]}:"
            colour = SERIES[1 + index % (len(SERIES) - 1)]
            handles += axes.plot(
                list(points), list(points.values()), style, color=colour, ms=3, linewidth=1.2
            )
            names.append(label(name))
    _step_axis(axes, label(STAGES.get(stage, stage)))
    axes.set_ylabel("Loss")
    if names:
        legend_below(figure, handles, names)


def _checkpoints(run: ReportedRun, name: str, named: str) -> Table:
    peers = list(run.scored.values())
    lines = []
    for entry in run.summary.models:
        model = run.scored.get(entry.name)
        roles = {"best of its stage": entry.best, "final": entry.name == run.summary.final}
        roles["pending or failed"] = model is None
        cells: list[Cell] = [
            entry.name,
            entry.step,
            average_score(model, "overall", "strict", peers) if model else None,
            number(entry.validation_score),
            ", ".join(role for role, holds in roles.items() if holds),
            entry.results,
        ]
        lines.append(Line(cells, STAGES[entry.stage], strong=roles["final"]))
    header = [
        *columns("Model", "Step"),
        Column("Strict overall", bars=True),
        *columns("Validation", "Note", "Results folder"),
    ]
    return Table(name, f"{named}Every checkpoint", header, lines, section_name="Stage")


def _perplexity(models: Sequence[ScoredModel]) -> Table | None:
    lines = [
        Line(
            [text.domain, text.language, text.tokens, number(text.perplexity, 2), number(text.bits_per_byte)],
            model.name,
        )
        for model in models
        for text in model.results.perplexity
    ]
    header = columns("Domain", "Language", "Tokens", "Perplexity", "Bits per byte")
    notes = ["Lower is better. Only bits per byte can be compared between tokenizers."]
    return Table("perplexity", "Perplexity", header, lines, notes, "Model") if lines else None
