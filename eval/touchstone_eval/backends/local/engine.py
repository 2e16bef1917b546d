"""Engines run local weights on token ids. They know nothing of tasks or templates."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple, Protocol

from pydantic import BaseModel

from touchstone_eval.prompts.question import Sampling

Method = Literal["generate", "score"]


class EngineSpec(BaseModel):
    weights: str
    adapter: str | None = None
    tokenizer: str
    dtype: str
    stop_ids: list[int]
    context_tokens: int
    remote_code: bool = False
    batch_tokens: int | None = None
    gpus: int = 0


class Generation(NamedTuple):
    ids: list[int]
    max_new_tokens: int
    stop_texts: Sequence[str] = ()
    sampling: Sampling | None = None


class Continuation(NamedTuple):
    """Asks for the log-probability of `ids[start:]` after `ids[:start]`."""

    ids: list[int]
    start: int


class Engine(Protocol):
    """Both methods yield results by the index of their job, as they are ready."""

    def generate(self, jobs: Sequence[Generation]) -> Iterator[dict[int, list[int]]]:
        """The tokens that the model wrote, with the stop token if one came."""

    def score(self, jobs: Sequence[Continuation]) -> Iterator[dict[int, float]]: ...
