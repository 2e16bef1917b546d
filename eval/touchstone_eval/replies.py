"""Stored replies, `<results>/<task id>/replies.jsonl`: all that scoring needs, with no model or data."""

from pathlib import Path
from typing import Any, Self, TypeVar

from pydantic import BaseModel, ValidationError

from touchstone_core.errors import UserError
from touchstone_core.formats.rows import Row, Split
from touchstone_core.store.journal import read_journal
from touchstone_core.store.stored import Stored

REPLIES_FILE = "replies.jsonl"

Header = TypeVar("Header", bound=Stored)
RecordT = TypeVar("RecordT", bound=BaseModel)


class RepliesHeader(Stored):
    FORMAT = "touchstone-replies"

    task: str
    # The task record, for a task that the user defined.
    definition: dict[str, Any] | None = None
    split: Split
    # The rows that were asked. Scoring refuses a file that lacks a reply to one of them.
    row_ids: list[str]
    # Each row has this many replies, numbered from 0.
    samples: int = 1
    # The size of the whole split: more than `len(row_ids)` under a limit.
    split_rows: int
    # What the imported split lacks, if it is not the publisher's whole one.
    partial: str | None = None
    # Ids of rows that the model is known to have been trained on.
    leaked: list[str] = []
    # name, backend, weights (a digest) and library versions.
    model: dict[str, Any]
    # All else that decides a reply: template, shots, chain_of_thought, method, token limits, dtype.
    settings: dict[str, Any]
    # A digest that is equal for tasks whose scores belong in one average: same model, same way of asking.
    setup: str = ""


class Turn(BaseModel):
    """What was asked and answered before a row's last turn."""

    asked: str
    reply: str
    reasoning: str = ""
    reply_cut: bool = False


class Reply(BaseModel):
    id: str
    sample: int = 0
    # The row's own prompt, before shots, cuts and the chat template.
    prompt: str
    input: str = ""
    # The answer alone, which is all that is scored.
    reply: str
    # What the model thought before it answered.
    reasoning: str = ""
    earlier_turns: list[Turn] = []
    gold: str
    group: str | None = None
    meta: dict[str, Any] = {}
    # The digest of exactly what the model was given. A reply is reused only while this holds.
    request: str = ""
    shots: int = 0
    prompt_cut: bool = False
    reply_cut: bool = False
    # The model was still thinking at its limit, so `reply` is empty. `reply_cut` is set too.
    reasoning_cut: bool = False
    # The provider's content filter withheld the answer, so `reply` is empty and the row is wrong.
    filtered: bool = False
    prompt_tokens: int | None = None
    # All that the model wrote, and the part of it that is reasoning.
    reply_tokens: int | None = None
    reasoning_tokens: int | None = None
    # The request's parameters that the server refused, and that were left out.
    dropped_parameters: list[str] = []
    # Under `likelihood`, the log-probability of each label.
    likelihoods: dict[str, float] | None = None

    @classmethod
    def to(cls, row: Row, reply: str, **more: Any) -> Self:
        return cls(
            id=row.id, prompt=row.prompt, input=row.input, gold=row.output, meta=row.meta, reply=reply, **more
        )


def read_replies(path: Path) -> tuple[RepliesHeader, list[Reply]]:
    return read_row_journal(path, RepliesHeader, Reply)


def read_row_journal(
    path: Path, header_type: type[Header], record_type: type[RecordT]
) -> tuple[Header, list[RecordT]]:
    header, documents = read_journal(path, header_type)
    records = []
    for number, document in enumerate(documents, start=2):
        try:
            records.append(record_type.model_validate(document))
        except ValidationError:
            raise UserError(f"{path}, line {number} is damaged. Delete that line and run again.") from None
    return header, records
