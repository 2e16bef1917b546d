"""Choosing each row's next token: the likeliest, or a seeded draw."""

import random
from collections.abc import Sequence

import torch
from torch import Tensor

from touchstone_core.errors import TouchstoneError
from touchstone_eval.prompts.question import Sampling


def next_tokens(logits: Tensor, samplings: Sequence[Sampling | None], positions: Sequence[int]) -> list[int]:
    """A draw depends only on the row's seed and the token's position, not on the batch or on a restart."""
    if not logits.amax(-1).isfinite().all():
        raise TouchstoneError(
            "The model's outputs are not finite: its weights have diverged, or overflow in this dtype. "
            "Try dtype float32 or bfloat16."
        )
    tokens: list[int] = logits.argmax(-1).tolist()
    drawing = {row: sampling for row, sampling in enumerate(samplings) if sampling}
    if not drawing:
        return tokens
    values = [
        (temperature, top_p, random.Random(seed << 32 | positions[row]).random())
        for row, (temperature, top_p, seed) in drawing.items()
    ]
    temperature, top_p, uniform = torch.tensor(values, dtype=torch.float64, device=logits.device).T[
        :, :, None
    ]
    probabilities = (logits[list(drawing)] / temperature).softmax(-1)
    if (top_p < 1).any():
        probabilities *= probabilities >= _least_in_nucleus(probabilities, top_p)
    totals = probabilities.cumsum(-1)
    drawn = torch.searchsorted(totals, uniform * totals[:, -1:], right=True)
    for row, token in zip(drawing, drawn[:, 0].tolist(), strict=True):
        tokens[row] = token
    return tokens


def _least_in_nucleus(probabilities: Tensor, top_p: Tensor) -> Tensor:
    """The nucleus is mostly a few tokens, and sorting the whole vocabulary is slow."""
    vocabulary = probabilities.shape[1]
    for count in (min(256, vocabulary), vocabulary):
        likeliest = probabilities.topk(count).values
        short = (likeliest.cumsum(-1) < top_p).sum(-1, keepdim=True)
        if (short < count).all():
            break
    return likeliest.gather(1, short.clamp(max=count - 1))
