"""A run's loss and scores across its training stages."""

import math
from collections.abc import Sequence
from functools import partial
from statistics import fmean

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from touchstone_core.formats.summaries import Curve, EvaluatedModel
from touchstone_eval.benchmarks import BENCHMARKS
from touchstone_eval.report.blocks import Block, Chart, Fold, Label, Section, numbered
from touchstone_eval.report.charts import MARKERS, SERIES, legend_below, marked, panels
from touchstone_eval.report.scores import average_score, distinct_averages, main_averages
from touchstone_eval.report.sections.reward import reward_chart
from touchstone_eval.report.sources import ReportedRun, ScoredModel, Sources, scorer_versions
from touchstone_eval.report.table import Cell, Column, Number, Table, TableLine, columns, number

_MOST_POINTS = 600
_OVERALL = main_averages()["overall"]


def training_section(sources: Sources) -> Section:
    blocks: list[Block] = []
    for index, run in enumerate(sources.runs):
        named = f"{run.summary.name}: " if len(sources.runs) > 1 else ""
        blocks += _score_charts(run, index, named)
        blocks += [
            # GRPO's loss stays near zero however well it learns.
            reward_chart(numbered(f"reward-{stage}", index), named, run.title(stage), curve)
            or _loss_chart(numbered(f"loss-{stage}", index), named, run.title(stage), curve)
            for stage, curve in run.summary.curves.items()
            if any(record.loss is not None or record.validation_loss is not None for record in curve.records)
        ]
        if any(map(run.is_trained, run.summary.models)):
            table = _checkpoints(run, numbered("checkpoints", index), named)
            blocks.append(Fold(table.title, [table]))
    blocks += filter(None, [_perplexity(sources.models)])
    return Section("training", "Training" if sources.runs else "Perplexity", blocks)


def _score_charts(run: ReportedRun, index: int, named: str) -> list[Chart]:
    scored = [e for e in run.summary.models if e.name in run.scored and run.scored[e.name].results.averages]
    if not any(map(run.is_trained, scored)):
        return []
    models = [run.scored[entry.name] for entry in scored]
    present = {name for model in models for name in model.results.averages}
    stages = len({entry.stage for entry in scored if run.is_trained(entry)})

    def chart(name: str, caption: str, series: dict[str, str]) -> Chart:
        values = {
            title: {e.name: average_score(run.scored[e.name], average, "strict", models) for e in scored}
            for average, title in series.items()
        }
        lines = [
            TableLine(
                [e.name, e.step, *(by_model[e.name] for by_model in values.values())], run.title(e.stage)
            )
            for e in scored
        ]
        header = columns("Model", "Step", *values)
        table = Table(f"curve-{name}", f"{named}Strict scores of each checkpoint", header, lines, (), "Stage")
        draw = partial(_scores, run, scored, values)
        return Chart(name, named + caption, (8.4, 3.6), draw, 0.7 + 2.2 * stages, table)

    caption = "Strict scores of every scored checkpoint, with the overall 95% interval. "
    caption += (
        f"The best is chosen by {run.summary.best_by} on validation rows. {scorer_versions(models) or ''}"
    )
    overall = {name: main_averages()[name] for name in distinct_averages(models)}
    charts = [chart(numbered("scores", index), caption.strip(), overall)]
    types = {kind: kind.capitalize() for b in BENCHMARKS.values() for kind in b.task_types if kind in present}
    if len(types) > 1:
        charts.append(chart(numbered("scores-by-type", index), "By task type.", types))
    return charts


def _scores(
    run: ReportedRun,
    scored: list[EvaluatedModel],
    values: dict[str, dict[str, Number | None]],
    figure: Figure,
    label: Label,
) -> None:
    stages = list(dict.fromkeys(entry.stage for entry in scored if run.is_trained(entry)))
    legend: dict[str, Line2D] = {}
    for stage, axes in zip(stages, panels(figure, len(stages)), strict=True):
        entries = [e for e in scored if e.stage == stage or (not run.is_trained(e) and stage == stages[0])]
        steps = [entry.step for entry in entries]
        for (title, by_model), colour, marker in zip(values.items(), SERIES, MARKERS, strict=False):
            scores = (by_model[entry.name] for entry in entries)
            value, low, high = np.array([(s.value, s.low, s.high) if s else [np.nan] * 3 for s in scores]).T
            width, name = 2.2 if title == _OVERALL else 1.2, marked(title, *by_model.values())
            (legend[name],) = axes.plot(steps, value, color=colour, marker=marker, ms=4, linewidth=width)
            if title == _OVERALL and len(steps) > 1:
                axes.fill_between(steps, low, high, color=colour, alpha=0.15, linewidth=0)
            elif title == _OVERALL:
                axes.vlines(steps, low, high, color=colour, alpha=0.3, linewidth=5)
        if _OVERALL in values:
            legend |= _validation(axes, entries, label(_best_by(run)))
        earlier = ",\nbefore all training" * (stage != next(iter(run.summary.curves), stage))
        origin = f" (0 is the base model{earlier})" * (not run.is_trained(entries[0]))
        _step_axis(axes, label(run.title(stage)), f"Step{origin}")
    figure.supylabel("Strict score", size=9)
    legend_below(figure, list(legend.values()), list(legend))


def _best_by(run: ReportedRun) -> str:
    return main_averages().get(run.summary.best_by, run.summary.best_by)


