"""Sorting a step's queries into blocks, each with the keys that its queries may see."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
from torch import Tensor

from touchstone_eval.backends.hf.prefix_tree import Ints, PrefixTree

# Larger blocks attend to more keys that are masked; smaller ones copy the same keys more often.
_PROMPT_BLOCK = 128
# Fused attention kernels want the mask's rows aligned.
_KEY_ALIGNMENT = 16
# How many tokens the rows may write before their keys are copied together again.
_TOKENS_AHEAD = 64
# Keeping the copies takes fresh memory, which costs more than a short reply gains.
_STEPS_WITHOUT_COPIES = 8
# Copying a row's keys costs about as much as attending to them this many times.
_STEPS_A_COPY_COSTS = 3
# An attention call costs about as much as this many more keys for one query.
_KEYS_A_CALL_COSTS = 768
_NO_SLOT = -1


@dataclass
class Blocks:
    """Blocks with about equally many keys, which one attention call serves."""

    keys: Ints  # [block, key]: slots, and `_NO_SLOT` as padding
    # The slot that each key is copied from. An unwritten one could hold NaN, which no mask hides.
    sources: Ints
    # [block, query]: indices into the step's tokens. The number of tokens is padding.
    queries: Ints
    # For blocks that last several steps: each layer's keys and values, and the token, block and column
    # of those that this step adds.
    copies: list[tuple[Tensor, Tensor]] = field(default_factory=list)
    added: Ints | None = None


def prompt_blocks(tree: PrefixTree, slots: Ints, size: int = _PROMPT_BLOCK) -> list[Blocks]:
    queries = np.array_split(np.arange(len(slots)), -(-len(slots) // size))
    keys = [tree.ancestors(slots[block]) for block in queries]
    return [
        Blocks(padded, np.maximum(padded, 0), _stacked([queries[block] for block in group], len(slots)))
        for group, padded in _by_length(keys, _KEYS_A_CALL_COSTS // 16)
    ]


class ReplyBlocks:
    """Blocks of rows that last many steps. Copying keys out of the tree costs more than attending to them."""

    def __init__(self, tree: PrefixTree) -> None:
        self._tree, self._steps = tree, 0
        # The rows in the blocks, and the steps that those of them which have finished were carried along.
        self._rows = self._idle = 0
        self._groups: list[Blocks] = []
        # The group, block and column of each slot that the blocks have room for.
        self._places = np.full((3, tree.slots), _NO_SLOT)

    def step(self, slots: Ints) -> list[Blocks]:
        """`slots` are the next of each unfinished row, in rising order."""
        rows, first = np.unique(self._tree.first_row[slots], return_index=True)
        self._idle += self._rows - len(rows)
        if self._idle > _STEPS_A_COPY_COSTS * len(rows) or (self._places[0, slots] == _NO_SLOT).any():
            self._regroup(rows, self._tree.positions[slots[first]])
        group, block, column = self._places[:, slots]
        self._steps += 1
        for number, blocks in enumerate(self._groups):
            tokens = np.flatnonzero(group == number)
            blocks.sources[block[tokens], column[tokens]] = slots[tokens]
            if self._steps > _STEPS_WITHOUT_COPIES:
                blocks.added = np.stack([tokens, block[tokens], column[tokens]])
            blocks.queries = _stacked(
                [tokens[block[tokens] == n] for n in range(len(blocks.keys))], len(slots)
            )
        return [blocks for blocks in self._groups if blocks.queries.size]

    def _regroup(self, rows: Ints, starts: Ints) -> None:
        tree = self._tree
        written = [tree.paths[row, :start] for row, start in zip(rows, starts, strict=True)]
        ends = np.minimum(starts + _TOKENS_AHEAD, tree.ends[rows])
        ahead = np.concatenate([tree.paths[row, a:b] for row, a, b in zip(rows, starts, ends, strict=True)])
        # As many rows to a block as share a key on average, so that the copies are at most twice the tree.
        sharing = ends.sum() / (len(np.unique(np.concatenate(written))) + len(ahead))
        keys = [
            np.unique(np.concatenate([tree.paths[rows[member], : ends[member]] for member in members]))
            for members in np.array_split(np.arange(len(rows)), max(1, round(len(rows) / sharing)))
        ]
        self._rows, self._idle, self._groups = len(rows), 0, []
        self._places.fill(_NO_SLOT)
        for number, (_, padded) in enumerate(_by_length(keys, _KEYS_A_CALL_COSTS)):
            unwritten = np.isin(padded, ahead)
            self._places[0, padded[unwritten]] = number
            self._places[1:, padded[unwritten]] = np.nonzero(unwritten)
            self._groups.append(Blocks(padded, np.where(unwritten, 0, np.maximum(padded, 0)), padded[:, :0]))


def _by_length(keys: list[Ints], most_padding: int) -> Iterator[tuple[list[int], Ints]]:
    groups: list[list[int]] = []
    for place, block in enumerate(sorted(range(len(keys)), key=lambda block: -len(keys[block]))):
        # A new group would spare this block, and all that are shorter, so much padding.
        if not groups or (len(keys[groups[-1][0]]) - len(keys[block])) * (len(keys) - place) > most_padding:
            groups.append([])
        groups[-1].append(block)
    for group in groups:
        yield group, _stacked([keys[block] for block in group], _NO_SLOT, _KEY_ALIGNMENT)


def _stacked(lines: list[Ints], padding: int, alignment: int = 1) -> Ints:
    stacked = np.full((len(lines), -(-max(map(len, lines)) // alignment) * alignment), padding)
    for target, line in zip(stacked, lines, strict=True):
        target[: len(line)] = line
    return stacked
