"""Putting train rows to the teacher or the student, through the evaluation's own runner."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from touchstone_core.errors import UserError
from touchstone_core.formats.rows import Row
from touchstone_core.progress import say
from touchstone_core.store.locking import exclusive, is_locked
from touchstone_eval.backends.model import Answer, Meter
from touchstone_eval.backends.registry import open_model
from touchstone_eval.kinds.record import Answered
from touchstone_eval.replies import REPLIES_FILE, Reply, read_replies
from touchstone_eval.runner.conversation import Conversation
from touchstone_eval.runner.generate import Assignment, TaskReplies, setup_digest
from touchstone_eval.runner.rounds import answer_all
from touchstone_eval.scoring.answered import load_answered
from touchstone_eval.settings import EvalSettings
from touchstone_eval.task import Task
from touchstone_pipeline.distil.bill import Bill
from touchstone_slurm.attempt import noting_progress

_REPLIES_TO_TELL = 32


@dataclass(frozen=True)
class Asked:
    answered: Answered
    # Every request behind a reply, by row id and sample.
    turns: Mapping[tuple[str, int], Sequence[Reply]]


class _Metered(TaskReplies):
    meter: Meter | None = None

    def store(self, answers: Sequence[tuple[Conversation, Answer]]) -> list[Reply]:
        if self.meter:
            total: Counter[str] = Counter()
            for _, answer in answers:
                total.update(answer.usage)
            self.meter(total)
        return super().store(answers)


class _Thoughts(_Metered):
    """Stops paying a teacher that does not think, or whose API hides the thoughts."""

    _seen = False

    def store(self, answers: Sequence[tuple[Conversation, Answer]]) -> list[Reply]:
        last = super().store(answers)
        self._seen = self._seen or any(reply.reasoning for reply in self.turns)
        if not self._seen and (stored := len(self.turns)) >= _REPLIES_TO_TELL:
            raise UserError(
                f"none of {stored:,} replies to {self.title} shows a thought. Set its `thinking` to on, "
                "remove the task, or use distil.method: chain_of_thought."
            )
        return last


def ask(
    role: str,
    source: str | Path,
    questions: Sequence[tuple[Task, EvalSettings, Sequence[Row]]],
    *,
    data: Path,
    store: Path,
    logs: Path,
    needs_thoughts: bool,
) -> tuple[dict[str, Asked], Path, dict[str, int]]:
    """The replies by task, their folder in `store`, and its bill. Later builds with this model share it."""
    # The tasks differ only in how they are asked.
    common = questions[0][1]
    model = open_model(source, common, logs / role)
    folder = store / f"{role}-{model.identity[:12]}"
    work = [
        (_Thoughts if needs_thoughts else _Metered)(
            Assignment(task, "train", folder / task.id, only={row.id for row in rows}),
            model,
            settings,
            data,
            setup_digest(model, settings, "train"),
        )
        for task, settings, rows in questions
    ]
    # The arms of a study can want one teacher at once. The later one then pays only for what is left.
    if is_locked(folder):
        say(f"Another run is asking the {role}. Waiting, to use its replies in {folder}.")
    # Its replies count as this job's progress too, or Slurm's time limit would end the wait for good.
    with noting_progress(lambda: _stored_bytes(folder)), exclusive(folder, wait=True):
        bill = Bill(folder)
        reports_itself = model.report_to(bill.add)
        for each in work:
            each.meter = None if reports_itself else bill.add
            each.start(_last_limit(each.assignment.folder / REPLIES_FILE))
        say(f"The {role}, {model.name}, is asked for {sum(len(each.waiting) for each in work):,} replies.")
        try:
            with model:
                answer_all(work, model, common)
        except UserError as error:
            raise UserError(f"distil.{role}: " + str(error).replace("(eval.", f"(distil.{role}.")) from None
        return {each.assignment.task.id: _asked(each, data) for each in work}, folder, bill.total()


def _stored_bytes(folder: Path) -> int:
    return sum(file.stat().st_size for file in folder.glob("*/*.jsonl"))


def _last_limit(replies: Path) -> int | None:
    """So that a higher limit pays again only for the replies that were cut."""
    return read_replies(replies)[0].settings["max_new_tokens"] if replies.is_file() else None


def _asked(work: TaskReplies, data: Path) -> Asked:
    turns = defaultdict(list)
    for turn in work.turns:
        turns[turn.id, turn.sample].append(turn)
    return Asked(load_answered(work.assignment.folder / REPLIES_FILE, data), turns)
