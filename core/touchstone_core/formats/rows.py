"""Imported benchmark data: `DATA/<task id>/dataset.json` and one JSON Lines file a split."""

import json
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from touchstone_core.errors import UserError
from touchstone_core.store.atomic import write_jsonl
from touchstone_core.store.stored import Stored

# `eval` is reported, `validation` picks checkpoints, `train` gives shots and tuning rows.
# `unanswered` rows have no gold output: they can be predicted and never scored.
Split = Literal["train", "validation", "eval", "unanswered"]
Language = Literal["en", "zh"]
_CARD = "dataset.json"


class Row(BaseModel):
    model_config = ConfigDict(frozen=True)

    id: str
    instruction: str
    input: str
    output: str
    # Rows that share a group (one headline's questions, one conversation's turns) are not independent.
    group: str | None = None
    # What one kind of task needs besides: `tags` for entities, `options`, `explanation`.
    meta: dict[str, Any] = {}

    @property
    def prompt(self) -> str:
        """The user's turn, in tuning and in evaluation alike. LlamaFactory joins Alpaca rows this way."""
        return "\n".join(part for part in (self.instruction, self.input) if part)


class DatasetCard(Stored):
    """What was imported for one task. Its version covers the split files too."""

    FORMAT = "touchstone-dataset"

    task: str
    language: Language
    rows: dict[Split, int]
    # For each split that is not the publisher's whole one: what it lacks.
    partial: dict[Split, str] = {}
    # Ids of evaluation rows whose text also occurs in train.
    eval_in_train: list[str] = []
    # The raw files' relative paths and digests.
    sources: dict[str, str] = {}
    notes: list[str] = []
    # The task record, for a task that the user defined.
    definition: dict[str, Any] | None = None


def write_dataset(folder: Path, dataset: DatasetCard, splits: dict[Split, list[Row]]) -> None:
    for split, rows in splits.items():
        write_jsonl(folder / f"{split}.jsonl", (row.model_dump(exclude_defaults=True) for row in rows))
    dataset.save(folder / _CARD)


def imported_tasks(data: Path) -> list[str]:
    tasks = (card.parent.relative_to(data) for card in data.rglob(_CARD))
    return sorted(task.as_posix() for task in tasks if not any(p.startswith(".") for p in task.parts))


def load_dataset(data: Path, task: str) -> DatasetCard:
    if not (data / task / _CARD).is_file():
        raise UserError(f"{data} has no task '{task}'. Run `touchstone data import RAW --out {data}` first.")
    return DatasetCard.load(data / task / _CARD)


def load_rows(data: Path, task: str, split: Split) -> list[Row]:
    """The rows of a split; none if the task lacks it."""
    expected = load_dataset(data, task).rows.get(split, 0)
    if not expected:
        return []
    path = data / task / f"{split}.jsonl"
    try:
        rows = [Row.model_validate(json.loads(line)) for line in path.read_bytes().splitlines()]
    except (ValueError, FileNotFoundError):
        raise UserError(f"{path} is damaged or missing. Import the task again.") from None
    if len(rows) != expected:
        raise UserError(f"{path} has {len(rows)} rows where {expected} were imported. Import the task again.")
    return rows
