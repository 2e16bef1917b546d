"""One task's conversations with a model, and the files that keep each reply as it arrives."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from touchstone_core.formats.rows import Split, load_dataset, load_rows
from touchstone_core.progress import say
from touchstone_core.store.fingerprint import fingerprint
from touchstone_core.store.stored import Stored
from touchstone_eval.backends.model import Answer, Model
from touchstone_eval.prompts.selection import Asker, sample_rows, spread_sample
from touchstone_eval.replies import REPLIES_FILE, RepliesHeader, Reply
from touchstone_eval.runner.conversation import Conversation
from touchstone_eval.runner.request_journal import Journal
from touchstone_eval.runner.stored_date import stored_date
from touchstone_eval.settings import EvalSettings
from touchstone_eval.task import Task

_TURNS_FILE = "turns.jsonl"
# Recorded and compared only where they are set, so that results of the first release stay comparable.
_LATER_SETTINGS = {"thinking", "template_date", "system_prompt", "temperature", "top_p", "samples"}


class _TurnsHeader(Stored):
    """The replies before each row's last, from which a stopped conversation goes on."""

    FORMAT = "touchstone-turns"


@dataclass(frozen=True)
class Assignment:
    task: Task
    split: Split
    # The task's own folder inside the results.
    folder: Path
    leaked: Collection[str] = ()
    # The ids of the rows that may be asked, if not all.
    only: Collection[str] | None = None
    # The size of the fixed sample that is asked in place of the seeded one.
    spread: int | None = None


def setup_digest(model: Model, settings: EvalSettings, split: Split) -> str:
    way_of_asking = [settings.template, settings.shots, settings.chain_of_thought, settings.method]
    later = _later_settings(settings)
    return fingerprint([model.identity, way_of_asking, split, *([later] if later else [])])


def _later_settings(settings: EvalSettings) -> dict[str, Any]:
    return settings.model_dump(mode="json", include=_LATER_SETTINGS, exclude_defaults=True)


class TaskReplies:
    """Building one makes every first prompt, so one that cannot fit is refused before any work is done."""

    def __init__(
        self, assignment: Assignment, model: Model, settings: EvalSettings, data: Path, setup: str
    ) -> None:
        task, split = assignment.task, assignment.split
        dataset, asker = load_dataset(data, task.id), Asker(task, data, settings)
        self.assignment, self.setup, self._model = assignment, setup, model
        only, spread = assignment.only, assignment.spread
        rows = [row for row in load_rows(data, task.id, split) if only is None or row.id in only]
        rows = spread_sample(rows, spread) if spread else sample_rows(rows, settings.limit, settings.seed)
        self.rows = rows
        asker.date = stored_date(assignment.folder / REPLIES_FILE, setup, rows, asker, model)
        self._conversations = [
            Conversation(row, sample, prompt.sampled(asker.sampling(row, sample)), asker, model)
            for row, prompt in ((row, model.prompt(asker.question(row))) for row in rows)
            for sample in range(settings.samples)
        ]
        leaked = set(assignment.leaked)
        self._header = RepliesHeader(
            task=task.id,
            definition=dataset.definition,
            split=split,
            row_ids=[row.id for row in rows],
            samples=settings.samples,
            split_rows=dataset.rows[split],
            partial=dataset.partial.get(split),
            leaked=[row.id for row in rows if row.id in leaked],
            model=model.description,
            settings=_recorded_settings(model, settings, asker),
            setup=setup,
        )

    def start(self, earlier_limit: int | None = None) -> None:
        """Leave in the folder only the replies that these very prompts would get.

        With `earlier_limit`, they include those that ended within that lower `max_new_tokens`."""
        self._journal = Journal(self.assignment.folder / REPLIES_FILE, RepliesHeader, Reply)
        self._turns = Journal(self.assignment.folder / _TURNS_FILE, _TurnsHeader, Reply)
        self._model.learn_from(
            [answer for each in self._conversations for answer in each.stored(self._journal, self._turns)]
        )
        for conversation in self._conversations:
            conversation.resume(self._journal, self._turns, earlier_limit=earlier_limit)
        answered = {(reply.id, reply.sample) for reply in self._journal.records}
        self.rewrite()
        if stored := len(self.replies):
            say(f"{self.title}: {stored:,} of {len(self._conversations):,} replies are already stored.")
        if again := sum((each.row.id, each.sample) in answered for each in self.waiting):
            say(
                f"{self.title}: {again:,} stored replies are asked again, as the request has changed or they "
                f"may have been cut while thinking. They are kept in {self._journal.superseded_path}."
            )

    @property
    def title(self) -> str:
        return self._header.task + ("" if self._header.split == "eval" else f" ({self._header.split})")

    @property
    def waiting(self) -> list[Conversation]:
        return [conversation for conversation in self._conversations if not conversation.finished]

    @property
    def replies(self) -> list[Reply]:
        return [conversation.replies[-1] for conversation in self._conversations if conversation.finished]

    @property
    def turns(self) -> list[Reply]:
        """A reply for every request so far, earlier turns included."""
        return [reply for conversation in self._conversations for reply in conversation.replies]

    def store(self, answers: Sequence[tuple[Conversation, Answer]]) -> list[Reply]:
        """Returns the replies that end their conversations."""
        last: list[Reply] = []
        earlier: list[Reply] = []
        for conversation, answer in answers:
            reply = conversation.add(answer)
            (last if conversation.finished else earlier).append(reply)
        if earlier and not self._turns.path.exists():
            self._turns.rewrite(_TurnsHeader(), [])
        self._turns.append(earlier)
        self._journal.append(last)
        return last

    def rewrite(self) -> None:
        """In the rows' order, under a header that says what the replies show of how they were asked."""
        earlier = [
            reply for each in self._conversations for reply in each.replies[: -1 if each.finished else None]
        ]
        if earlier or self._turns.path.exists():
            self._turns.rewrite(_TurnsHeader(), earlier)
        replies = self.replies
        if dropped := sorted({name for reply in replies for name in reply.dropped_parameters}):
            self._header.settings["dropped_parameters"] = dropped
        if any(reply.reasoning or reply.reasoning_tokens or reply.reasoning_cut for reply in replies):
            self._header.settings["thinking_tokens"] = self._model.settings.thinking_tokens
        self._journal.rewrite(self._header, replies)


def _recorded_settings(model: Model, settings: EvalSettings, asker: Asker) -> dict[str, Any]:
    chat = model.encoder.chat if model.encoder else None
    dated = model.encoder and model.encoder.prints_date
    return {
        "template": chat.name if chat else "server",
        "shots": asker.shots,
        "chain_of_thought": asker.chain_of_thought,
        "method": asker.solver.name,
        "max_new_tokens": asker.max_new_tokens,
        "context_tokens": model.encoder.context_tokens if model.encoder else None,
        "dtype": model.dtype,
        "limit": settings.limit,
        "seed": settings.seed,
        **_later_settings(settings),
        **({"template_date": asker.date or chat.date} if chat and dated else {}),
        # It can turn greedy decoding off, so a reader of the result must see it.
        **({"extra_body": settings.api.extra_body} if settings.api.extra_body else {}),
    }
