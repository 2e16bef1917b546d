"""Cross entropy that takes a few tokens at a time, and writes the logits' gradient over the logits.

Megatron's own keeps an fp32 softmax and a separate gradient: four times the memory, at the peak of a step.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
import torch.distributed as dist
from megatron.core import parallel_state

from touchstone_pretrain.estimate import LOSS_CHUNK_TOKENS


@cache
def chunked_loss(*, compiled: bool) -> "_ChunkedLoss":
    """An `output_processor` of GPTModel, which gives each token's loss."""
    return _ChunkedLoss(compiled)


class _ChunkedLoss:
    def __init__(self, compiled: bool) -> None:
        prepare: Callable[[Any], Any] = torch.compile if compiled else lambda function: function
        self.log_sums, self.gradient = prepare(_log_sums), prepare(_gradient)

    def __call__(
        self, *, hidden_states: Any, output_layer: Any, output_weight: Any, labels: Any, **_: Any
    ) -> torch.Tensor:
        # Through the layer and not its weight: its hook waits for the other replicas' updates.
        logits = output_layer(hidden_states, weight=output_weight)[0]
        losses: torch.Tensor = _CrossEntropy.apply(logits.squeeze(1), labels[0], self)  # type: ignore[no-untyped-call]
        return losses[None]


class _CrossEntropy(torch.autograd.Function):
    """Each tensor-parallel rank has the logits of a part of the vocabulary."""

    @staticmethod
    def forward(context: Any, logits: torch.Tensor, labels: torch.Tensor, loss: _ChunkedLoss) -> torch.Tensor:
        group, columns = parallel_state.get_tensor_model_parallel_group(), logits.shape[1]
        labels = labels - group.rank() * columns
        inside = labels.clamp(0, columns - 1)
        right = logits.gather(1, inside[:, None])[:, 0].float() * (inside == labels)
        log_sums = torch.cat(
            [loss.log_sums(chunk) for chunk in torch.split(logits.detach(), LOSS_CHUNK_TOKENS)]
        )
        if group.size() > 1:
            largest = log_sums.clone()
            dist.all_reduce(largest, dist.ReduceOp.MAX, group)
            sums = torch.stack([(log_sums - largest).exp(), right])
            dist.all_reduce(sums, group=group)
            log_sums, right = largest + sums[0].log(), sums[1]
        context.save_for_backward(logits, labels, log_sums)
        context.gradient = loss.gradient
        return log_sums - right

    @staticmethod
    def backward(context: Any, scales: torch.Tensor) -> tuple[torch.Tensor, None, None]:
        logits, *rest = (each.detach() for each in (*context.saved_tensors, scales))
        for chunk, *others in zip(*(each.split(LOSS_CHUNK_TOKENS) for each in (logits, *rest)), strict=True):
            chunk.copy_(context.gradient(chunk, *others))
        return logits, None, None


def _log_sums(logits: torch.Tensor) -> torch.Tensor:
    return logits.float().logsumexp(1)


def _gradient(
    logits: torch.Tensor, labels: torch.Tensor, log_sums: torch.Tensor, scales: torch.Tensor
) -> torch.Tensor:
    right = torch.arange(logits.shape[1], device=logits.device) == labels[:, None]
    return (logits - log_sums[:, None]).exp_().add_(right, alpha=-1).mul_(scales[:, None]).to(logits.dtype)
