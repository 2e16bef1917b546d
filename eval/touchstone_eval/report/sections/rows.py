"""The tables under the row browser: replies that were unread or cut, and the commonest unread ones."""

from collections.abc import Sequence

from touchstone_eval.report.blocks import Block, Fold, Section
from touchstone_eval.report.page.row_data import RowData
from touchstone_eval.report.scores import all_tasks, task_title
from touchstone_eval.report.sources import ScoredModel
from touchstone_eval.report.table import Cell, RowFilter, RowsLink, Table, TableLine, columns

_COMMONEST = 20
_LONGEST_QUOTE = 200


def rows_section(models: Sequence[ScoredModel], rows: RowData) -> Section:
    tables = (_trouble(models, rows), _commonest_unparsed(rows))
    blocks: list[Block] = [*rows.notes, *(Fold(table.title, [table]) for table in tables if table.lines)]
    return Section("rows", "Rows", blocks)


def _trouble(models: Sequence[ScoredModel], rows: RowData) -> Table:
    lines = []
    for model in models:
        for id, task in all_tasks([model]).items():
            counts = [
                (task.unparsed_rows, "unparsed"),
                (task.inferred_rows, "inferred"),
                (rows.cut_rows.get((model.name, id), task.cut_replies), "reply-cut"),
                (task.cut_prompts, "prompt-cut"),
                (task.filtered_rows, "filtered"),
                (task.leaked_rows, "leaked"),
                (task.unjudged_rows, "unjudged"),
                (task.unmatched_rows, "unmatched"),
            ]
            fewest, most = task.shots
            if most or any(count for count, _ in counts):
                cells: list[Cell] = [
                    RowsLink(count, RowFilter(model.name, [id], show)) for count, show in counts
                ]
                shots = most if fewest == most else f"{fewest} to {most}"
                lines.append(TableLine([task_title(id, task), task.n, *cells, shots], model.name))
    kinds = (
        "Unparsed",
        "Inferred",
        "Replies cut",
        "Prompts cut",
        "Filtered",
        "Leaked",
        "Unjudged",
        "Unmatched",
    )
    title = "Unparsed, inferred, cut and leaked rows by task"
    return Table("row-counts", title, columns("Task", "Rows", *kinds, "Shots"), lines, section_name="Model")


def _commonest_unparsed(rows: RowData) -> Table:
    lines = [
        TableLine([id, RowsLink(count, RowFilter(model, [id], "unparsed", place)), _quote(reply)], model)
        for model, replies in rows.unparsed.items()
        for (id, place, reply), count in replies.most_common(_COMMONEST)
    ]
    title = "The commonest replies with no readable answer"
    return Table("unparsed-replies", title, columns("Task", "Times", "Reply"), lines, section_name="Model")


def _quote(reply: str) -> str:
    return reply if len(reply) <= _LONGEST_QUOTE else f"{reply[:_LONGEST_QUOTE]}…"
