"""Runs a transformers model over a prefix tree, by supplying its attention function.

The model sees one row of tokens with their true positions and no padding. Keys and values are kept here,
one copy a node, and each token attends to its ancestors only.
"""

from contextvars import ContextVar
from typing import Any, NamedTuple

import torch
from torch import Tensor
from transformers import AttentionInterface

from touchstone_eval.backends.hf.attention_blocks import Blocks
from touchstone_eval.backends.hf.prefix_tree import Ints, PrefixTree

_IMPLEMENTATION = "touchstone_tree"
# Inputs to attention that some architectures have, and that this function would ignore.
_FOREIGN_INPUTS = ("s_aux", "sinks", "position_bias", "head_mask", "alibi", "softcap")
_running: ContextVar["TreeRun"] = ContextVar("tree_run")


class _Call(NamedTuple):
    """What every layer needs to attend within `blocks`, on the model's device."""

    blocks: Blocks
    queries: Tensor
    sources: Tensor | None
    added: tuple[Tensor, ...]
    visible: Tensor  # [block, query, key]
    # By the number of heads that share a key head.
    masks: dict[int, Tensor]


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

    def logits(self, tokens: Ints, slots: Ints, wanted: Ints, blocks: list[Blocks]) -> Tensor:
        """Run `tokens` at `slots`, and return the logits that follow `tokens[wanted]`."""
        self._slots = self.tensor(slots)
        self._calls = list(map(self._call, blocks))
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

    def _call(self, blocks: Blocks) -> _Call:
        queries, asked = self.tensor(blocks.queries), self.tensor(blocks.keys)[:, None, :]
        asking = self._slots[queries.clamp(max=len(self._slots) - 1)][:, :, None]
        row = self._first_row[asking]
        visible = (self._first_row[asked] <= row) & (row <= self._last_row[asked])
        visible &= (self._positions[asked] <= self._positions[asking]) & (asked >= 0)
        # A query that is padding must see something, or its softmax is not defined.
        visible |= (queries == len(self._slots))[:, :, None]
        sources = None if blocks.copies else self.tensor(blocks.sources)
        added = () if blocks.added is None else tuple(self.tensor(blocks.added))
        return _Call(blocks, queries, sources, added, visible, {})

    def attend(self, query: Tensor, key: Tensor, value: Tensor, scale: float | None) -> Tensor:
        """Takes [token, head, feature] and returns the same."""
        if self.layers_run == len(self._stores):
            slots = self._tree.slots
            self._stores.append(
                (key.new_empty(slots, *key.shape[1:]), value.new_empty(slots, *value.shape[1:]))
            )
        layer, self.layers_run = self.layers_run, self.layers_run + 1
        self._stores[layer][0][self._slots], self._stores[layer][1][self._slots] = key, value

        heads, shared_heads = query.shape[1], key.shape[1]
        group = heads // shared_heads
        # One more row, for the queries that are padding.
        query = torch.cat([query, query[:1]])
        output = query.new_empty(len(query), heads, value.shape[2])
        for call in self._calls:
            count, size = call.queries.shape
            if group not in call.masks:
                mask = torch.where(call.visible, 0.0, -torch.inf).to(query.dtype)
                call.masks[group] = mask.repeat(1, group, 1)[:, None]
            # The heads that share a key head become more queries of it, so that keys are not repeated.
            asking = _gather(query, call.queries).reshape(count, shared_heads, group * size, -1)
            attended = torch.nn.functional.scaled_dot_product_attention(
                asking, *self._seen(call, layer, key, value), attn_mask=call.masks[group], scale=scale
            )
            output[call.queries] = attended.reshape(count, heads, size, -1).transpose(1, 2)
        return output[:-1]

    def _seen(self, call: _Call, layer: int, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
        if call.sources is None:
            keys, values = call.blocks.copies[layer]
        else:
            keys, values = (_gather(store, call.sources) for store in self._stores[layer])
            if call.added:
                call.blocks.copies.append((keys, values))
        if call.added:
            tokens, block, column = call.added
            keys[block, :, column], values[block, :, column] = key[tokens], value[tokens]
        return keys, values


def _gather(states: Tensor, index: Tensor) -> Tensor:
    """From [token, head, feature] to [block, head, token, feature]."""
    heads = states.shape[1]
    rows = index[:, None] * heads + torch.arange(heads, device=index.device)[:, None]
    return states.flatten(0, 1).index_select(0, rows.flatten()).view(*rows.shape, -1)


def _attention(
    module: Any, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, **options: Any
) -> tuple[Tensor, None]:
    if mask is not None or any(options.get(name) is not None for name in _FOREIGN_INPUTS):
        raise NotImplementedError("its attention takes a bias")
    query, key, value = (states[0].transpose(0, 1) for states in (query, key, value))
    return _running.get().attend(query, key, value, options.get("scaling"))[None], None


AttentionInterface.register(_IMPLEMENTATION, _attention)
