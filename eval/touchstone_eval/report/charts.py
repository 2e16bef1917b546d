"""Draws charts as SVG and PNG in one style. Text that no installed font covers never becomes boxes."""

import io
import re
import textwrap
import warnings
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any

import matplotlib
from matplotlib import font_manager
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from touchstone_core.progress import one_line
from touchstone_eval.report.blocks import Chart, Label
from touchstone_eval.report.table import Caveat, Conclusion, Number

# Okabe and Ito's colours, which readers with colour blindness can tell apart.
SERIES = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#999999")
MARKERS = "osD^vPX*"
TONES = {"good": "#067647", "bad": "#b42318", "unclear": "#667085"}
_LATIN_FONT = "DejaVu Sans"
_CJK_FONT = re.compile(
    r"CJK|Source Han|Noto Sans SC|WenQuanYi|PingFang|YaHei|SimHei|Heiti|Droid Sans Fallback"
)
_LONGEST_LABEL = 36
# In inches. Across a phone's 330 pixels, 9-point text is then 12 pixels high.
PHONE_WIDTH = 3.4
_STYLE: dict[Any, Any] = {
    "font.size": 9,
    "text.parse_math": False,
    "text.color": "#1d2939",
    "axes.labelcolor": "#475467",
    "axes.edgecolor": "#d0d5dd",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 10.5,
    "axes.titleweight": "bold",
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#eaecf0",
    "xtick.color": "#d0d5dd",
    "ytick.color": "#d0d5dd",
    "xtick.labelcolor": "#344054",
    "ytick.labelcolor": "#344054",
    "legend.frameon": False,
    "lines.linewidth": 1.6,
    "svg.hashsalt": "fixed",
}


@dataclass(frozen=True)
class Drawn:
    svg: bytes
    png: bytes
    # The labels that the PNG could not draw, and what it shows in their place.
    stand_ins: dict[str, str]
    phone_svg: bytes = b""


def draw(chart: Chart, names: Iterable[str] = ()) -> Drawn:
    """`names` are those of the whole report, which no label may be shortened into looking like."""
    fonts, covered = installed_fonts()
    known = set(names)
    stand_ins: dict[str, str] = {}

    def own_text(text: str) -> str:
        known.add(text)
        text = distinct_label(text, known)
        if not covered.issuperset(map(ord, text.replace("\n", ""))):
            stand_ins.setdefault(text, f"[{len(stand_ins) + 1}]")
        return text

    def drawable_text(text: str) -> str:
        text = own_text(text)
        return stand_ins.get(text, text)

    with matplotlib.rc_context():
        # A user's matplotlibrc may ask for TeX, which would run names as commands.
        matplotlib.rcdefaults()
        matplotlib.rcParams.update({**_STYLE, "font.family": [*fonts, "sans-serif"]})
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing from")
            figure = _figure(chart, chart.inches, own_text)
            # As text rather than outlines, the SVG is drawn with the fonts of whoever opens it.
            matplotlib.rcParams["svg.fonttype"] = "none" if stand_ins else "path"
            svg, phone_svg = _svg(figure), b""
            if chart.phone_height:
                phone_svg = _svg(_figure(chart, (PHONE_WIDTH, chart.phone_height), own_text))
        if stand_ins:
            figure = _figure(chart, chart.inches, drawable_text)
        png = _saved(figure, format="png", dpi=200, pil_kwargs={"compress_level": 3})
    return Drawn(svg, png, stand_ins, phone_svg)


@cache
def installed_fonts() -> tuple[list[str], frozenset[int]]:
    """matplotlib's own font and one for Chinese if there is any, and the characters that they cover."""
    _add_fonts_installed_lately()
    chinese = {font.name for font in font_manager.fontManager.ttflist if _CJK_FONT.search(font.name)}
    families, covered = [], set[int]()
    for name in [
        _LATIN_FONT,
        *sorted(chinese, key=lambda n: ("Sans" not in n, "Mono" in n, "SC" not in n, n))[:1],
    ]:
        path = font_manager.findfont(font_manager.FontProperties(family=[name]))
        covered.update(font_manager.get_font(path).get_charmap())
        families.append(name)
    return families, frozenset(covered)


def _add_fonts_installed_lately() -> None:
    """matplotlib lists the system's fonts once, and keeps that list on disk."""
    listed = {font.fname for font in font_manager.fontManager.ttflist}
    for path in sorted(set(font_manager.findSystemFonts()) - listed):
        # Damaged and bitmap fonts raise errors of many kinds, and matplotlib skips them too.
        with suppress(Exception):
            font_manager.fontManager.addfont(path)


def distinct_label(text: str, others: Iterable[str]) -> str:
    """A long text loses its middle, unless that is where it differs from another: then it is wrapped."""
    short = _shortened(text)
    if any(other != text and _shortened(other) == short for other in others):
        return textwrap.fill(one_line(text), _LONGEST_LABEL)
    return short


def marked(text: str, *numbers: Number | None) -> str:
    """A figure travels without the page, so its labels spell out the marks of what they name."""
    words = [mark.word for mark in Caveat if any(number and mark in number.marks for number in numbers)]
    return f"{text} ({', '.join(words)})" if words else text


def _shortened(text: str) -> str:
    text = one_line(text)
    half = _LONGEST_LABEL // 2
    return text if len(text) <= _LONGEST_LABEL else f"{text[: half - 1]}…{text[-half:]}"


def _figure(chart: Chart, inches: tuple[float, float], label: Label) -> Figure:
    figure = Figure(figsize=inches, layout="constrained")
    chart.draw(figure, label)
    # Laid out once here, or else each format would draw the figure twice.
    if layout := figure.get_layout_engine():
        layout.execute(figure)
    figure.set_layout_engine(None)
    return figure


def _svg(figure: Figure) -> bytes:
    return _saved(figure, format="svg", metadata={"Date": None, "Creator": None})


def _saved(figure: Figure, **options: Any) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, **options)
    return buffer.getvalue()


def panels(figure: Figure, count: int, one_scale: bool = True) -> list[Axes]:
    """Side by side, or on a phone one under another."""
    shape = (count, 1) if figure.get_figwidth() <= PHONE_WIDTH else (1, count)
    return list(figure.subplots(*shape, sharey=one_scale, squeeze=False).flat)


def legend_below(figure: Figure, handles: Sequence[Artist], names: Sequence[str]) -> None:
    names = [
        name.replace(" (", "\n(") if 0.6 + 0.07 * len(name) > figure.get_figwidth() else name
        for name in names
    ]
    longest = max(len(line) for name in names for line in name.splitlines() or [""])
    fitting = int(figure.get_figwidth() / (0.6 + 0.075 * longest))
    columns = max(1, min(fitting, len(names)))
    # A corpus of many sources has a long legend, which must not take the plot's room.
    figure.set_figheight(figure.get_figheight() + 0.21 * max(0, len(names) / columns - 2))
    figure.legend(handles, names, loc="outside lower center", ncols=columns)


def draw_differences(axes: Axes, rows: Sequence[tuple[Number, Conclusion] | None]) -> None:
    """One interval a row, from the top down, coloured by its verdict."""
    axes.axvline(0, color="#344054", linewidth=0.8)
    for position, row in enumerate(rows):
        if row:
            difference, verdict = row
            colour = TONES[verdict.tone]
            axes.plot([difference.low or 0, difference.high or 0], [position] * 2, color=colour)
            face = "white" if verdict.tone == "unclear" else colour
            axes.plot(difference.value, position, "o", color=colour, markerfacecolor=face, markersize=5)
    axes.set_ylim(len(rows) - 0.4, -0.6)
