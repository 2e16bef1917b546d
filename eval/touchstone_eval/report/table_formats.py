"""Tables as Markdown, CSV and LaTeX. Names and replies stay text in each, whatever they hold."""

import csv
import io
import re
import unicodedata
from pathlib import Path

from touchstone_core.progress import one_line, printable
from touchstone_eval.report.table import Cell, Number, PValue, RowsLink, Table, cell_text

_MARKDOWN_SPECIAL = re.compile(r"[\\`*\[\]|~$#]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.")
_HTML_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})
_LATEX_SPECIAL = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    # After the `\\` that ends a line, LaTeX would read a bracket or a star as its argument.
    | {character: f"{{{character}}}" for character in "[]*"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
        "…": r"\dots{}",
    }
)


def write_table(table: Table, folder: Path) -> None:
    (folder / f"{table.name}.md").write_text(f"## {markdown_text(table.title)}\n\n{markdown(table)}", "utf-8")
    (folder / f"{table.name}.tex").write_text(latex(table), "utf-8")
    # Without the byte order mark, Excel garbles Chinese.
    (folder / f"{table.name}.csv").write_text(spreadsheet(table), "utf-8-sig", newline="")


def markdown_text(text: str) -> str:
    return _MARKDOWN_SPECIAL.sub(r"\\\g<0>", one_line(text)).translate(_HTML_ENTITIES)


def markdown(table: Table) -> str:
    table = table.flat()
    rows = [
        [markdown_text(column.full_name) for column in table.columns],
        ["---:" if table.is_numeric(index) else "---" for index in range(len(table.columns))],
    ]
    for line in table.lines:
        rows.append([_markdown_cell(cell, line.strong) for cell in line.cells])
    legend = " ".join(f"{mark.word.capitalize()}: {mark.meaning}." for mark in table.marks)
    notes = [markdown_text(note) for note in [*table.notes, legend] if note]
    return "\n\n".join(["\n".join(f"| {' | '.join(row)} |" for row in rows), *notes]) + "\n"


def _markdown_cell(cell: Cell, strong: bool) -> str:
    text = (
        cell_text(cell).translate(_HTML_ENTITIES)
        if isinstance(cell, Number)
        else markdown_text(cell_text(cell))
    )
    if strong and text:
        return f"**{text}**"
    if isinstance(cell, Number) and cell.best:
        return text.replace(cell.show(), f"**{cell.show()}**", 1)
    return text


def spreadsheet_text(text: str) -> str:
    """An apostrophe keeps a spreadsheet from running the text as a formula."""
    start = unicodedata.normalize("NFKC", text).lstrip()[:1]
    return printable(f"'{text}" if start in ("=", "+", "-", "@") else text)


def spreadsheet(table: Table) -> str:
    """Numbers are unrounded, and intervals and marks get columns of their own."""
    table = table.flat()
    written: list[list[object]] = []
    for index, column in enumerate(table.columns):
        cells = table.column(index)
        written.append([spreadsheet_text(column.full_name), *map(_spreadsheet_cell, cells)])
        for part in ("low", "high", "clean", "inferred", "marks", "best"):
            values = [_number_part(cell, part) for cell in cells]
            if any(value is not None for value in values):
                written.append([spreadsheet_text(f"{column.full_name} {part}"), *values])
    text = io.StringIO()
    # Quoted text also survives a spreadsheet that is set to split at semicolons.
    csv.writer(text, quoting=csv.QUOTE_NONNUMERIC).writerows(zip(*written, strict=True))
    return text.getvalue()


def _spreadsheet_cell(cell: Cell) -> object:
    if isinstance(cell, RowsLink):
        cell = cell.content
    if isinstance(cell, Number | PValue):
        return float(cell.value)
    return cell if cell is None or isinstance(cell, int) else spreadsheet_text(cell_text(cell))


def _number_part(cell: Cell, part: str) -> object:
    if not isinstance(cell, Number):
        return None
    if part == "marks":
        return " ".join(mark.word for mark in cell.marks) or None
    if part == "best":
        return "best" if cell.best else None
    return getattr(cell, part)


def latex_text(text: str) -> str:
    return re.sub(r"-(?=-)", "-{}", one_line(text).translate(_LATEX_SPECIAL)).replace("–", "--")


def latex(table: Table) -> str:
    table = table.flat()
    alignment = "".join("r" if table.is_numeric(index) else "l" for index in range(len(table.columns)))
    head = [" & ".join(latex_text(column.name) for column in table.columns) + r" \\"]
    if any(column.group for column in table.columns):
        spans = (rf"\multicolumn{{{width}}}{{c}}{{{latex_text(name)}}}" for name, width in table.groups)
        head.insert(0, " & ".join(spans) + r" \\")
    body = [
        " & ".join(_latex_cell(cell, line.strong) for cell in line.cells) + r" \\" for line in table.lines
    ]
    legend = [f"$^{{\\mathrm{{{mark.letter}}}}}$\\,{latex_text(mark.meaning)}." for mark in table.marks]
    caption = " ".join([f"{latex_text(table.title)}.", *map(latex_text, table.notes), *legend])
    lines = [
        "% Needs the booktabs and graphicx packages; Chinese text needs ctex, xeCJK or a font that has it.",
        r"\begin{table}",
        r"\centering\small",
        rf"\caption{{{caption}}}",
        rf"\label{{tab:{table.name}}}",
        r"\smallskip\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{{alignment}}}",
        r"\toprule",
        *head,
        r"\midrule",
        *body,
        r"\bottomrule",
        r"\end{tabular}}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def _latex_cell(cell: Cell, strong: bool) -> str:
    if not isinstance(cell, Number):
        text = latex_text(cell_text(cell))
        return rf"\textbf{{{text}}}" if strong else text
    letters = ",".join(mark.letter for mark in cell.marks)
    value = cell.show().replace(",", "{,}")
    value = rf"\mathbf{{{value}}}" if cell.best or strong else value
    parts = [f"${value}" + (rf"^{{\mathrm{{{letters}}}}}$" if letters else "$")]
    if cell.interval:
        parts.append(rf"{{\scriptsize ${cell.interval}$}}")
    if cell.details:
        parts.append(rf"{{\scriptsize ({latex_text(', '.join(cell.details))})}}")
    return " ".join(parts)
