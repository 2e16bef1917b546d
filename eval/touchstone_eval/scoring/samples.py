"""Joins the marks of a row's samples into one, so that they count as one row in every interval."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from math import comb
from statistics import fmean

from touchstone_eval.kinds.record import Mark

MAJORITY = "majority"


def vote_signatures(samples: int) -> dict[str, str]:
    """The metrics that several samples add, with how each is computed."""
    return {
        MAJORITY: f"share of rows whose commonest answer of {samples} is right; a tie goes to the earliest",
        **{f"pass@{k}": f"chance that one of {k} samples is right, from {samples}" for k in _sizes(samples)},
    }


def _sizes(samples: int) -> list[int]:
    return sorted({2**power for power in range(samples.bit_length())} | {samples})


def join_samples(marks: Sequence[Mark], vote: bool) -> Mark:
    """The mean score and counts. The answer shown is the commonest, or the first where there is no vote."""
    scored = [mark for mark in marks if mark.score is not None]
    if len(marks) == 1 or not scored:
        return marks[0]
    totals: dict[str, float] = defaultdict(float)
    for mark in scored:
        for name, count in mark.counts.items():
            totals[name] += count
    counts = {name: total / len(scored) for name, total in totals.items()}
    shown = _commonest(scored) if vote else scored[0]
    if vote:
        # The unbiased estimate of Chen et al. (2021).
        size, wrong = len(marks), sum(mark.score != 1 for mark in marks)
        counts |= {f"pass@{k}": 1 - comb(wrong, k) / comb(size, k) for k in _sizes(size)}
        counts[MAJORITY] = float(shown.score == 1)
    return replace(shown, score=fmean(mark.score or 0 for mark in scored), counts=counts)


def _commonest(marks: Sequence[Mark]) -> Mark:
    """An unparsed sample has no vote."""
    read = [mark for mark in marks if mark.answer is not None]
    votes = Counter(mark.vote or mark.answer for mark in read)
    return max(read, key=lambda mark: votes[mark.vote or mark.answer], default=marks[0])
