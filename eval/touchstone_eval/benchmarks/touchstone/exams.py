"""The multiple-choice exams: CFA, CPA, and the academic questions that are borrowed from FinEval."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from touchstone_core.formats.rows import Split
from touchstone_eval.benchmarks.fineval import academic
from touchstone_eval.benchmarks.fineval.common import SOURCE as FINEVAL_SOURCE
from touchstone_eval.benchmarks.record import Dataset, Grouping
from touchstone_eval.benchmarks.touchstone.common import CHOICE, chinese, english, source
from touchstone_eval.benchmarks.touchstone.finder import Finder
from touchstone_eval.importer.multiple_choice import exam_draft, exam_records
from touchstone_eval.importer.origin import Draft, Origin, Remarks
from touchstone_eval.task import OPTIONS

_CREDIT = "IDEAFinBench, Yang et al. 2024"
_CHINESE_CHOICE = (
    "给定一段文本T,和四个选项ABCD,根据文本T中提出的问题从四个选项中选择合适的一个选项作为答案。"
    "只输出该选项的字母。"
)
# CFA Level II asks several questions after one long case.
_CASE_CHARACTERS = 400
# The publishers' `val` is the larger answered part, and the paper trains on it.
_PARTS: dict[Split, str] = {"train": "val", "eval": "dev", "unanswered": "test"}


def _pooled(split: Split, files: Sequence[Path], expected: int | None = None) -> Iterator[Origin]:
    """One split from many subjects' files, whose ids each start at 0."""

    def read(_: Remarks) -> Iterator[Draft]:
        for path in files:
            level = path.parent.parent.name.removeprefix("cfa_")
            prefix = f"{level}-{path.stem}-" if level in ("l1", "l2") else f"{path.stem}-"
            yield from (exam_draft(record, prefix) for record in exam_records(path))

    if files:
        yield Origin(split, files, read, expected)


def _cfa(folder: Path) -> Iterator[Origin]:
    for split, part in _PARTS.items():
        yield from _pooled(split, sorted(folder.glob(f"cfa_l[12]/{part}/[!.]*.csv")))


CFA = Dataset(
    task=english("cfa", "CFA", "CFA-multiple_choice", CHOICE, "option", "first word", labels=OPTIONS),
    source=source("cfa", _CREDIT),
    find=Finder(_cfa),
    instruction="Given a text T, and several options, according to the question posed in the text T, "
    "choose the one correct option. Answer with its letter only.",
    sizes={"train": 1884, "eval": 100, "unanswered": 20},
    grouping=Grouping(
        shared=lambda text: text[:_CASE_CHARACTERS] if len(text) > 2 * _CASE_CHARACTERS else None
    ),
)


def _cpa(folder: Path) -> Iterator[Origin]:
    """The paper's counts fit the single-answer set alone."""
    parts: dict[Split, tuple[str, ...]] = {"eval": ("val", "dev"), "unanswered": ("test",)}
    for split, names in parts.items():
        files = [path for name in names for path in sorted(folder.glob(f"cpa_one/{name}/[!.]*.csv"))]
        yield from _pooled(split, files)


def _several_answers(split: Split, answer: str) -> str | None:
    """The authors tuned on questions with several answers too."""
    return answer if split == "train" and re.fullmatch(r"[A-D](,? ?[A-D])+", answer) else None


CPA = Dataset(
    task=chinese("cpa", "CPA", "CPA", CHOICE, "option", "first letter", labels=OPTIONS),
    source=source(
        "cpa",
        _CREDIT,
        remark="The publisher has no train split. The paper's is in the authors' dataset, "
        "https://huggingface.co/datasets/IDEA-FinAI/Golden-Touchstone.",
    ),
    find=Finder(_cpa),
    instruction=_CHINESE_CHOICE,
    sizes={"train": 6268, "eval": 1444, "unanswered": 6},
    gold=_several_answers,
    no_train="the paper's training rows are only in its authors' own dataset",
)


def _fineval(raw: Path) -> Iterator[Origin]:
    answered = sum(dataset.sizes["eval"] for dataset in academic.DATASETS)
    for split, part in _PARTS.items():
        files = [path for name in sorted(academic.SUBJECTS) if (path := academic.file_of(raw, name, part))]
        yield from _pooled(split, files, answered if split == "train" else None)


FINEVAL_MC = Dataset(
    task=chinese(
        "fineval-mc", "FinEval", "Fineval-multiple_choice", CHOICE, "option", "first letter", labels=OPTIONS
    ),
    source=FINEVAL_SOURCE,
    find=Finder(read_elsewhere=_fineval),
    instruction=_CHINESE_CHOICE,
    sizes={"train": 1071, "eval": 170, "unanswered": 3340},
    validation_reported_in="fineval/academic",
    published_note="Its train and validation rows are the rows that fineval/academic scores.",
)
