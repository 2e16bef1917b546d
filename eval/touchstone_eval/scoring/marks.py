"""What a protocol makes of one reply, and of a task's replies."""

from collections.abc import Callable
from dataclasses import dataclass

from touchstone_eval.replies import Reply


@dataclass(frozen=True)
class Mark:
    # What was read in the reply; None if nothing.
    answer: str | None
    # From 0 to 1. None for a row that cannot be scored.
    score: float | None
    # What the row adds to the totals behind the metrics.
    counts: dict[str, float]
    gold: str = ""


@dataclass(frozen=True)
class Scorer:
    # Marks a text as the reply to a row.
    mark: Callable[[str, Reply], Mark]
    # Each metric, with how it is computed.
    signatures: dict[str, str]


def right_or_wrong(answer: str | None, right: bool, gold: str = "") -> Mark:
    return Mark(answer, float(right), {"rows": 1, "accuracy": float(right)}, gold)
