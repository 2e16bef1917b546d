"""Multiple-choice exams that have a file for each subject, with five shots of the subject in `dev`."""

import csv
import io
from collections.abc import Callable, Iterator
from pathlib import Path

from touchstone_core.errors import UserError
from touchstone_core.formats.rows import Language, Row, Split
from touchstone_core.reading import read_records, read_text
from touchstone_eval.benchmarks.record import Asking, Dataset, Find, deferred
from touchstone_eval.importer.origin import Draft, Origin, Remarks
from touchstone_eval.task import OPTIONS, Task

# A row's question, its four options and its answer, and where it is.
Items = Iterator[tuple[list[str], str]]
_COLUMNS = ["Question", "A", "B", "C", "D", "Answer"]

# The prompts are the authors'. FinanceIQ's are CMMLU's.
ENGLISH_INSTRUCTION = "The following are multiple choice questions (with answers) about {}."
CHINESE_INSTRUCTION = "以下是关于{}的单项选择题，请直接给出正确答案的选项。"
ENGLISH_ASKING = Asking(shots_in_order=True, frame="{}\nAnswer:")
CHINESE_ASKING = Asking(shots_in_order=True, frame="题目：{}\n答案是：")


def task(id: str, title: str, language: Language) -> Task:
    return Task(
        id=id,
        title=title,
        language=language,
        type="knowledge",
        kind="option",
        labels=OPTIONS,
        metric="accuracy",
    )


def option_text(frame: str, gap: str) -> Callable[[Row], tuple[str, str] | None]:
    """As in OLMES, the right option's words follow the bare question. A letter would say little."""

    def gold_text(row: Row) -> tuple[str, str] | None:
        options = row.meta["options"]
        question, answer = row.input.rpartition(f"\nA. {options['A']}")[0], options[row.output].strip()
        return (frame.format(question), gap + answer) if question and answer else None

    return gold_text


def with_header(path: Path) -> Items:
    for record in read_records(path, _COLUMNS):
        yield [record.text(column, "") for column in _COLUMNS], record.where


def without_header(path: Path) -> Items:
    for number, cells in enumerate(filter(None, csv.reader(io.StringIO(read_text(path), newline=""))), 1):
        if len(cells) != len(_COLUMNS):
            raise UserError(
                f"{path}, row {number}: expected a question, four options and a letter. Download it again."
            )
        yield cells, f"{path}, row {number}"


def by_subject(items: Callable[[Path], Items], instruction: Callable[[str], str]) -> Find:
    """Finds the folders `dev` and `test` at any depth in the dataset's folder."""

    def origin(split: Split, files: list[Path]) -> Origin:
        def read(_: Remarks) -> Iterator[Draft]:
            for path in files:
                subject = path.stem.removesuffix(f"_{path.parent.name}")
                for number, ((question, *choices, answer), where) in enumerate(items(path)):
                    # The options keep their stray spaces, which move a model's likelihoods.
                    options = dict(zip("ABCD", choices, strict=True))
                    text = "\n".join([question.strip(), *(f"{key}. {options[key]}" for key in options)])
                    meta = {"options": options, "subject": subject}
                    yield Draft(f"{subject}-{number}", text, answer, where, instruction(subject), meta=meta)

        return Origin(split, files, read)

    def find(dataset: Dataset, raw: Path) -> Iterator[Origin]:
        parts: dict[Split, str] = {"train": "dev", "eval": "test"}
        for split, part in parts.items():
            for folder in sorted((raw / dataset.task.id).glob(f"**/{part}")):
                if files := sorted(folder.glob("[!.]*.csv")):
                    yield origin(split, files)

    return find


CHINESE_SCORER = deferred("general.scorer:chinese_exam")
