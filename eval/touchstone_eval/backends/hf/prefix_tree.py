"""Token sequences as a tree, in which a prefix that several of them share is stored and computed once."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]


def shared_length(first: Sequence[int], second: Sequence[int]) -> int:
    pairs = enumerate(zip(first, second, strict=False))
    return next((index for index, (a, b) in pairs if a != b), min(len(first), len(second)))


class PrefixTree:
    """Each node has a slot. The nodes of the sequences come first, every one after its ancestors.

    The sequences must be sorted, so that the rows which pass through a node are consecutive.
    After those nodes come `room[row]` slots for the tokens that each row will generate.
    """

    def __init__(self, sequences: Sequence[Sequence[int]], room: Sequence[int]) -> None:
        self.lengths = np.array([len(sequence) for sequence in sequences])
        ends = self.ends = self.lengths + np.array(room)
        # paths[row, position] is the slot of that token.
        self.paths: Ints = np.zeros((len(sequences), ends.max()), dtype=np.int64)
        tokens: list[int] = []
        for row, sequence in enumerate(sequences):
            shared = shared_length(sequences[row - 1], sequence) if row else 0
            self.paths[row, :shared] = self.paths[row - 1, :shared]
            self.paths[row, shared : len(sequence)] = len(tokens) + np.arange(len(sequence) - shared)
            tokens += sequence[shared:]
        self.tokens = np.array(tokens)
        self.slots = len(tokens)
        for row, count in enumerate(room):
            self.paths[row, self.lengths[row] : ends[row]] = self.slots + np.arange(count)
            self.slots += count

        self.positions = np.zeros(self.slots, dtype=np.int64)
        self.first_row = np.full(self.slots, len(sequences))
        self.last_row = np.zeros(self.slots, dtype=np.int64)
        for row, end in enumerate(ends):
            path = self.paths[row, :end]
            self.positions[path] = np.arange(end)
            self.first_row[path] = np.minimum(self.first_row[path], row)
            self.last_row[path] = row

    def ancestors(self, slots: Ints) -> Ints:
        """The slots that these attend to, themselves included. `slots` must be in rising order."""
        rows, positions = self.first_row[slots], self.positions[slots]
        deepest = np.append(rows[1:] != rows[:-1], True)
        paths = [
            self.paths[row, : end + 1] for row, end in zip(rows[deepest], positions[deepest], strict=True)
        ]
        return paths[0] if len(paths) == 1 else np.unique(np.concatenate(paths))
