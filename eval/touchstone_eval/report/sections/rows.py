"""The tables under the row browser: replies that were unread or cut, and the commonest unread ones."""

from collections.abc import Sequence

from touchstone_eval.report.blocks import Block, Fold, Section
from touchstone_eval.report.page.row_data import RowData
from touchstone_eval.report.scores import all_tasks, task_title
from touchstone_eval.report.sources import ScoredModel
from touchstone_eval.report.table import Cell, Line, RowsLink, Table, columns

_COMMONEST = 20
_LONGEST_QUOTE = 200


def rows_section(models: Sequence[ScoredModel], rows: RowData) -> Section:
    tables = (_trouble(models), _commonest_unparsed(rows))
    blocks: list[Block] = [*rows.notes, *(Fold(table.title, [table]) for table in tables if table.lines)]
    return Section("rows", "Rows", blocks)


def _trouble(models: Sequence[ScoredModel]) -> Table:
    lines = []
    for model in models:
        for id, task in all_tasks([model]).items():
            counts = [
                (task.unparsed_rows, "unparsed"),
                (task.cut_replies, "cut"),
                (task.cut_prompts, "cut"),
                (task.leaked_rows, "leaked"),
                (task.unjudged_rows, "unjudged"),
            ]
            fewest, most = task.shots
            if most or any(count for count, _ in counts):
                cells: list[Cell] = [RowsLink(count, model.name, id, show) for count, show in counts]
                shots = most if fewest == most else f"{fewest} to {most}"
                lines.append(Line([task_title(id, task), task.n, *cells, shots], model.name))
    header = columns("Task", "Rows", "Unparsed", "Replies cut", "Prompts cut", "Leaked", "Unjudged", "Shots")
    return Table("row-counts", "Unparsed, cut and leaked rows by task", header, lines, section_name="Model")


def _commonest_unparsed(rows: RowData) -> Table:
    lines = [
        Line([id, RowsLink(count, model, id, "unparsed"), _quote(reply)], model)
        for model, replies in rows.unparsed.items()
        for (id, reply), count in replies.most_common(_COMMONEST)
    ]
    title = "The commonest replies with no readable answer"
    return Table("unparsed-replies", title, columns("Task", "Times", "Reply"), lines, section_name="Model")


def _quote(reply: str) -> str:
    return reply if len(reply) <= _LONGEST_QUOTE else f"{reply[:_LONGEST_QUOTE]}…"
