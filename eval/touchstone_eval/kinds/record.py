"""What an answer kind provides, and what a scorer makes of a reply."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from touchstone_core.errors import UserError
from touchstone_eval.programs.outcome import Outcome
from touchstone_eval.replies import RepliesHeader, Reply
from touchstone_eval.task import Task

SHARE_RIGHT = "share of rows that are right; unparsed is wrong"

# What a row holds besides its text, such as its `options`.
Meta = Mapping[str, Any]


@dataclass(frozen=True)
class Answered:
    """One task's replies, in row order and then sample order."""

    task: Task
    header: RepliesHeader
    replies: list[Reply]
    # The file that they came from. Verdicts lie beside it.
    path: Path
    # Where the replies are programs' results: what came of each program, by row id and sample.
    outcomes: Mapping[tuple[str, int], Outcome] = field(default_factory=dict)

    def outcome(self, reply: Reply) -> Outcome | None:
        return self.outcomes.get((reply.id, reply.sample))

    @property
    def chain_of_thought(self) -> bool:
        return bool(self.header.settings.get("chain_of_thought"))


@dataclass(frozen=True)
class Mark:
    # What was read in the reply; None if nothing.
    answer: str | None
    # From 0 to 1. None for a reply that cannot be scored.
    score: float | None
    # What the reply adds to the totals behind the metrics.
    counts: dict[str, float]
    gold: str = ""
    # Which rule chose the answer, and whether the reply only implied it.
    rule: str | None = None
    inferred: bool = False
    # What a majority vote counts, where one answer can be written in several ways.
    vote: str | None = None
    # A judge's reason, and the kind of error that it saw.
    reason: str | None = None
    error_kind: str | None = None


@dataclass(frozen=True)
class Scorer:
    # Marks a text as the reply to a row.
    mark: Callable[[str, Reply], Mark]
    # Each metric, with how it is computed.
    signatures: dict[str, str]
    # Further fields of the task's result, such as `judge`.
    details: dict[str, Any] = field(default_factory=dict)
    # For an official scorer: the metrics whose mean is the task's one figure, if not all of them.
    figure: tuple[str, ...] = ()


# Ways to answer without a model, by name, each with its headline score on the given rows and their marks.
Baselines = Callable[[Task, Sequence[Reply], Sequence[Mark], Scorer], Iterable[tuple[str, float]]]


@dataclass(frozen=True, kw_only=True)
class AnswerKind:
    # The strict metrics. The first is the headline, unless the task names another.
    metrics: tuple[str, ...]
    scorer: Callable[[Answered], Scorer]
    baselines: Baselines
    # A gold answer as the scorer expects it to be spelt. Raises BadGold.
    check_gold: Callable[[Task, str, Meta], str] = lambda task, gold, meta: gold
    # The answers that `likelihood` chooses among. Without any, the model writes its reply.
    choices: Callable[[Task, Meta], tuple[str, ...]] = lambda task, meta: ()
    # What is submitted for a row whose gold answer is not published.
    submitted: Callable[[Task, Reply], str] = lambda task, reply: reply.reply.strip()

    # Those of `task.SCORING_KEYS` that it reads.
    keys: tuple[str, ...] = ()
    # For a user's own task: the longest reply, and what joins a gold answer that is given as a list.
    max_new_tokens: int = 64
    list_separator: str | None = None
    # An answer is one of the task's labels, so there must be two, and there is a confusion matrix.
    is_class: bool = False
    # The labels are the letters of each row's own options.
    has_options: bool = False
    # An answer is prose: it may have paragraphs, and there is no vote among samples.
    is_prose: bool = False
    # A judge scores the replies, which are asked for zero-shot and as they are.
    judged: bool = False
    gold_may_be_empty: bool = False
    # A program can compute the answer.
    computable: bool = False

    @property
    def is_checkable(self) -> bool:
        """Prose has no one right answer, and its scores can be raised by copying."""
        return not (self.is_prose or self.judged)


class BadGold(Exception):
    """Says what is wrong with a gold answer at import, to follow the words "the answer"."""


class UnreadableGold(UserError):
    def __init__(self, row: Reply, wanted: str) -> None:
        super().__init__(f"row {row.id} has the gold answer {row.gold[:80]!r}, which is not {wanted}")


class NotScorable(Exception):
    """The replies are sound, and there is nothing to score them against. The message says why."""


def right_or_wrong(answer: str | None, right: bool, gold: str = "", **more: Any) -> Mark:
    return Mark(answer, float(right), {"rows": 1, "accuracy": float(right)}, gold, **more)
