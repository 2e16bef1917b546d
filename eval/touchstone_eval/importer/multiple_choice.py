"""Multiple-choice items, and the exam files that CFA, CPA and FinEval all publish in one form."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from touchstone_core.reading import Record, read_records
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


def exam_draft(record: Record, prefix: str = "") -> Draft:
    text, options = choice_input(record.text("question"), {key: record.text(key, "") for key in "ABCD"})
    source_id = record.text("id").strip().removesuffix(".0")
    meta: dict[str, Any] = {"options": options, "source_id": source_id}
    if explanation := record.text("explanation", "").strip():
        meta["explanation"] = explanation
    return Draft(prefix + source_id, text, record.text("answer", ""), record.where, meta=meta)


def exam_records(path: Path) -> Iterator[Record]:
    return read_records(path, ["id", "question", "A", "B", "C"])
