"""Multiple-choice items, and the exam files that CFA, CPA and FinEval all publish in one form."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from touchstone_core.formats.rows import Split
from touchstone_core.reading import Record, read_records
from touchstone_eval.importer.instructions import INSTRUCTIONS
from touchstone_eval.importer.origin import Draft, Origin, Remarks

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


def exam_draft(record: Record, instruction: str, prefix: str = "") -> Draft:
    text, options = choice_input(record.text("question"), {key: record.text(key, "") for key in "ABCD"})
    source_id = record.text("id").strip().removesuffix(".0")
    meta: dict[str, Any] = {"options": options, "source_id": source_id}
    if explanation := record.text("explanation", "").strip():
        meta["explanation"] = explanation
    return Draft(prefix + source_id, instruction, text, record.text("answer", ""), record.where, meta=meta)


def exam_records(path: Path) -> Iterator[Record]:
    return read_records(path, ["id", "question", "A", "B", "C"])


def pooled_exams(
    split: Split, files: Sequence[Path], instruction: str, expected: int | None = None
) -> Iterator[Origin]:
    """One split from many subjects' files, whose ids each start at 0."""

    def read(_: Remarks) -> Iterator[Draft]:
        for path in files:
            level = path.parent.parent.name.removeprefix("cfa_")
            prefix = f"{level}-{path.stem}-" if level in ("l1", "l2") else f"{path.stem}-"
            yield from (exam_draft(record, instruction, prefix) for record in exam_records(path))

    if files:
        yield Origin(split, files, read, expected)


def cfa(folder: Path) -> Iterator[Origin]:
    parts: dict[Split, str] = {"train": "val", "eval": "dev", "unanswered": "test"}
    for split, part in parts.items():
        files = sorted(folder.glob(f"cfa_l[12]/{part}/[!.]*.csv"))
        yield from pooled_exams(split, files, INSTRUCTIONS["cfa"])


def cpa(folder: Path) -> Iterator[Origin]:
    """The paper's counts fit the single-answer set alone."""
    parts: dict[Split, tuple[str, ...]] = {"eval": ("val", "dev"), "unanswered": ("test",)}
    for split, names in parts.items():
        files = [path for name in names for path in sorted(folder.glob(f"cpa_one/{name}/[!.]*.csv"))]
        yield from pooled_exams(split, files, INSTRUCTIONS["cpa"])
