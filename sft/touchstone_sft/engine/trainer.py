"""LlamaFactory's trainer with a fixed row order, logits for answers only and exact held-out losses."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.distributed as dist
from llamafactory.extras.constants import IGNORE_INDEX
from llamafactory.train.sft.trainer import CustomSeq2SeqTrainer
from torch.nn.functional import cross_entropy, pad

from touchstone_sft.engine.tokens import row_lengths


def _answer_positions(labels: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The positions at which some row has a token to predict, and those tokens."""
    targets = pad(labels[:, 1:], (0, 1), value=IGNORE_INDEX)
    positions = (targets != IGNORE_INDEX).any(dim=0).nonzero().squeeze(1)
    return positions, targets[:, positions].contiguous()


class Tuner(CustomSeq2SeqTrainer):  # type: ignore[misc]
    def __init__(self, *, order: Sequence[int], **arguments: Any) -> None:
        super().__init__(**arguments)
        self._order = order

    def _get_train_sampler(self, *_: object) -> Sequence[int]:
        return self._order

    def compute_loss(self, model: Any, inputs: dict[str, Any], *arguments: Any, **options: Any) -> Any:
        # A benchmark row is a long prompt and a short answer. Its logits would be the largest tensor.
        positions, targets = _answer_positions(inputs["labels"])
        inputs = {**inputs, "logits_to_keep": positions, "shift_labels": targets}
        return super().compute_loss(model, inputs, *arguments, **options)

    @torch.no_grad()
    def measure(self, rows: Any, end_id: int) -> torch.Tensor:
        """For each row: summed loss, answer tokens, end tokens predicted, and end tokens.

        `Trainer.evaluate` averages the batches' means, so its loss changes with the batch size.
        """
        size, world = self.args.per_device_train_batch_size, self.args.world_size
        lengths = row_lengths(rows)
        order = sorted(range(len(rows)), key=lengths.__getitem__)
        totals = torch.zeros(len(rows), 4, dtype=torch.float64, device=self.args.device)
        self.model_wrapped.eval()
        for start in range(0, len(order), size * world):
            mine = order[start : start + size * world][self.args.process_index :: world]
            # Under ZeRO-3 every rank takes part in every forward pass, also when it has no row left.
            inputs = self._prepare_inputs(self.data_collator([rows[row] for row in mine or order[:1]]))
            positions, targets = _answer_positions(inputs.pop("labels"))
            logits = self.model_wrapped(**inputs, logits_to_keep=positions, use_cache=False).logits
            for row, scores, wanted in zip(mine, logits, targets, strict=False):
                ends = wanted == end_id
                totals[row, 0] = cross_entropy(scores.float(), wanted, reduction="sum")
                totals[row, 1] = (wanted != IGNORE_INDEX).sum()
                totals[row, 2] = (scores[ends].argmax(dim=-1) == end_id).sum()
                totals[row, 3] = ends.sum()
        self.model_wrapped.train()
        dist.all_reduce(totals)
        return totals.cpu()
