"""Generating and scoring one batch over a prefix tree, and finding out whether a model allows it."""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor

from touchstone_eval.backends.hf.attention_blocks import ReplyBlocks, prompt_blocks
from touchstone_eval.backends.hf.drafts import draft
from touchstone_eval.backends.hf.prefix_tree import Ints, PrefixTree
from touchstone_eval.backends.hf.sampling import next_tokens
from touchstone_eval.backends.hf.tree_attention import TreeRun
from touchstone_eval.backends.local.engine import Continuation, Generation

Finished = Callable[[Generation, list[int]], bool]


def generate(
    model: Any, jobs: Sequence[Generation], step_tokens: int, finished: Finished
) -> Iterator[dict[int, list[int]]]:
    """`jobs` must be sorted by their ids. A row leaves the batch as soon as it is finished."""
    tree = PrefixTree([job.ids for job in jobs], [job.max_new_tokens - 1 for job in jobs])
    run, blocks = TreeRun(model, tree), ReplyBlocks(tree)
    replies: list[list[int]] = [[] for _ in jobs]

    def choose(logits: Tensor, slots: Ints, rows: Ints) -> list[int]:
        positions = (tree.positions[slots] + 1).tolist()
        return next_tokens(logits, [jobs[row].sampling for row in rows], positions)

    last = tree.paths[np.arange(len(jobs)), tree.lengths - 1]
    for rows, logits in _read_prompts(run, tree, last, step_tokens):
        for row, token in zip(rows, choose(logits, last[rows], rows), strict=True):
            replies[row].append(token)
    writing = list(range(len(jobs)))
    while True:
        if done := {row: replies[row] for row in writing if finished(jobs[row], replies[row])}:
            yield done
        if not (writing := [row for row in writing if row not in done]):
            return
        # Each row's latest token, and a guess at those after it.
        inputs, places = [], []
        for row in writing:
            job, reply = jobs[row], replies[row]
            inputs.append(
                [reply[-1], *draft(job.ids, reply, job.max_new_tokens - len(reply) - 1, len(writing))]
            )
            places.append(tree.paths[row, len(job.ids) + len(reply) - 1 :][: len(inputs[-1])])
        slots = np.concatenate(places)
        logits = run.logits(np.concatenate(inputs), slots, np.arange(len(slots)), blocks.step(slots))
        chosen = iter(choose(logits, slots, tree.first_row[slots]))
        for row, (_, *guesses) in zip(writing, inputs, strict=True):
            first, *later = islice(chosen, len(guesses) + 1)
            replies[row].append(first)
            for guess, token in zip(guesses, later, strict=True):
                if guess != replies[row][-1] or finished(jobs[row], replies[row]):
                    break
                replies[row].append(token)


def score(model: Any, jobs: Sequence[Continuation], step_tokens: int) -> Iterator[dict[int, float]]:
    """`jobs` must be sorted by all but the last of their ids, which is predicted and never run."""
    tree = PrefixTree([job.ids[:-1] for job in jobs], [0] * len(jobs))
    run = TreeRun(model, tree)
    slots = np.concatenate(
        [tree.paths[row, job.start - 1 : len(job.ids) - 1] for row, job in enumerate(jobs)]
    )
    targets = np.concatenate([job.ids[job.start :] for job in jobs])
    rows = np.repeat(np.arange(len(jobs)), [len(job.ids) - job.start for job in jobs])
    totals = np.zeros(len(jobs))
    for which, logits in _read_prompts(run, tree, slots, step_tokens):
        chosen = logits.float().log_softmax(-1).gather(1, run.tensor(targets[which])[:, None])
        np.add.at(totals, rows[which], chosen[:, 0].cpu().numpy())
    yield dict(enumerate(totals.tolist()))


def _read_prompts(
    run: TreeRun, tree: PrefixTree, wanted: Ints, step_tokens: int
) -> Iterator[tuple[Ints, Tensor]]:
    """Run the whole tree. Yields indices into `wanted`, with the logits that follow those slots."""
    for slots in np.array_split(np.arange(len(tree.tokens)), -(-len(tree.tokens) // step_tokens)):
        which = np.flatnonzero((slots[0] <= wanted) & (wanted <= slots[-1]))
        distinct, back = np.unique(wanted[which] - slots[0], return_inverse=True)
        yield (
            which,
            run.logits(tree.tokens[slots], slots, distinct, prompt_blocks(tree, slots))[run.tensor(back)],
        )


def obstacle(model: Any) -> str | None:
    """Why this model cannot be run over a tree, if it cannot. Ends with a trial against its own attention."""
    config = model.config.get_text_config()
    if not getattr(model, "_supports_attention_backend", False) or config._attn_implementation != "sdpa":
        return "its attention cannot be replaced"
    kinds = set(getattr(config, "layer_types", None) or ())
    if is_stateful(model) or kinds - {"full_attention", "sliding_attention", "chunked_attention"}:
        return "it has recurrent layers"
    if rescales_positions(model):
        return "its position encoding depends on the longest row"
    sequences = [[3, 4, 5, 6, 7, 8], [3, 4, 5, 9, 10], [3, 11, 12, 13]]
    tree = PrefixTree(sequences, [0, 0, 0])
    run, slots = TreeRun(model, tree), np.arange(len(tree.tokens))
    try:
        ours = run.logits(tree.tokens, slots, slots, prompt_blocks(tree, slots, size=4))
    except Exception as error:  # Any architecture may come here, and the usual path still serves it.
        return str(error)
    if run.layers_run < config.num_hidden_layers:
        return "not every layer is an attention layer"
    for row, sequence in enumerate(sequences):
        theirs = model(input_ids=run.tensor(np.array([sequence])), use_cache=False).logits[0]
        if not nearly_equal(ours[tree.paths[row, : len(sequence)]], theirs, model.dtype):
            return "a trial gave other logits than its own attention"
    return None


def nearly_equal(ours: Tensor, theirs: Tensor, dtype: torch.dtype) -> bool:
    tolerance = 1e-3 if dtype == torch.float32 else 5e-2
    return bool((ours.float() - theirs.float()).norm() <= tolerance * theirs.float().norm())


def attention_window(model: Any) -> float:
    """The length up to which every token sees all that is before it, as in a tree."""
    config = model.config.get_text_config()
    windows = (getattr(config, key, None) for key in ("sliding_window", "attention_chunk_size"))
    return min((window for window in windows if isinstance(window, int) and window), default=float("inf"))


def is_stateful(model: Any) -> bool:
    return bool(getattr(model, "_is_stateful", False))


def rescales_positions(model: Any) -> bool:
    return "longrope" in str(getattr(model.config.get_text_config(), "rope_parameters", ""))
