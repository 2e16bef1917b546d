"""Multiple-choice items, and the exam files that CFA, CPA and FinEval all publish in one form."""

import ast
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from touchstone_core.reading import Record, as_text, read_records
from touchstone_core.reading.record import AS_WRITTEN
from touchstone_eval.importer.origin import Draft

_OPTION_LINE = re.compile(r"^([A-Z])[.:：、．)] ?(.*)$", re.MULTILINE)


def choice_input(question: str, options: dict[str, str]) -> tuple[str, dict[str, str]]:
    """The question with its options under it, and the options that are not blank."""
    options = {letter: text.strip() for letter, text in options.items() if text.strip()}
    bare = {
        # The option 1.5 does not begin with the label 1.
        letter: re.sub(rf"^(?!\d+[.:]\d){re.escape(letter)}[.:：、．)]\s*", "", text)
        for letter, text in options.items()
    }
    # One option may well begin "C.I.F."; only when all begin with their letter is it a doubled label.
    if all(bare[letter] not in (text, "") for letter, text in options.items()):
        options = bare
    return "\n".join([question.strip(), *(f"{letter}. {text}" for letter, text in options.items())]), options


def options_in(text: str) -> dict[str, str]:
    """The options of an item that lists them a line each, from A on."""
    options: dict[str, str] = {}
    for letter, option in _OPTION_LINE.findall(text):
        if letter == "A":
            options = {}
        if letter == chr(ord("A") + len(options)):
            options[letter] = option.strip()
    return options if len(options) > 1 else {}


def listed_options(row: Record, column: str) -> list[str]:
    """The list in a column. A spreadsheet's cell holds it as JSON or as pandas writes it."""
    # A float has forgotten whether it was written 5.0 or 5.00.
    options = (replace(row, fields=AS_WRITTEN.decode(row.json_source)) if row.json_source else row).get(
        column
    )
    for parse in (AS_WRITTEN.decode, ast.literal_eval):
        if isinstance(options, str):
            with suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
                options = parse(options.strip())
    # NumPy writes no commas, which Python reads as a list of one text.
    if not isinstance(options, list) or not 2 <= len(options) <= 26 or {list, dict} & {*map(type, options)}:
        raise row.error(f"""'{column}' is not a list of 2 to 26 options. Write it as ["up", "down"].""")
    return ["" if option is None else as_text(option).strip() for option in options]


def exam_draft(record: Record, prefix: str = "") -> Draft:
    text, options = choice_input(record.text("question"), {key: record.text(key, "") for key in "ABCD"})
    source_id = record.text("id").strip().removesuffix(".0")
    meta: dict[str, Any] = {"options": options, "source_id": source_id}
    if explanation := record.text("explanation", "").strip():
        meta["explanation"] = explanation
    return Draft(prefix + source_id, text, record.text("answer", ""), record.where, meta=meta)


def exam_records(path: Path) -> Iterator[Record]:
    return read_records(path, ["id", "question", "A", "B", "C"])
