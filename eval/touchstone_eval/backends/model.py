"""What every backend offers: answers to prompts, a few at a time, as they are ready."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from typing import Any, Self

from touchstone_core.errors import TouchstoneError
from touchstone_core.store.fingerprint import fingerprint
from touchstone_eval.prompts.question import Question
from touchstone_eval.prompts.reasoning import Thought, split_reasoning
from touchstone_eval.prompts.token_ids import Prompt, PromptEncoder
from touchstone_eval.settings import ModelSettings

# Is told what to add to the counts of `Answer.usage`, from any thread.
Meter = Callable[[Mapping[str, int]], None]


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
    reasoning: str = ""
    reasoning_tokens: int | None = None
    reasoning_cut: bool = False
    filtered: bool = False
    dropped_parameters: list[str] = field(default_factory=list)

    @property
    def thought(self) -> bool:
        return bool(self.reasoning or self.reasoning_tokens or self.reasoning_cut)

    @property
    def unsplit(self) -> bool:
        """Whether it may still hold reasoning, as release 0.1.0's do. A count of 0 says that it does not."""
        return not (self.likelihoods or self.filtered or self.thought or self.reasoning_tokens == 0)

    @property
    def usage(self) -> dict[str, int]:
        read, written = self.prompt_tokens, self.reply_tokens
        tokens = {"prompt_tokens": read or 0, "reply_tokens": written or 0}
        return {"requests": 1, **tokens, "uncounted": int(read is None or written is None)}

    def split(self, thought: Thought) -> "Answer":
        cut = self.reply_cut and thought.end is None
        reasoning = f"{self.reasoning}\n{thought.reasoning}".strip()
        tokens = self.reasoning_tokens or (None if reasoning else 0)
        return replace(
            self, reply=thought.answer, reasoning=reasoning, reasoning_cut=cut, reasoning_tokens=tokens
        )


class RequestsFailed(TouchstoneError):
    """Some prompts got no answer, and the others were all answered."""


class Model(ABC):
    """Loads nothing heavy until it is first asked, and frees it when the `with` block ends."""

    # The digest of all in the model that decides a reply.
    identity: str
    dtype: str | None = None
    encoder: PromptEncoder | None = None

    def __init__(self, name: str, settings: ModelSettings, weights: str) -> None:
        self.name, self.settings, self._weights = name, settings, weights
        self.versions: dict[str, str] = {}
        self._resources = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._resources.close()

    @property
    def description(self) -> dict[str, Any]:
        """Stored with the results."""
        backend = self.settings.backend
        return {"name": self.name, "backend": backend, "weights": self._weights, "versions": self.versions}

    def prompt(self, question: Question) -> Prompt:
        if self.encoder:
            return self.encoder.fit(question)
        return Prompt(question, thinking_tokens=self.settings.thinking_tokens)

    def request(self, prompt: Prompt) -> str:
        """Two requests with one digest get the same answer."""
        return fingerprint([self.identity, prompt.identity])

    def report_to(self, meter: Meter) -> bool:
        """True if `meter` will hear of every request. Otherwise each answer is one request."""
        return False

    def learn_from(self, stored: Sequence[Answer]) -> None:  # noqa: B027
        """Is shown a task's stored answers before `reusable` is asked about each."""

    def reusable(self, prompt: Prompt, stored: Answer) -> Answer | None:
        """The stored answer to this request, unless today's limit on reasoning would give another."""
        if not stored.unsplit:
            return stored
        # Release 0.1.0 left reasoning in the reply, and counted it against the answer's limit.
        opened = bool(self.encoder and self.encoder.opens_thought)
        thought = split_reasoning(stored.reply, opened=opened, cut=stored.reply_cut)
        if stored.reply_cut and (thought or not (stored.reply or self.encoder)):
            return None
        if thought:
            return stored.split(thought)
        # It also dropped the marks that are special tokens, so nothing shows where such a thought ends.
        return None if self.encoder and self.encoder.thinks and self.encoder.has_special_marks else stored

    @abstractmethod
    def answer(self, prompts: Sequence[Prompt]) -> Iterator[dict[int, Answer]]:
        """Answers by the index of their prompt, in any order."""


def before_stop(text: str, stop_texts: Sequence[str]) -> tuple[str, bool]:
    """The text before the earliest stop, and whether there was one."""
    found = [text.index(stop) for stop in stop_texts if stop in text]
    return text[: min(found, default=len(text))], bool(found)
