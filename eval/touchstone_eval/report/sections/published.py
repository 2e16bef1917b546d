"""The papers' published scores. They are compared with our `paper` scores only."""

import csv
from collections.abc import Sequence
from importlib.resources import files

from touchstone_eval.benchmarks import BENCHMARKS
from touchstone_eval.report.blocks import Section
from touchstone_eval.report.sources import ScoredModel, about_rows
from touchstone_eval.results import TaskResult

CAVEAT = (
    "Our figures here follow the authors' released scorer. It may differ from the one behind their "
    "tables, and our prompts are partly reconstructed, so read the published figures as a guide."
)


def published_section(models: Sequence[ScoredModel]) -> Section:
    tables = [table for benchmark in BENCHMARKS.values() for table in benchmark.published_tables(models)]
    return Section("published", "Published scores", [*about_rows(models), *tables] if tables else [])


def read_published(module: str, number: int) -> list[dict[str, str]]:
    """The lines of a paper's table, from `published/` beside a benchmark's module."""
    file = files(module.rpartition(".")[0]) / "published" / f"table-{number}.csv"
    return list(csv.DictReader(file.read_text("utf-8").splitlines()))


def shots_and_reasoning(task: TaskResult) -> tuple[bool, bool]:
    """Whether there were shots, and whether the model was asked for a chain of thought."""
    return bool(task.settings.get("shots") or task.shots[1]), bool(task.settings.get("chain_of_thought"))
