"""Runs a transformers model over a prefix tree, by supplying its attention function.

The model sees one row of tokens with their true positions and no padding. Keys and values are kept here,
one copy a node, and each token attends to its ancestors only.
"""

from collections import defaultdict
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import AttentionInterface

from touchstone_eval.backends.hf.prefix_tree import Ints, PrefixTree

_IMPLEMENTATION = "touchstone_tree"
# Fused attention kernels want the mask's rows aligned.
_KEY_ALIGNMENT = 16
# Inputs to attention that some architectures have, and that this function would ignore.
_FOREIGN_INPUTS = ("s_aux", "sinks", "position_bias", "head_mask", "alibi", "softcap")
_running: ContextVar["TreeRun"] = ContextVar("tree_run")


@dataclass(frozen=True)
class _Blocks:
    """Blocks of queries with about equally many keys, which one attention call serves."""

    queries: Tensor  # [block, query]: indices into the tokens being run
    keys: Tensor  # [block, key]: slots
    visible: Tensor  # [block, query, key]


class TreeRun:
    """The keys and values of one tree. Run each node after its ancestors, or together with them."""

    def __init__(self, model: Any, tree: PrefixTree) -> None:
        self._model, self._tree, self._device = model, tree, model.device
        self._positions, self._first_row, self._last_row = map(
            self.tensor, (tree.positions, tree.first_row, tree.last_row)
        )
        self._stores: list[tuple[Tensor, Tensor]] = []
        self.layers_run = 0

    def tensor(self, values: Ints) -> Tensor:
        return torch.from_numpy(values).to(self._device)

    def logits(self, tokens: Ints, slots: Ints, wanted: Ints, block_size: int) -> Tensor:
        """Run `tokens` at `slots`, and return the logits that follow `tokens[wanted]`."""
        self._slots = self.tensor(slots)
        self._blocks = self._plan(slots, block_size)
        self._masks: dict[tuple[int, int], Tensor] = {}
        self.layers_run = 0
        config, running = self._model.config, _running.set(self)
        usual, config._attn_implementation = config._attn_implementation, _IMPLEMENTATION
        try:
            output = self._model(
                input_ids=self.tensor(tokens)[None],
                position_ids=self._positions[self._slots][None],
                use_cache=False,
                logits_to_keep=self.tensor(wanted),
            )
        finally:
            config._attn_implementation = usual
            _running.reset(running)
        logits: Tensor = output.logits[0]
        return logits

    def _plan(self, slots: Ints, block_size: int) -> list[_Blocks]:
        block_size = min(block_size, len(slots))
        by_length = defaultdict(list)
        for start in range(0, len(slots), block_size):
            # A short last block repeats its last query.
            queries = np.minimum(np.arange(start, start + block_size), len(slots) - 1)
            keys = self._tree.ancestors(slots[queries])
            by_length[int(3 * np.log2(len(keys)))].append((queries, keys))
        return [self._pad(blocks) for blocks in by_length.values()]

    def _pad(self, blocks: list[tuple[Ints, Ints]]) -> _Blocks:
        counts = np.array([len(keys) for _, keys in blocks])
        width = -(-counts.max() // _KEY_ALIGNMENT) * _KEY_ALIGNMENT
        # Padding repeats real slots: an unwritten one could hold NaN, which no mask hides.
        keys = self.tensor(np.stack([np.resize(keys, width) for _, keys in blocks]))
        queries = self.tensor(np.stack([queries for queries, _ in blocks]))
        asking, asked = self._slots[queries][:, :, None], keys[:, None, :]
        row = self._first_row[asking]
        visible = (self._first_row[asked] <= row) & (row <= self._last_row[asked])
        visible &= self._positions[asked] <= self._positions[asking]
        visible &= torch.arange(width, device=self._device) < self.tensor(counts)[:, None, None]
        return _Blocks(queries, keys, visible)

    def attend(self, query: Tensor, key: Tensor, value: Tensor, scale: float | None) -> Tensor:
        """Takes [token, head, feature] and returns the same."""
        if self.layers_run == len(self._stores):
            slots = self._tree.slots
            self._stores.append(
                (key.new_empty(slots, *key.shape[1:]), value.new_empty(slots, *value.shape[1:]))
            )
        keys, values = self._stores[self.layers_run]
        self.layers_run += 1
        keys[self._slots], values[self._slots] = key, value

        heads, shared_heads = query.shape[1], key.shape[1]
        group = heads // shared_heads
        output = query.new_empty(len(query), heads, value.shape[2])
        for number, blocks in enumerate(self._blocks):
            count, size = blocks.queries.shape
            # The heads that share a key head become more queries of it, so that keys are not repeated.
            asking = _gather(query, blocks.queries).reshape(count, shared_heads, group * size, -1)
            attended = torch.nn.functional.scaled_dot_product_attention(
                asking,
                _gather(keys, blocks.keys),
                _gather(values, blocks.keys),
                attn_mask=self._mask(number, group, query.dtype),
                scale=scale,
            )
            output[blocks.queries] = attended.reshape(count, heads, size, -1).transpose(1, 2)
        return output

    def _mask(self, number: int, group: int, dtype: torch.dtype) -> Tensor:
        if (number, group) not in self._masks:
            mask = torch.where(self._blocks[number].visible, 0.0, -torch.inf).to(dtype)
            self._masks[number, group] = mask.repeat(1, group, 1)[:, None]
        return self._masks[number, group]


def _gather(states: Tensor, index: Tensor) -> Tensor:
    """From [token, head, feature] to [block, head, token, feature]."""
    return states.index_select(0, index.flatten()).unflatten(0, index.shape).transpose(1, 2)  # type: ignore[no-untyped-call,no-any-return]


def _attention(
    module: Any, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, **options: Any
) -> tuple[Tensor, None]:
    if mask is not None or any(options.get(name) is not None for name in _FOREIGN_INPUTS):
        raise NotImplementedError("its attention takes a bias")
    query, key, value = (states[0].transpose(0, 1) for states in (query, key, value))
    return _running.get().attend(query, key, value, options.get("scaling"))[None], None


AttentionInterface.register(_IMPLEMENTATION, _attention)
