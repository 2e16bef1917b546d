"""The order of rows. It depends on the seed alone, not on the processes, the micro-batch or a restart."""

from collections.abc import Sequence

import numpy as np


def step_batches(lengths: Sequence[int], steps: int, batch_size: int, seed: int) -> list[list[int]]:
    """The rows of each step. Epochs are shuffled apart and joined, so that every step is a full one.

    A step's rows go longest first: its gradient is the same, and micro-batches need little padding.
    """
    epochs = -(-steps * batch_size // len(lengths))
    shuffles = [np.random.default_rng([seed, epoch]).permutation(len(lengths)) for epoch in range(epochs)]
    batches = np.concatenate(shuffles)[: steps * batch_size].reshape(steps, batch_size).tolist()
    return [sorted(batch, key=lambda row: -lengths[row]) for batch in batches]
