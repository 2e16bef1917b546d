"""What training cost in general ability, and what it gained in finance."""

from collections.abc import Mapping, Sequence
from functools import partial

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from touchstone_core.formats.forgetting import GENERAL, Change, Forgetting
from touchstone_core.formats.summaries import EvaluatedModel
from touchstone_eval.benchmarks import TASKS, benchmark_of
from touchstone_eval.report.blocks import Block, Chart, Fold, Label, Section, numbered
from touchstone_eval.report.charts import MARKERS, SERIES, TONES, legend_below, marked, panels
from touchstone_eval.report.scores import all_tasks, average_score, partial_mark, task_score
from touchstone_eval.report.sources import ReportedRun, ScoredModel, Sources
from touchstone_eval.report.table import Caveat, Cell, Column, Conclusion, Number, Table, TableLine, columns

_METHOD = (
    "Bits per byte are those of the gold answers as plain text, and lower is better. The intervals are "
    "paired over rows, and all {:,} hold together at 95% (Bonferroni's correction). A loss is real where the "
    "whole interval of a task, or of their mean, lies on the worse side of zero."
)


def forgetting_section(sources: Sources) -> Section:
    blocks: list[Block] = []
    for index, run in enumerate(sources.runs):
        if found := run.summary.forgetting:
            named = f"{run.summary.name}: " if len(sources.runs) > 1 else ""
            blocks.append(f"{named}{found.latest} against the base model. {found.line(found.latest)}")
            blocks += filter(None, [_chart(run, found, numbered("finance-and-general", index), named)])
            title = f"{named}General ability against the base model"
            blocks += change_tables(found, numbered("forgetting", index), title, "Model")
    if table := _levels(sources.models):
        blocks.append(Fold(table.title, [table]) if blocks else table)
    return Section("forgetting", "General ability", blocks)


def _sample_mark(found: Forgetting) -> dict[Caveat, str]:
    return {Caveat.PARTIAL: found.caveats[0]} if found.samples else {}


def change_tables(found: Forgetting, name: str, title: str, what: str) -> list[Block]:
    """The mean of the general tasks, and on request each of them."""
    marks = _sample_mark(found)

    def cells(change: Change | None) -> list[Cell]:
        if change is None:
            return [None, None, "not compared"]
        judged = Conclusion("better", "good") if change.gained else Conclusion("may be chance", "unclear")
        return [
            Number(change.value, marks=marks),
            Number(change.delta, change.low, change.high, signed=True),
            Conclusion("worse", "bad") if change.lost else judged,
        ]

    means, tasks, notes = [], [], dict[str, list[str]]()
    for model, ability in found.models.items():
        measures = (ability.bits_per_byte, ability.accuracy)
        lost = (
            Conclusion(f"real{ability.where}", "bad") if ability.lost else Conclusion("not shown", "unclear")
        )
        row = {id: [c for each in measures for c in cells(each.get(id))] for m in measures for id in m}
        means.append(TableLine([model, lost, *row.pop(GENERAL, cells(None) * 2)]))
        tasks += [TableLine([TASKS[id].title, *figures], model) for id, figures in row.items()]
        for note in ability.notes:
            notes.setdefault(note, []).append(model)
    header = [
        Column(part, measure, minor=part == "Value")
        for measure in ("Bits per byte", "Accuracy")
        for part in ("Value", "Change", "Verdict")
    ]
    remarks = [_METHOD.format(found.looks), *found.caveats]
    remarks += [f"{', '.join(models)}: {note}" for note, models in notes.items()]
    by_task = Table(f"{name}-tasks", f"{title}, by task", [Column("Task"), *header], tasks, remarks, what)
    return [
        Table(name, title, [*columns(what, "Loss"), *header], means, remarks),
        *([Fold("By task", [by_task])] if tasks else []),
    ]


def _levels(models: Sequence[ScoredModel]) -> Table | None:
    """Each model's own figures, which need no base model."""
    lines = []
    for model in models:
        for id, task in all_tasks([model]).items():
            if benchmark_of(task).shows_forgetting and (accuracy := task_score(model, id, "strict", models)):
                sample = partial_mark(id, task)
                bits = (
                    "not measured" if task.bits_per_byte is None else Number(task.bits_per_byte, marks=sample)
                )
                rows = f"{task.n:,} of {task.split_rows:,}"
                lines.append(TableLine([task.title, rows, accuracy, bits], model.name))
    header = columns("Task", "Rows", "Accuracy", "Bits per byte")
    notes = ["Lower bits per byte are better. They need the transformers or vllm backend."]
    return Table("general", "General ability by model", header, lines, notes, "Model") if lines else None


