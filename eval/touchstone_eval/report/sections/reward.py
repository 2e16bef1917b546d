"""The reward, length and faults of a model's replies through reinforcement learning."""

import math
from functools import partial
from statistics import fmean

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from touchstone_core.formats.summaries import Curve
from touchstone_eval.report.blocks import Chart, Label
from touchstone_eval.report.charts import SERIES, legend_below, panels
from touchstone_eval.report.table import Table, TableLine, columns, number

_MOST_POINTS = 100
# Each panel's title, and the fields of a step's record that it draws.
_PANELS = {
    "Reward": {"reward": "Reward"},
    "Reply length": {"reply_tokens": "Tokens a reply"},
    "Shares": {"unparsed_share": "Unparsed", "cut_share": "Cut", "no_spread_share": "Groups with no spread"},
}
_NAMES = {field: name for fields in _PANELS.values() for field, name in fields.items()}


def reward_chart(name: str, named: str, title: str, curve: Curve) -> Chart | None:
    """None for a stage without rewards."""
    records = [record for record in curve.records if record.reward is not None]
    if not records:
        return None
    window = math.ceil(len(records) / _MOST_POINTS)
    chunks = [records[start : start + window] for start in range(0, len(records), window)]
    points = {
        chunk[-1].step: {field: fmean(getattr(record, field) for record in chunk) for field in _NAMES}
        for chunk in chunks
    }
    caption = (
        f"{named}{title}, to step {records[-1].step:,} of {curve.total_steps:,}. The reward is the share of "
        "sampled replies to train rows that are right. A group whose rewards do not differ teaches nothing."
        + f" Each point is the mean of {window} steps."
        * (window > 1)
    )
    lines = [TableLine([step, *map(number, values.values())]) for step, values in points.items()]
    table = Table(name, f"{named}Reward in {title.lower()}", columns("Step", *_NAMES.values()), lines)
    return Chart(name, caption, (8.4, 3.3), partial(_draw, points), 0.7 + 2.2 * len(_PANELS), table)


def _draw(points: dict[int, dict[str, float]], figure: Figure, label: Label) -> None:
    colours, handles = iter(SERIES), []
    for (title, fields), axes in zip(
        _PANELS.items(), panels(figure, len(_PANELS), one_scale=False), strict=True
    ):
        for field in fields:
            values = [point[field] for point in points.values()]
            marker = "." * (len(points) < 30)
            handles += axes.plot(list(points), values, color=next(colours), linewidth=1.2, marker=marker)
        axes.set(title=title, xlabel="Step")
        axes.set_ylim(bottom=0)
        axes.xaxis.set_major_locator(MaxNLocator(nbins=5, integer=True))
    legend_below(figure, handles, list(_NAMES.values()))
