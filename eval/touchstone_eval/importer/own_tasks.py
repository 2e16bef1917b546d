"""A user's own task: a YAML record that names its files and their columns."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from string import ascii_uppercase
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import PlainValidator

from touchstone_core.errors import UserError
from touchstone_core.formats.rows import Split
from touchstone_core.reading import Record, as_text, read_records, read_yaml
from touchstone_core.settings import Settings
from touchstone_eval.benchmarks import RESERVED
from touchstone_eval.importer.multiple_choice import choice_input
from touchstone_eval.importer.origin import Draft, Origin
from touchstone_eval.kinds import KINDS
from touchstone_eval.task import SCORING_KEYS, Task, kind_named

_SHARED_KEYS = {
    "id",
    "title",
    "language",
    "type",
    "kind",
    "labels",
    "metric",
    "max_new_tokens",
    *SCORING_KEYS,
}

# The Literal lists the kinds for whoever reads the schema. `kind_named` checks a name, and suggests one.
if TYPE_CHECKING:
    KindName = str
else:
    KindName = Literal[*KINDS]


class Files(Settings):
    eval: Path
    """The rows that are scored. Paths are relative to the record."""
    train: Path | None = None
    """Rows for shots and tuning."""
    validation: Path | None = None
    """Rows that pick checkpoints. Without them, some are drawn from train."""


class Columns(Settings):
    input: str | list[str] = "input"
    """The text. Several columns are shown a line each, under their names."""
    output: str = "output"
    """The gold answer."""
    id: str | None = None
    """Names a row for good. Without it, a row is known by its position."""
    group: str | None = None
    """Rows with the same value are not independent, such as the questions on one document."""
    instruction: str | None = None
    """Each row's own instruction."""
    options: list[str] = []
    """A multiple-choice question's options, in the order A, B, C and so on."""
    explanation: str | None = None
    """Worked reasoning, shown in shots under chain of thought."""
    program: str | None = None
    """A Python program that computes the answer, which `distil` can teach."""


class TaskRecord(Settings):
    id: str
    title: str | None = None
    language: str
    type: str = "own"
    kind: Annotated[KindName, PlainValidator(str)]
    labels: Any = None
    metric: str | None = None
    max_new_tokens: int | None = None
    gold_decimals: int | None = None
    tolerance: float | None = None
    rubric: Any = None
    instruction: str = ""
    files: Files
    columns: Columns = Columns()


@dataclass(frozen=True)
class OwnTask:
    path: Path
    task: Task
    record: TaskRecord

    @classmethod
    def load(cls, path: Path) -> "OwnTask":
        record = TaskRecord.checked(read_yaml(path), str(path))
        values = {"title": record.id, **record.model_dump(include=_SHARED_KEYS, exclude_none=True)}
        kind = kind_named(record.kind, str(path))
        if kind.has_options:
            values.setdefault("labels", list(ascii_uppercase[: len(record.columns.options) or 4]))
        values.setdefault("max_new_tokens", kind.max_new_tokens)
        task = Task.checked(values, str(path))
        if "/" in task.id or task.id.casefold() in RESERVED:
            raise UserError(f"{path}: the id '{task.id}' is built in or has a '/'. Choose another.")
        if not record.instruction.strip() and not record.columns.instruction:
            raise UserError(f"{path}: give an 'instruction', or name its column as 'columns.instruction'.")
        if len(record.columns.options) > len(task.labels):
            raise UserError(f"{path}: 'columns.options' needs kind 'option' and a label for each column.")
        return cls(path, task, record)

    @property
    def files(self) -> dict[Split, Path]:
        named = self.record.files
        paths: dict[Split, Path | None] = {
            "train": named.train,
            "validation": named.validation,
            "eval": named.eval,
        }
        files = {split: self.path.parent / path.expanduser() for split, path in paths.items() if path}
        for split, path in files.items():
            if not path.is_file():
                raise UserError(f"{self.path}: 'files.{split}' names {path}, which is not a file.")
        return files

    def origins(self) -> list[Origin]:
        def origin(split: Split, path: Path) -> Origin:
            return Origin(split, [path], lambda _: self._drafts(split, path), published=False)

        return [origin(split, path) for split, path in self.files.items()]

    @property
    def _inputs(self) -> list[str]:
        names = self.record.columns.input
        return [names] if isinstance(names, str) else names

    def _required(self) -> list[str]:
        columns = self.record.columns
        return [
            *self._inputs,
            *([] if self.task.needs_no_reference else [columns.output]),
            *filter(None, [columns.id, columns.group, columns.instruction]),
        ]

    def _drafts(self, split: Split, path: Path) -> Iterator[Draft]:
        """One row may lack an option or an explanation. When all do, the name is a mistake."""
        columns = self.record.columns
        unseen = dict.fromkeys(columns.options, "options")
        # Only shots show an explanation.
        if columns.explanation and split == ("train" if self.record.files.train else "eval"):
            unseen[columns.explanation] = "explanation"
        if columns.program and split == "train":
            unseen[columns.program] = "program"
        row = None
        for position, row in enumerate(read_records(path, self._required())):
            unseen = {name: key for name, key in unseen.items() if name not in row}
            yield self._draft(position, row)
        for name, key in unseen.items() if row is not None else ():
            raise UserError(f"{path} has no column '{name}', which 'columns.{key}' names. Correct the name.")

    def _answer(self, row: Record) -> str:
        answer = row.get(self.record.columns.output)
        separator = self.task.answer_kind.list_separator
        if separator and isinstance(answer, list) and all(isinstance(item, str | int) for item in answer):
            return separator.join(map(as_text, answer))
        return row.text(self.record.columns.output, "").strip()

    def _draft(self, position: int, row: Record) -> Draft:
        columns = self.record.columns

        def cell(name: str | None) -> str:
            return row.text(name, "").strip() if name else ""

        text = "\n".join(
            f"{name}: {cell(name)}" if len(self._inputs) > 1 else cell(name)
            for name in self._inputs
            if cell(name)
        )
        meta: dict[str, Any] = {}
        if columns.options and text:
            options = dict(zip(self.task.labels, map(cell, columns.options), strict=False))
            text, meta["options"] = choice_input(text, options)
        if explanation := cell(columns.explanation):
            meta["explanation"] = explanation
        if program := cell(columns.program):
            meta["program"] = program
        if columns.id and not cell(columns.id):
            raise row.error(f"'{columns.id}' is empty. Give every row an id.")
        instruction = cell(columns.instruction) or self.record.instruction
        key, group = cell(columns.id) or position, cell(columns.group) or None
        return Draft(key, text, self._answer(row), row.where, instruction, group, meta)


def records_in(raw: Path) -> list[Path]:
    """The YAML files in RAW, or one folder down, that are meant as task records."""
    paths = sorted([*raw.glob("[!.]*"), *raw.glob("[!.]*/[!.]*")])
    return [path for path in paths if path.suffix.lower() in (".yaml", ".yml") and _is_record(path)]


def _is_record(path: Path) -> bool:
    keys = read_yaml(path)
    return path.stem == "task" or (isinstance(keys, dict) and ("kind" in keys or "files" in keys))
