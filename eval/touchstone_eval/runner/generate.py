"""Putting one task to a model, and storing each reply as it arrives."""

from collections.abc import Collection
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any

from touchstone_core.formats.rows import Row, Split, load_dataset, load_rows
from touchstone_core.progress import progress, say
from touchstone_core.store.fingerprint import fingerprint
from touchstone_eval.backends.model import Answer, Model
from touchstone_eval.prompts.selection import Asker, sample_rows
from touchstone_eval.replies import REPLIES_FILE, RepliesHeader, Reply
from touchstone_eval.runner.request_journal import Journal
from touchstone_eval.settings import EvalSettings
from touchstone_eval.task import Task


@dataclass(frozen=True)
class Assignment:
    task: Task
    split: Split
    # The task's own folder inside the results.
    folder: Path
    leaked: Collection[str] = ()


def setup_digest(model: Model, settings: EvalSettings, split: Split) -> str:
    way_of_asking = [settings.template, settings.shots, settings.chain_of_thought, settings.method]
    return fingerprint([model.identity, way_of_asking, split])


class Answering:
    """Building one makes every prompt, so that one which cannot fit is refused before any work is done."""

    def __init__(
        self, assignment: Assignment, model: Model, settings: EvalSettings, data: Path, setup: str
    ) -> None:
        task, split = assignment.task, assignment.split
        dataset, asker = load_dataset(data, task.id), Asker(task, data, settings)
        self._assignment, self._model = assignment, model
        self._rows = sample_rows(load_rows(data, task.id, split), settings.limit, settings.seed)
        self._prompts = [model.prompt(asker.question(row)) for row in self._rows]
        self._requests = [model.request(prompt) for prompt in self._prompts]
        leaked = set(assignment.leaked)
        self._header = RepliesHeader(
            task=task.id,
            definition=dataset.definition,
            split=split,
            row_ids=[row.id for row in self._rows],
            split_rows=dataset.rows[split],
            partial=dataset.partial.get(split),
            leaked=[row.id for row in self._rows if row.id in leaked],
            model=model.description,
            settings=_recorded_settings(model, settings, asker),
            setup=setup,
        )

    def start(self) -> int:
        """Leave in the folder only the replies that these very prompts would get, and count them."""
        self._journal = Journal(self._assignment.folder / REPLIES_FILE, RepliesHeader, Reply)
        self._replies: dict[int, Reply] = {}
        for index, (row, request) in enumerate(zip(self._rows, self._requests, strict=True)):
            if stored := self._journal.find(row.id, request):
                # The row is read afresh, since a gold answer can be corrected without changing the prompt.
                answer = Answer(**{field.name: getattr(stored, field.name) for field in fields(Answer)})
                self._replies[index] = _reply(row, request, answer)
        self._journal.rewrite(self._header, list(self._replies.values()))
        return len(self._replies)

    def finish(self) -> list[Reply]:
        title = self._assignment.task.id + (
            "" if self._header.split == "eval" else f" ({self._header.split})"
        )
        missing = [index for index in range(len(self._rows)) if index not in self._replies]
        if self._replies:
            say(f"{title}: {len(self._replies):,} of {len(self._rows):,} replies are already stored.")
        if missing:
            with progress(title, len(missing)) as advance:
                for answers in self._model.answer([self._prompts[index] for index in missing]):
                    arrived = {missing[number]: answer for number, answer in answers.items()}
                    replies = {i: _reply(self._rows[i], self._requests[i], a) for i, a in arrived.items()}
                    self._journal.append(list(replies.values()))
                    self._replies |= replies
                    advance(len(replies))
        in_order = [self._replies[index] for index in range(len(self._rows))]
        if missing:
            self._journal.rewrite(self._header, in_order)
        return in_order


def _reply(row: Row, request: str, answer: Answer) -> Reply:
    return Reply(
        id=row.id,
        prompt=row.prompt,
        input=row.input,
        gold=row.output,
        group=row.group,
        meta=row.meta,
        request=request,
        **asdict(answer),
    )


def _recorded_settings(model: Model, settings: EvalSettings, asker: Asker) -> dict[str, Any]:
    return {
        "template": model.encoder.chat.name if model.encoder else "server",
        "shots": asker.shots,
        "chain_of_thought": asker.chain_of_thought,
        "method": asker.method,
        "max_new_tokens": asker.max_new_tokens,
        "context_tokens": model.encoder.context_tokens if model.encoder else None,
        "dtype": model.dtype,
        "limit": settings.limit,
        "seed": settings.seed,
        # It can turn greedy decoding off, so a reader of the result must see it.
        **({"extra_body": settings.api.extra_body} if settings.api.extra_body else {}),
    }
