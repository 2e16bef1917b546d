"""`report.html`: one file that needs no network, and whose policy forbids the browser to use one."""

import base64
import hashlib
from collections.abc import Sequence
from datetime import UTC, datetime
from importlib.metadata import version
from importlib.resources import files
from itertools import groupby

from jinja2 import Environment, PackageLoader, StrictUndefined

from touchstone_eval.report.blocks import Block, Chart, Section
from touchstone_eval.report.charts import Drawn
from touchstone_eval.report.page.row_data import RowData
from touchstone_eval.report.table import Number, Table, cell_text


def render_page(title: str, sections: Sequence[Section], drawn: dict[str, Drawn], rows: RowData) -> str:
    environment = Environment(
        loader=PackageLoader(__name__, "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(
        kind=lambda value: type(value).__name__,
        cell_text=cell_text,
        runs_of_a_kind=_runs_of_a_kind,
        bar_scale=_BarScale,
        drawn=drawn,
        image=lambda svg: f"data:image/svg+xml;base64,{base64.b64encode(svg).decode()}",
        is_held=lambda wanted: all((wanted.model, task) in rows.held for task in wanted.tasks),
    )
    script = _asset("row_store.js") + _asset("row_browser.js")
    return environment.get_template("page.html").render(
        title=title,
        sections=[section for section in sections if section.blocks or (section.id == "rows" and rows.packs)],
        packs=rows.packs,
        style=_asset("page.css"),
        script=script,
        script_digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        made=f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC",
        version=version("touchstone-gpt"),
    )


def _asset(name: str) -> str:
    return (files(__name__) / name).read_text("utf-8")


def _runs_of_a_kind(blocks: Sequence[Block]) -> list[tuple[str, list[Block]]]:
    """Neighbouring charts or matrices share a row of the page."""
    shown = (block for block in blocks if not isinstance(block, Chart) or block.phone_height)
    return [(kind, list(same)) for kind, same in groupby(shown, lambda block: type(block).__name__)]


class _BarScale:
    """Places a column's values on one axis, which includes zero, as percentages of a bar's width."""

    def __init__(self, table: Table, index: int) -> None:
        numbers = [cell for cell in table.column(index) if isinstance(cell, Number)]
        ends = [0.0, *(end for n in numbers for end in (n.low, n.value, n.high) if end is not None)]
        self._least, self._span = min(ends), (max(ends) - min(ends)) or 1

    def at(self, value: float) -> float:
        return round(3 + 94 * (value - self._least) / self._span, 1)
