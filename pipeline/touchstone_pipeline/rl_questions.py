"""The train rows that RL asks. Prompts and verdicts come from the code that evaluation uses."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from touchstone_core.formats.rows import Row, load_rows
from touchstone_core.store.stored import Stored
from touchstone_eval.backends.local.decoding import decode_answer
from touchstone_eval.backends.local.model_files import ModelFiles
from touchstone_eval.benchmarks import get_task
from touchstone_eval.prompts.selection import Asker
from touchstone_eval.prompts.token_ids import Prompt
from touchstone_eval.replies import Reply
from touchstone_eval.reward import Verdict, verdicts
from touchstone_eval.settings import EvalSettings

ROWS_FILE = "rows.json"


class TaskRows(BaseModel):
    read: int
    # By reason.
    dropped: dict[str, int]
    ids: list[str]


class RlRows(Stored):
    FORMAT = "touchstone-rl-rows"

    tasks: dict[str, TaskRows]
    # The longest reply, with its reasoning, and the longest prompt.
    reply_tokens: int
    prompt_tokens: int


class TrainQuestions:
    """Each of RL's workers makes one. `asking` holds the keys of an evaluation."""

    def __init__(self, model: str, data: str, rows: str, asking: dict[str, Any]) -> None:
        self._settings, chosen = EvalSettings(**asking), RlRows.load(Path(rows))
        files = ModelFiles(Path(model))
        self._encoder = encoder = files.encoder(self._settings)
        own = encoder.encode(encoder.chat.end_of_turn)
        self.stop_ids = sorted(files.stop_ids(encoder), key=lambda token: [token] != own)
        self.chat_template, self.reply_tokens = encoder.chat.jinja, chosen.reply_tokens
        self.context_tokens = chosen.prompt_tokens + chosen.reply_tokens
        self._rows: list[tuple[Asker, Row]] = []
        for id, wanted in chosen.tasks.items():
            asker = Asker(get_task(id, Path(data)), Path(data), self._settings)
            by_id = {row.id: row for row in load_rows(Path(data), id, "train")}
            self._rows += [(asker, by_id[row]) for row in wanted.ids]

    def __len__(self) -> int:
        return len(self._rows)

    def prompt(self, number: int) -> list[int]:
        return self._prompt(number).ids or []

    def verdicts(self, numbers: Sequence[int], replies: Sequence[list[int]]) -> list[Verdict]:
        prompts = {number: self._prompt(number) for number in set(numbers)}
        by_asker: dict[Asker, dict[int, Reply]] = defaultdict(dict)
        for place, (number, ids) in enumerate(zip(numbers, replies, strict=True)):
            asker, row = self._rows[number]
            answer = decode_answer(self._encoder, prompts[number], ids, self.stop_ids)
            cuts = {"reply_cut": answer.reply_cut, "reasoning_cut": answer.reasoning_cut}
            by_asker[asker][place] = Reply.to(row, answer.reply, **cuts)
        found: dict[int, Verdict] = {}
        for asker, own in by_asker.items():
            found.update(
                zip(own, verdicts(asker.task, list(own.values()), self._settings.method), strict=True)
            )
        return [found[place] for place in range(len(numbers))]

    def _prompt(self, number: int) -> Prompt:
        asker, row = self._rows[number]
        return self._encoder.fit(asker.question(row))
