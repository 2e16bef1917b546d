"""Generating and scoring the usual way, for the architectures that cannot be run over a prefix tree."""

import inspect
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from touchstone_eval.backends.hf.tree_batch import Finished, is_stateful, rescales_positions
from touchstone_eval.backends.local.engine import Continuation, Generation


def tolerates_padding(model: Any) -> bool:
    takes_positions = "position_ids" in inspect.signature(model.forward).parameters
    return takes_positions and not is_stateful(model) and not rescales_positions(model)


def generate(
    model: Any, jobs: Sequence[Generation], stop_ids: list[int], finished: Finished
) -> Iterator[dict[int, list[int]]]:
    width = max(len(job.ids) for job in jobs)
    ids = [[stop_ids[0]] * (width - len(job.ids)) + job.ids for job in jobs]
    mask = [[0] * (width - len(job.ids)) + [1] * len(job.ids) for job in jobs]
    replies: dict[int, list[int]] = {}

    def stop(so_far: torch.Tensor, scores: object, **options: object) -> torch.Tensor:
        for row, reply in enumerate(so_far[:, width:].tolist()):
            if row not in replies and finished(jobs[row], reply):
                replies[row] = reply
        return torch.tensor([row in replies for row in range(len(jobs))], device=so_far.device)

    model.generate(
        input_ids=torch.tensor(ids, device=model.device),
        attention_mask=torch.tensor(mask, device=model.device),
        do_sample=False,
        max_new_tokens=max(job.max_new_tokens for job in jobs),
        eos_token_id=stop_ids,
        pad_token_id=stop_ids[0],
        stopping_criteria=[stop],
    )
    yield replies


def score(model: Any, jobs: Sequence[Continuation]) -> Iterator[dict[int, float]]:
    for row, job in enumerate(jobs):
        ids = torch.tensor(job.ids, device=model.device)
        logits = model(input_ids=ids[None, :-1], use_cache=False).logits[0, job.start - 1 :]
        yield {row: logits.float().log_softmax(-1).gather(1, ids[job.start :, None]).sum().item()}
