"""What every backend offers: answers to prompts, a few at a time, as they are ready."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, Self

from touchstone_core.errors import TouchstoneError
from touchstone_core.store.fingerprint import fingerprint
from touchstone_eval.prompts.question import Question
from touchstone_eval.prompts.token_ids import Encoder, Prompt


@dataclass(frozen=True)
class Answer:
    """The fields of a stored reply that come from the model."""

    reply: str
    shots: int
    prompt_cut: bool
    reply_cut: bool = False
    prompt_tokens: int | None = None
    reply_tokens: int | None = None
    likelihoods: dict[str, float] | None = None


class RequestsFailed(TouchstoneError):
    """Some prompts got no answer, and the others were all answered."""


class Model(ABC):
    """Loads nothing heavy until it is first asked, and frees it when the `with` block ends."""

    # Stored with the results: name, backend, weights and library versions.
    description: dict[str, Any]
    # The digest of all in the model that decides a reply.
    identity: str
    dtype: str | None = None
    encoder: Encoder | None = None

    def __init__(self) -> None:
        self._resources = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._resources.close()

    def prompt(self, question: Question) -> Prompt:
        return self.encoder.fit(question) if self.encoder else Prompt(question)

    def request(self, prompt: Prompt) -> str:
        """Two requests with one digest get the same answer."""
        return fingerprint([self.identity, prompt.identity])

    @abstractmethod
    def answer(self, prompts: Sequence[Prompt]) -> Iterator[dict[int, Answer]]:
        """Answers by the index of their prompt, in any order."""


def before_stop(text: str, stop_texts: Sequence[str]) -> tuple[str, bool]:
    """The text before the earliest stop, and whether there was one."""
    found = [text.index(stop) for stop in stop_texts if stop in text]
    return text[: min(found, default=len(text))], bool(found)
