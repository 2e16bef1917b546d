"""Loads one task's replies from a results folder."""

from collections import Counter
from pathlib import Path

from touchstone_core.errors import UserError
from touchstone_eval.benchmarks import get_task
from touchstone_eval.kinds.record import Answered
from touchstone_eval.replies import read_replies
from touchstone_eval.task import Task


def load_answered(path: Path, data: Path | None) -> Answered:
    header, stored = read_replies(path)
    task = Task.checked(header.definition, str(path)) if header.definition else get_task(header.task, data)
    by_key = {(reply.id, reply.sample): reply for reply in stored}
    asked = [(id, sample) for id in header.row_ids for sample in range(header.samples)]
    if missing := list(dict.fromkeys(id for id, sample in asked if (id, sample) not in by_key)):
        raise UserError(
            f"{path} lacks replies to {len(missing):,} of its {len(header.row_ids):,} rows, such as "
            f"'{missing[0]}'. Run the same `touchstone eval` command again to finish it."
        )
    for keys in (asked, [(reply.id, reply.sample) for reply in stored]):
        if repeated := [id for (id, _), times in Counter(keys).items() if times > 1]:
            raise UserError(f"{path} has row '{repeated[0]}' more than once. Keep one, or evaluate again.")
    return Answered(task, header, [by_key[key] for key in asked], path)
