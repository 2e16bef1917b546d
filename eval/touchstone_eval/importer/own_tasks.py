"""A user's own task: a YAML record that names its files and their columns."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from string import ascii_uppercase
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import PlainValidator

from touchstone_core.errors import UserError
from touchstone_core.formats.rows import Split
from touchstone_core.reading import Record, as_text, read_records, read_yaml
from touchstone_core.settings import Settings
from touchstone_eval.benchmarks import RESERVED
from touchstone_eval.importer.multiple_choice import choice_input, listed_options
from touchstone_eval.importer.origin import Draft, Origin
from touchstone_eval.kinds import KINDS
from touchstone_eval.kinds.label import label_named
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
    options: str | list[str] = []
    """The columns of a question's options, from A on, or one column that lists them."""
    explanation: str | None = None
    """Worked reasoning, shown in shots under chain of thought."""
    program: str | None = None
    """A Python program that computes the answer, which `distil` can teach."""

    @property
    def option_columns(self) -> list[str]:
        return [self.options] if isinstance(self.options, str) else self.options

    @property
    def option_list(self) -> str | None:
        return self.option_columns[0] if len(self.option_columns) == 1 else None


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
    sheet: str | dict[Split, str] = {}
    """The sheet of the XLSX files, or one for each split."""
    option_answers: Literal["text", "index0", "index1"] | None = None
    """For answers that are no letters: an option's text, or its place from 0 or 1."""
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
            columns = 0 if record.columns.option_list else len(record.columns.option_columns)
            values.setdefault("labels", list(ascii_uppercase[: columns or 4]))
        values.setdefault("max_new_tokens", kind.max_new_tokens)
        task = Task.checked(values, str(path))
        if "/" in task.id or task.id.casefold() in RESERVED:
            raise UserError(f"{path}: the id '{task.id}' is built in or has a '/'. Choose another.")
        if not record.instruction.strip() and not record.columns.instruction:
            raise UserError(f"{path}: give an 'instruction', or name its column as 'columns.instruction'.")
        if len(record.columns.option_columns) > len(task.labels):
            raise UserError(f"{path}: 'columns.options' needs kind 'option' and a label for each column.")
        if record.option_answers and not record.columns.options:
            raise UserError(f"{path}: 'option_answers' needs 'columns.options'.")
        for split in record.sheet if isinstance(record.sheet, dict) else ():
            if not getattr(record.files, split, None):
                raise UserError(f"{path}: 'sheet.{split}' is set, so name its workbook as 'files.{split}'.")
        return cls(path, task, record)

    def fitted_to_rows(self) -> "OwnTask":
        """Only the rows say how many options a list has, and whether the answers are the options' texts."""
        if not self.record.columns.options:
            return self
        own, rows = self, [row for split, path in self.files.items() for row in self._rows(split, path)]
        if (column := self.record.columns.option_list) and not self.record.labels:
            most = max((len(listed_options(row, column)) for row in rows), default=2)
            values = self.task.model_dump() | {"labels": list(ascii_uppercase[:most])}
            own = replace(own, task=Task.checked(values, str(self.path)))
        # For the whole task: among the ratings AAA, AA and A, the answer A is not the first option.
        if not self.record.option_answers and any(map(own._answers_by_text, rows)):
            own = replace(own, record=self.record.model_copy(update={"option_answers": "text"}))
        return own

    def _answers_by_text(self, row: Record) -> bool:
        answer = self._answer(row)
        could_be_other = not answer or label_named(self.task, answer) or _is_whole_number(answer)
        return not could_be_other and answer in self._options(row).values()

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
            *filter(None, [columns.id, columns.group, columns.instruction, columns.option_list]),
        ]

    def _rows(self, split: Split, path: Path) -> Iterator[Record]:
        sheet = self.record.sheet
        return read_records(
            path, self._required(), sheet=sheet if isinstance(sheet, str) else sheet.get(split)
        )

    def _drafts(self, split: Split, path: Path) -> Iterator[Draft]:
        """One row may lack an option or an explanation. When all do, the name is a mistake."""
        columns = self.record.columns
        unseen = dict.fromkeys(columns.option_columns, "options")
        # Only shots show an explanation.
        if columns.explanation and split == ("train" if self.record.files.train else "eval"):
            unseen[columns.explanation] = "explanation"
        if columns.program and split == "train":
            unseen[columns.program] = "program"
        row = None
        for position, row in enumerate(self._rows(split, path)):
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

    def _options(self, row: Record) -> dict[str, str]:
        columns, labels = self.record.columns, self.task.labels
        if column := columns.option_list:
            texts = listed_options(row, column)
        else:
            texts = [row.text(name, "").strip() for name in columns.option_columns]
        if len(texts) > len(labels):
            raise row.error(
                f"it has {len(texts)} options and the task {len(labels)} labels. Add to 'labels'."
            )
        return dict(zip(labels, texts, strict=False))

    def _letter(self, row: Record, answer: str, options: dict[str, str]) -> str:
        """A number could be an option's text or its place, from 0 or from 1, so the record must say which."""
        form = self.record.option_answers
        if not form and _is_whole_number(answer) and not label_named(self.task, answer):
            raise row.error(
                f"the answer is the number {answer[:20]}. Set 'option_answers' to index0, index1 or text."
            )
        if not form or not answer:
            return answer
        if form in ("index0", "index1"):
            places = enumerate(options, int(form[-1]))
            named = [letter for place, letter in places if answer in (f"{place}", f"{place}.0")]
        else:
            named = [letter for letter, text in options.items() if text == answer]
        if len(named) != 1:
            raise row.error(f"as {form}, the answer {answer[:60]!r} names {len(named)} options. Correct it.")
        return named[0]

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
        answer = self._answer(row)
        if columns.options and text:
            options = self._options(row)
            answer = self._letter(row, answer, options)
            text, meta["options"] = choice_input(text, options)
        if explanation := cell(columns.explanation):
            meta["explanation"] = explanation
        if program := cell(columns.program):
            meta["program"] = program
        if columns.id and not cell(columns.id):
            raise row.error(f"'{columns.id}' is empty. Give every row an id.")
        instruction = cell(columns.instruction) or self.record.instruction
        key, group = cell(columns.id) or position, cell(columns.group) or None
        return Draft(key, text, answer, row.where, instruction, group, meta)


def _is_whole_number(text: str) -> bool:
    return text.removesuffix(".0").isdecimal()


def records_in(raw: Path) -> list[Path]:
    """The YAML files in RAW, or one folder down, that are meant as task records."""
    paths = sorted([*raw.glob("[!.]*"), *raw.glob("[!.]*/[!.]*")])
    return [path for path in paths if path.suffix.lower() in (".yaml", ".yml") and _is_record(path)]


def _is_record(path: Path) -> bool:
    keys = read_yaml(path)
    return path.stem == "task" or (isinstance(keys, dict) and ("kind" in keys or "files" in keys))
