"""What each merge weight kept of the score, and cost in general ability."""

from functools import partial

from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from touchstone_core.formats.merging import TradeOff, trade_off_in
from touchstone_eval.report.blocks import Block, Chart, Label, Section, numbered
from touchstone_eval.report.charts import SERIES, TONES, legend_below
from touchstone_eval.report.sources import Sources
from touchstone_eval.report.table import Cell, Column, Number, Table, TableLine, columns, number

_OTHERWISE = "asked in another way"


def merging_section(sources: Sources) -> Section:
    blocks: list[Block] = []
    for index, run in enumerate(sources.runs):
        if trade_off := trade_off_in(run.summary.manifests.values()):
            named, name = f"{run.summary.name}: " if len(sources.runs) > 1 else "", numbered("merge", index)
            blocks.append(named + trade_off.summary)
            if trade_off.trials and trade_off.trials[0].bits_per_byte:
                caption = (
                    f"{named}The trade-off on validation rows, with 95% intervals. Up and left is better."
                )
                blocks.append(Chart(name, caption, (8.4, 3.8), partial(_draw, trade_off), 3.8))
            if trade_off.trials:
                blocks.append(_table(trade_off, name, named))
    return Section("merging", "Merging", blocks)


def _table(trade_off: TradeOff, name: str, named: str) -> Table:
    lines = []
    for trial in trade_off.trials:
        loss = trade_off.general_loss(trial)
        roles = {"chosen": trial == trade_off.best, "over the limit": not trade_off.allows(trial)}
        roles[_OTHERWISE] = trial.asked_otherwise
        cells: list[Cell] = [
            trial.name,
            Number(trial.score, *trial.interval),
            number(trial.bits_per_byte),
            None if loss is None else Number(100 * loss, digits=1, signed=True),
            ", ".join(role for role, holds in roles.items() if holds),
        ]
        lines.append(TableLine(cells, strong=roles["chosen"]))
    header = [
        Column("Model"),
        Column(f"Strict {trade_off.score_name}", bars=True),
        *columns("General bits per byte", "General loss, %", "Note"),
    ]
    notes = [
        "These rows chose the weight, so they flatter it. Quote the scores on the reported rows.",
        *["Near the best means within the best score's 95% interval."] * (trade_off.max_general_loss is None),
        *[f"General loss is counted from the {trade_off.trials[0].name}."]
        * bool(trade_off.trials[0].bits_per_byte),
    ]
    return Table(name, f"{named}Each weight on validation rows", header, lines, notes)


def _draw(trade_off: TradeOff, figure: Figure, label: Label) -> None:
    axes = figure.add_subplot()
    points = [(trade_off.general_loss(trial) or 0, trial) for trial in trade_off.trials]
    merged = [(loss, trial.score) for loss, trial in points if trial.weight]
    legend = {"Merged, by weight": axes.plot(*zip(*merged, strict=True), "o-", color=SERIES[0], ms=4)[0]}
    for (loss, trial), colour in zip(points, [*SERIES[1:3], *SERIES[:1] * len(points)], strict=False):
        axes.vlines(loss, *trial.interval, color=SERIES[0] if trial.weight else colour, alpha=0.3)
        if trial.weight:
            axes.annotate(
                f"{trial.weight:g}", (loss, trial.score), xytext=(6, -11), textcoords="offset points"
            )
        else:
            name = f"The {trial.name}" + f", {_OTHERWISE}" * trial.asked_otherwise
            legend[name] = axes.plot(loss, trial.score, "s", color=colour, ms=5)[0]
        if trial == trade_off.best:
            legend["Chosen"] = axes.plot(loss, trial.score, "*", color="#1d2939", ms=12)[0]
    if trade_off.max_general_loss is not None:
        legend["Limit"] = axes.axvline(trade_off.max_general_loss, color=TONES["bad"], ls="--", linewidth=1)
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.margins(x=0.08)
    axes.set(xlabel="Rise in general bits per byte", ylabel=f"Strict {label(trade_off.score_name)}")
    legend_below(figure, list(legend.values()), list(legend))
