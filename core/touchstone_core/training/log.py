"""`<stage folder>/metrics.jsonl`: what a trainer reports. Progress, status, W&B and reports all read it."""

from pathlib import Path

from pydantic import BaseModel

from touchstone_core.store.journal import append_to_journal, read_journal, write_journal
from touchstone_core.store.stored import Stored


class LogHeader(Stored):
    FORMAT = "touchstone-training-log"

    total_steps: int


class StepRecord(BaseModel):
    """A step can have several records. Step 0 holds the validation loss of the starting model."""

    step: int
    loss: float | None = None
    learning_rate: float | None = None
    gradient_norm: float | None = None
    tokens_per_second: float | None = None
    mfu: float | None = None
    megatron_mfu: float | None = None
    memory_gb: float | None = None
    seconds_left: float | None = None
    validation_loss: float | None = None
    validation_loss_by_source: dict[str, float] | None = None
    # Of a step's replies in RL: the means, and the share of groups whose replies all got one reward.
    reward: float | None = None
    reply_tokens: float | None = None
    unparsed_share: float | None = None
    cut_share: float | None = None
    no_spread_share: float | None = None
    # The mean distance between vLLM's log-probability of a token that it drew, and the trainer's.
    vllm_gap: float | None = None


def log_file(stage: Path) -> Path:
    return stage / "metrics.jsonl"


def started_mark(stage: Path) -> Path:
    """A dot file, like the checkpoints' marks: while it is there, no copy has left those out."""
    return stage / ".started"


def start_log(stage: Path, total_steps: int, resumed_step: int) -> None:
    """Call on rank 0 before training. Forgets the steps that are about to be trained again."""
    kept = [record for record in read_log(stage)[1] if record.step <= resumed_step] if resumed_step else []
    records = (record.model_dump(exclude_none=True) for record in kept)
    write_journal(log_file(stage), LogHeader(total_steps=total_steps), records)
    started_mark(stage).touch()


def log_step(stage: Path, record: StepRecord) -> None:
    append_to_journal(log_file(stage), [record.model_dump(exclude_none=True)])


def read_log(stage: Path) -> tuple[int, list[StepRecord]]:
    """The planned number of steps and the records so far; (0, []) before training has begun."""
    if not log_file(stage).is_file():
        return 0, []
    header, records = read_journal(log_file(stage), LogHeader)
    return header.total_steps, [StepRecord.model_validate(record) for record in records]


def planned_steps(stage: Path) -> int:
    """As `read_log(stage)[0]`, without reading the records."""
    if not log_file(stage).is_file():
        return 0
    with log_file(stage).open("rb") as file:
        return LogHeader.parse(file.readline(), log_file(stage)).total_steps