def _validation(axes: Axes, entries: list[EvaluatedModel], name: str) -> dict[str, Line2D]:
    drawn = {}
    points = [(e.step, e.validation_score, e.best) for e in entries if e.validation_score is not None]
    if points:
        steps, scores, _ = zip(*points, strict=True)
        (drawn[f"{name} on validation rows"],) = axes.plot(steps, scores, ".--", color="#667085", linewidth=1)
    for step, score, best in points:
        if best:
            (drawn["Best of its stage"],) = axes.plot(step, score, "*", color="#1d2939", markersize=11)
    return drawn


def _step_axis(axes: Axes, title: str, name: str = "Step") -> None:
    axes.set(title=title, xlabel=name)
    axes.update_datalim([(0, 0)], updatey=False)
    axes.autoscale_view()
    axes.xaxis.set_major_locator(MaxNLocator(nbins=6, integer=True, steps=[1, 2, 5, 10]))


def _loss_chart(name: str, named: str, title: str, curve: Curve) -> Chart:
    losses = {record.step: record.loss for record in curve.records if record.loss is not None}
    window = max(1, math.ceil(len(losses) / _MOST_POINTS))
    reached = max(record.step for record in curve.records)
    caption = f"{named}{title}, to step {reached:,} of {curve.total_steps:,}."
    if window > 1:
        caption += f" The training line is the mean of {window} logged steps, and the band their range."
    if broken := [step for step, loss in losses.items() if not math.isfinite(loss)]:
        caption += f" The loss was not finite at {len(broken):,} steps, first at step {broken[0]:,}."
    finite = sorted((step, loss) for step, loss in losses.items() if math.isfinite(loss))
    # By the last step of each window.
    training = {
        chunk[-1][0]: [loss for _, loss in chunk]
        for chunk in (finite[start : start + window] for start in range(0, len(finite), window))
    }
    validation: dict[str, dict[int, float]] = {"Validation": {}}
    for record in curve.records:
        if record.validation_loss is not None:
            validation["Validation"][record.step] = record.validation_loss
        for source, loss in (record.validation_loss_by_source or {}).items():
            validation.setdefault(f"Validation: {source}", {})[record.step] = loss
    series = {"Training": {step: fmean(chunk) for step, chunk in training.items()}, **validation}
    lines = [
        TableLine([step, *(number(points.get(step)) for points in series.values())])
        for step in sorted({step for points in series.values() for step in points})
    ]
    table = Table(name, f"{named}Loss in {title.lower()}", columns("Step", *series), lines)
    return Chart(name, caption, (8.4, 3.5), partial(_loss, title, training, validation), 3.2, table)


def _loss(
    title: str,
    training: dict[int, list[float]],
    validation: dict[str, dict[int, float]],
    figure: Figure,
    label: Label,
) -> None:
    axes = figure.add_subplot()
    handles, names = [], []
    if training:
        steps = list(training)
        low, mean, high = (list(map(summary, training.values())) for summary in (np.min, np.mean, np.max))
        handles += axes.plot(steps, mean, color=SERIES[0], linewidth=1.2, marker="." * (len(steps) < 30))
        names.append("Training")
        # A mean alone would hide a spike.
        axes.fill_between(steps, low, high, color=SERIES[0], alpha=0.2, linewidth=0)
    for index, (name, points) in enumerate(validation.items()):
        if points:
            style = "o-" if index == 0 else f"{MARKERS[index % len(MARKERS)]}:"
            colour = SERIES[1 + index % (len(SERIES) - 1)]
            handles += axes.plot(
                list(points), list(points.values()), style, color=colour, ms=3, linewidth=1.2
            )
            names.append(label(name))
    _step_axis(axes, label(title))
    axes.set_ylabel("Loss")
    if names:
        legend_below(figure, handles, names)


def _checkpoints(run: ReportedRun, name: str, named: str) -> Table:
    peers = list(run.scored.values())
    lines = []
    for entry in run.summary.models:
        model = run.scored.get(entry.name)
        roles = {entry.role: entry.best, "final": entry.name == run.summary.final}
        roles["pending or failed"] = model is None
        cells: list[Cell] = [
            entry.name,
            entry.step,
            average_score(model, "overall", "strict", peers) if model else None,
            number(entry.validation_score),
            ", ".join(role for role, holds in roles.items() if holds),
            entry.results,
        ]
        lines.append(TableLine(cells, run.title(entry.stage), strong=roles["final"]))
    header = [
        *columns("Model", "Step"),
        Column("Strict overall", bars=True),
        *columns("Validation" if _best_by(run) == _OVERALL else f"Validation: {_best_by(run)}"),
        *columns("Note", "Results folder"),
    ]
    return Table(name, f"{named}Every checkpoint", header, lines, section_name="Stage")


def _perplexity(models: Sequence[ScoredModel]) -> Table | None:
    lines = [
        TableLine(
            [text.domain, text.language, text.tokens, number(text.perplexity, 2), number(text.bits_per_byte)],
            model.name,
        )
        for model in models
        for text in model.results.perplexity
    ]
    header = columns("Domain", "Language", "Tokens", "Perplexity", "Bits per byte")
    notes = ["Lower is better. Only bits per byte can be compared between tokenizers."]
    return Table("perplexity", "Perplexity", header, lines, notes, "Model") if lines else None