def _chart(run: ReportedRun, found: Forgetting, name: str, named: str) -> Chart | None:
    peers = list(run.scored.values())
    finance = {id: average_score(model, "overall", "strict", peers) for id, model in run.scored.items()}
    entries = [entry for entry in run.summary.models if finance.get(entry.name)]
    base = [entry.name for entry in entries if not run.is_trained(entry)]
    changes = {
        "Bits per byte": {id: each.bits_per_byte.get(GENERAL) for id, each in found.models.items()},
        "Accuracy": {id: each.accuracy.get(GENERAL) for id, each in found.models.items()},
    }
    marks = _sample_mark(found)
    general = {
        measure: dict.fromkeys(base, Number(0, signed=True))
        | {id: Number(c.delta, c.low, c.high, signed=True, marks=marks) for id, c in by_model.items() if c}
        for measure, by_model in changes.items()
        if any(by_model.values())
    }
    if not (general and any(map(run.is_trained, entries))):
        return None
    lines = [
        TableLine(
            [e.name, finance[e.name], *(each.get(e.name) for each in general.values())], run.title(e.stage)
        )
        for e in entries
    ]
    header = columns("Model", "Finance", *(f"Change in {measure.lower()}" for measure in general))
    values = Table(name, f"{named}Finance against general ability", header, lines, found.caveats, "Stage")
    caption = (
        f"{named}Finance against general ability, checkpoint by checkpoint from the base model. Up and to "
        "the right is better. The bars are the intervals of the table below."
    )
    if any(score and Caveat.UNLIKE in score.marks for score in finance.values()):
        caption += " The finance tasks were not asked alike in all stages."
    draw = partial(_draw, run, found, entries, {id: s for id, s in finance.items() if s}, general)
    return Chart(name, caption, (8.4, 3.9), draw, 1.0 + 2.6 * len(general), values)


def _draw(
    run: ReportedRun,
    found: Forgetting,
    entries: list[EvaluatedModel],
    finance: Mapping[str, Number],
    general: Mapping[str, Mapping[str, Number]],
    figure: Figure,
    label: Label,
) -> None:
    stages = list(dict.fromkeys(entry.stage for entry in entries))
    legend: dict[str, Artist] = {}
    for (measure, changes), axes in zip(general.items(), panels(figure, len(general)), strict=True):
        drawn = [entry for entry in entries if entry.name in changes]
        path = [(changes[entry.name].value, finance[entry.name].value) for entry in drawn]
        axes.axvline(0, color="#344054", linewidth=0.8)
        axes.plot(*zip(*path, strict=True), color="#98a2b3", linewidth=0.8)
        for entry, (x, y) in zip(drawn, path, strict=True):
            style = stages.index(entry.stage) % len(SERIES)
            change, colour = changes[entry.name], SERIES[style]
            axes.plot([change.low or 0, change.high or 0], [y, y], color=colour, alpha=0.35, linewidth=2)
            (legend[label(run.title(entry.stage))],) = axes.plot(x, y, MARKERS[style], color=colour, ms=5)
        legend |= _ring_losses(axes, found, measure, dict(zip((e.name for e in drawn), path, strict=True)))
        if measure == "Bits per byte":
            axes.invert_xaxis()
        axes.set(title=measure + " (sample)" * bool(found.samples), xlabel="Change from the base model")
        axes.locator_params(axis="x", nbins=5)
        axes.margins(0.1)
    figure.supylabel(marked("Finance: strict overall", *finance.values()), size=9)
    legend_below(figure, list(legend.values()), list(legend))


def _ring_losses(
    axes: Axes, found: Forgetting, measure: str, points: Mapping[str, tuple[float, float]]
) -> dict[str, Artist]:
    lost = []
    for name, ability in found.models.items():
        changes = ability.accuracy if measure == "Accuracy" else ability.bits_per_byte
        if name in points and any(change.lost for change in changes.values()):
            lost.append(points[name])
    if not lost:
        return {}
    rings = axes.plot(*zip(*lost, strict=True), "o", ms=11, markerfacecolor="none", color=TONES["bad"])
    return {"A real loss on some task": rings[0]}
