"""The task types and the constructors that Golden Touchstone's datasets share."""

from functools import partial
from pathlib import Path
from typing import Any

from touchstone_core.formats.rows import Split
from touchstone_eval.fetch.sources import UNSTATED, DatasetSource, read_pins
from touchstone_eval.task import Task

TASK_TYPES = SENTIMENT, CLASSIFICATION, ENTITIES, RELATIONS, CHOICE, SUMMARY, QUESTIONS, STOCKS = (
    "sentiment analysis",
    "classification",
    "entity extraction",
    "relation extraction",
    "multiple choice",
    "summarization",
    "question answering",
    "stock movement prediction",
)
_PINS = read_pins(Path(__file__).with_name("pins.tsv"))


def _task(id: str, title: str, folder: str, type: str, kind: str, rule: str, **more: Any) -> Task:
    """`folder` is the dataset's name in the authors' evaluation, and `rule` how their scorer reads it."""
    return Task(id=id, title=title, original_folder=folder, type=type, kind=kind, paper_rule=rule, **more)


english, chinese = partial(_task, language="en"), partial(_task, language="zh")


def source(folder: str, credit: str, licence: str = UNSTATED, **more: Any) -> DatasetSource:
    return DatasetSource(folder, credit, licence, _PINS.get(folder, ()), **more)


def as_published(_: Split, answer: str) -> str:
    return answer
