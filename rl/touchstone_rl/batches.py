"""Which prompts each step asks. It depends on the seed alone, so a resumed run asks the same."""

import random
from collections.abc import Iterator
from itertools import count, islice

from touchstone_rl.settings import RlSettings


def step_prompts(settings: RlSettings, rows: int, seed: int, rank: int, ranks: int) -> list[list[int]]:
    """For each step, the number of the prompt behind each of this rank's replies.

    TRL joins the ranks' replies in order, and takes each `samples` of them for a group.
    """
    order, share = _epochs(rows, seed), settings.global_batch_size // ranks
    steps = (
        [number for number in islice(order, settings.prompts_per_step) for _ in range(settings.samples)]
        for _ in range(settings.steps)
    )
    return [step[rank * share : (rank + 1) * share] for step in steps]


def _epochs(rows: int, seed: int) -> Iterator[int]:
    for epoch in count():
        yield from random.Random(f"{seed}/{epoch}").sample(range(rows), rows)
