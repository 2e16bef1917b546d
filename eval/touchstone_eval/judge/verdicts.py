"""Stored verdicts and error kinds, beside a task's replies."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from touchstone_core.store.fingerprint import fingerprint
from touchstone_core.store.stored import Stored
from touchstone_eval.replies import Reply, read_row_journal
from touchstone_eval.task import Task

VERDICTS_FILE = "verdicts.jsonl"
ERRORS_FILE = "errors.jsonl"
# From section 5 of the FinEval paper. The judge answers with a kind's number, from 1.
ERROR_KINDS = ("logical_reasoning", "contextual_misunderstanding", "ambiguity_handling")


class VerdictsHeader(Stored):
    FORMAT = "touchstone-verdicts"

    task: str
    # As `RepliesHeader.model`.
    judge: dict[str, Any]
    # Full marks.
    scale: int
    # The digest of the rubric. The first release stored none.
    rubric: str | None = None


class Verdict(BaseModel):
    id: str
    sample: int = 0
    # The digest of the question, reference and reply that were judged.
    judged: str
    # The digest of the judge and of what it was asked.
    request: str = ""
    # None when no attempt gave a readable verdict within the scale. In ERRORS_FILE, the kind's number.
    score: float | None
    # The judge's reason, or all that it wrote when that was unreadable.
    reason: str = ""
    attempts: int = 1
    prompt_cut: bool = False


def judged_digest(reply: Reply) -> str:
    return fingerprint([reply.prompt, reply.gold, reply.reply])


def rubric_digest(task: Task) -> str:
    return fingerprint(task.rubric and task.rubric.model_dump())


def read_verdicts(
    folder: Path, replies: Sequence[Reply], file: str = VERDICTS_FILE
) -> tuple[VerdictsHeader, dict[tuple[str, int], Verdict]] | None:
    """The verdicts on exactly these replies, by row id and sample. None if the task was never judged."""
    if not (folder / file).is_file():
        return None
    header, verdicts = read_row_journal(folder / file, VerdictsHeader, Verdict)
    current = {(reply.id, reply.sample): judged_digest(reply) for reply in replies}
    return header, {(v.id, v.sample): v for v in verdicts if current.get((v.id, v.sample)) == v.judged}


def error_counts(folder: Path, replies: Sequence[Reply]) -> dict[str, int] | None:
    """How many imperfect replies the judge put under each kind of error. None if it was not asked."""
    stored = read_verdicts(folder, replies, ERRORS_FILE)
    if stored is None:
        return None
    kinds = [ERROR_KINDS[int(v.score) - 1] if v.score else "unreadable" for v in stored[1].values()]
    return {kind: kinds.count(kind) for kind in (*ERROR_KINDS, "unreadable")}
