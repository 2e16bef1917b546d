"""Generating and scoring the usual way, for the architectures that cannot be run over a prefix tree."""

import inspect
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from touchstone_eval.backends.hf.sampling import next_tokens
from touchstone_eval.backends.hf.tree_batch import Finished, is_stateful, nearly_equal, rescales_positions
from touchstone_eval.backends.local.engine import Continuation, Generation


def tolerates_padding(model: Any) -> bool:
    """Some recurrent layers skip padding and others take it in, so those are tried."""
    if "position_ids" not in inspect.signature(model.forward).parameters or rescales_positions(model):
        return False
    if not is_stateful(model):
        return True
    ids = torch.tensor([[3, 4, 5, 6, 7, 8], [9, 9, 9, 9, 10, 11]], device=model.device)
    mask = (ids != 9).long()
    positions = (mask.cumsum(1) - 1).clamp(min=0)
    padded = model(input_ids=ids, attention_mask=mask, position_ids=positions, use_cache=False).logits[1, 4:]
    return nearly_equal(padded, model(input_ids=ids[1:, 4:], use_cache=False).logits[0], model.dtype)


def shares_prompts(model: Any) -> bool:
    needed = {"past_key_values", "position_ids", "logits_to_keep"}
    # A model's own code may have a cache that cannot be copied.
    built_in = type(model).__module__.startswith("transformers.models.")
    return built_in and needed <= inspect.signature(model.forward).parameters.keys()


def generate(
    model: Any, jobs: Sequence[Generation], stop_ids: list[int], finished: Finished
) -> Iterator[dict[int, list[int]]]:
    width = max(len(job.ids) for job in jobs)
    ids = torch.tensor(
        [[stop_ids[0]] * (width - len(job.ids)) + job.ids for job in jobs], device=model.device
    )
    mask = torch.tensor(
        [[0] * (width - len(job.ids)) + [1] * len(job.ids) for job in jobs], device=model.device
    )
    sampled = [tuple(job.ids) for job in jobs if job.sampling]
    repeats = width > 1 and len(set(sampled)) < len(sampled)
    replies: dict[int, list[int]] = {}

    def stop(so_far: torch.Tensor, scores: object, **options: object) -> torch.Tensor:
        for row, reply in enumerate(so_far[:, width:].tolist()):
            if row not in replies and finished(jobs[row], reply):
                replies[row] = reply
        return torch.tensor([row in replies for row in range(len(jobs))], device=so_far.device)

    def choose(so_far: torch.Tensor, logits: torch.Tensor) -> torch.Tensor:
        positions = [len(job.ids) + so_far.shape[1] - width for job in jobs]
        tokens = torch.tensor(next_tokens(logits, [job.sampling for job in jobs], positions))
        return torch.full_like(logits, -torch.inf).scatter_(1, tokens.to(logits.device)[:, None], 0.0)

    model.generate(
        input_ids=ids,
        attention_mask=mask,
        **({"past_key_values": _shared_cache(model, ids, mask)} if repeats and shares_prompts(model) else {}),
        do_sample=False,
        max_new_tokens=max(job.max_new_tokens for job in jobs),
        eos_token_id=stop_ids,
        pad_token_id=stop_ids[0],
        logits_processor=[choose],
        stopping_criteria=[stop],
    )
    yield replies


def _shared_cache(model: Any, ids: torch.Tensor, mask: torch.Tensor) -> Any:
    """Reads each distinct prompt once, up to its last token, and copies the result for its samples."""
    distinct, rows = torch.unique(torch.stack([ids, mask], 1)[:, :, :-1], dim=0, return_inverse=True)
    ids, mask = distinct.unbind(1)
    positions = (mask.cumsum(1) - 1).clamp(min=0)
    cache = model(
        input_ids=ids, attention_mask=mask, position_ids=positions, use_cache=True, logits_to_keep=1
    ).past_key_values
    cache.reorder_cache(rows)
    return cache


def score(model: Any, jobs: Sequence[Continuation]) -> Iterator[dict[int, float]]:
    for row, job in enumerate(jobs):
        ids = torch.tensor(job.ids, device=model.device)
        logits = model(input_ids=ids[None, :-1], use_cache=False).logits[0, job.start - 1 :]
        yield {row: logits.float().log_softmax(-1).gather(1, ids[job.start :, None]).sum().item()}
