"""The rows of each step, which depend on the seed alone, and how a step's rows are dealt to the ranks."""

from bisect import bisect_left
from collections.abc import Sequence

import numpy as np

# Row numbers, longest first.
Batch = list[int]


def step_batches(lengths: Sequence[int], steps: int, batch_size: int, seed: int) -> list[Batch]:
    """Epochs are shuffled apart and joined, so that every step is a full one."""
    epochs = -(-steps * batch_size // len(lengths))
    shuffles = [np.random.default_rng([seed, epoch]).permutation(len(lengths)) for epoch in range(epochs)]
    batches = np.concatenate(shuffles)[: steps * batch_size].reshape(steps, batch_size).tolist()
    return [sorted(batch, key=lambda row: -lengths[row]) for batch in batches]


def padded_tokens(batch: Batch, lengths: Sequence[int]) -> int:
    return len(batch) * lengths[batch[0]]


def deal_in_turn(batch: Batch, micro_batch_size: int, ranks: int) -> list[list[Batch]]:
    """Each rank's micro-batches, all of one size. The first rank gets the longest rows."""
    micro_batches = [batch[at : at + micro_batch_size] for at in range(0, len(batch), micro_batch_size)]
    return [micro_batches[rank::ranks] for rank in range(ranks)]


def deal_by_tokens(
    batch: Batch, lengths: Sequence[int], micro_batch_size: int, ranks: int
) -> list[list[Batch]]:
    """As many micro-batches, but of few long rows or many short ones, so that ranks finish together.

    None has more tokens, with its padding, than the largest of `deal_in_turn`.
    """
    count = len(batch) // micro_batch_size
    dealt: list[list[Batch]] = [[] for _ in range(ranks)]
    loads = [0] * ranks
    open_ranks = list(range(ranks))
    for micro_batch in sorted(_cut(batch, lengths, count), key=lambda each: -padded_tokens(each, lengths)):
        rank = min(open_ranks, key=loads.__getitem__)
        dealt[rank].append(micro_batch)
        loads[rank] += padded_tokens(micro_batch, lengths)
        # The engines need the same number of backward passes on every rank.
        if len(dealt[rank]) == count // ranks:
            open_ranks.remove(rank)
    return dealt


def _cut(batch: Batch, lengths: Sequence[int], count: int) -> list[Batch]:
    """Into `count` runs of rows, under the lowest limit on tokens that allows it. A longer row goes alone."""

    def within(limit: int) -> list[Batch]:
        runs: list[Batch] = []
        start = 0
        while start < len(batch):
            # It leaves a row for each run that is still to come.
            size = max(1, min(limit // lengths[batch[start]], len(batch) - start - (count - len(runs) - 1)))
            runs.append(batch[start : start + size])
            start += size
        return runs

    limits = range(len(batch) // count * lengths[batch[0]] + 1)
    return within(bisect_left(limits, True, key=lambda limit: len(within(limit)) <= count))
