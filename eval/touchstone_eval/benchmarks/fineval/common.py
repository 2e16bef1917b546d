"""The source and the constructors that FinEval's datasets share. Ids end in the publisher's file names."""

from pathlib import Path
from typing import Any

from touchstone_core.formats.rows import Split
from touchstone_eval.benchmarks.record import Dataset, Find, deferred
from touchstone_eval.fetch.sources import DatasetSource, read_pins
from touchstone_eval.importer.multiple_choice import exam_draft, exam_records
from touchstone_eval.importer.origin import Origin, file_origin
from touchstone_eval.task import OPTIONS, Task

SOURCE = DatasetSource(
    "fineval",
    "FinEval, SUFE-AIFLM-Lab",
    "Apache-2.0; the security part is adapted from SecEval",
    read_pins(Path(__file__).with_name("pins.tsv"))["fineval"],
    remark="With this release you can score the academic part (its val split), fineval-mc, and 10 of the "
    "11 security subjects (their full files, without shots). It has no answers for the academic test split "
    "or for the industry and agent parts: those can be predicted, not scored.",
)
CHOICE = "下面是一道{}的单项选择题。请从A、B、C、D中选出正确的一项，只输出它的字母。"


def fineval_task(part: str, name: str, title: str, kind: str, rule: str, **more: Any) -> Task:
    id, type = f"fineval/{part}/{name}", f"fineval {part}"
    if kind in ("label", "option"):
        more = {"labels": OPTIONS, "metric": "accuracy", **more}
    return Task(id=id, title=title, language="zh", type=type, kind=kind, paper_rule=rule, **more)


def dataset(task: Task, find: Find, **more: Any) -> Dataset:
    _, part, name = task.id.split("/")
    file = "submission.json" if part == "academic" else f"submission-{part}.json"
    return Dataset(
        task=task,
        source=SOURCE,
        find=find,
        official_scorer=deferred("fineval.scorer:official_scorer"),
        submission=(file, name),
        **more,
    )


def exam_origin(split: Split, path: Path, expected: int | None = None) -> Origin:
    return file_origin(split, path, lambda path, _: map(exam_draft, exam_records(path)), expected)
