"""One task's replies, ready to score, and how they are loaded from a results folder."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from touchstone_core.errors import UserError
from touchstone_eval.benchmarks import get_task
from touchstone_eval.replies import RepliesHeader, Reply, read_replies
from touchstone_eval.task import Task


@dataclass(frozen=True)
class Answered:
    task: Task
    header: RepliesHeader
    replies: list[Reply]
    # The file that they came from. Verdicts lie beside it.
    path: Path


def load_answered(path: Path, data: Path | None) -> Answered:
    header, stored = read_replies(path)
    task = Task.checked(header.definition, str(path)) if header.definition else get_task(header.task, data)
    by_id = {reply.id: reply for reply in stored}
    if missing := [id for id in header.row_ids if id not in by_id]:
        raise UserError(
            f"{path} lacks replies to {len(missing):,} of its {len(header.row_ids):,} rows, such as "
            f"'{missing[0]}'. Run the same `touchstone eval` command again to finish it."
        )
    for ids in (header.row_ids, [reply.id for reply in stored]):
        if repeated := [id for id, times in Counter(ids).items() if times > 1]:
            raise UserError(f"{path} has row '{repeated[0]}' more than once. Keep one, or evaluate again.")
    return Answered(task, header, [by_id[id] for id in header.row_ids], path)
