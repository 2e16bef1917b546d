"""What the launcher tells the workers, and where they get their prompts and rewards."""

from collections.abc import Sequence
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, Protocol

from pydantic import BaseModel

from touchstone_rl.settings import RlSettings

MODEL_FOLDER = "model"


class Verdict(Protocol):
    @property
    def reward(self) -> float: ...
    @property
    def unparsed(self) -> bool: ...
    @property
    def cut(self) -> bool: ...


class Questions(Protocol):
    """Numbered prompts, and the judge of replies to them. All texts are token ids."""

    # Any of these ends a reply. The first is the chat format's own.
    stop_ids: list[int]
    # What the prompts were written with. The model is saved with it.
    chat_template: str
    # The longest reply, and the longest prompt and reply together.
    reply_tokens: int
    context_tokens: int

    def __len__(self) -> int: ...

    def prompt(self, number: int) -> list[int]: ...

    def verdicts(self, numbers: Sequence[int], replies: Sequence[list[int]]) -> Sequence[Verdict]: ...


class RlJob(BaseModel):
    settings: RlSettings
    base: Path
    out: Path
    seed: int
    # `module:name` of what makes the `Questions` in each worker, and its keyword arguments.
    questions: tuple[str, dict[str, Any]]
    holds: list[str] = []

    def open_questions(self) -> Questions:
        factory, arguments = self.questions
        questions: Questions = resolve_name(factory)(**arguments)
        return questions
