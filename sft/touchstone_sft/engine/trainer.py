"""LlamaFactory's trainer with given micro-batches, logits for answers only and exact held-out losses."""

from collections.abc import Sequence
from inspect import signature
from typing import Any

import torch
import torch.distributed as dist
from llamafactory.extras.constants import IGNORE_INDEX
from llamafactory.train.sft.trainer import CustomSeq2SeqTrainer
from torch.nn.functional import cross_entropy, pad
from torch.utils.data import DataLoader

from touchstone_sft.batches import Batch
from touchstone_sft.engine.tokens import row_lengths


def _answer_positions(labels: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The positions at which some row has a token to predict, and those tokens."""
    targets = pad(labels[:, 1:], (0, 1), value=IGNORE_INDEX)
    positions = (targets != IGNORE_INDEX).any(dim=0).nonzero().squeeze(1)
    return positions, targets[:, positions].contiguous()


def _answer_logits(logits: torch.Tensor, labels: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """And the tokens to predict. A model without `logits_to_keep` gives the logits of every position."""
    positions, targets = _answer_positions(labels)
    return logits if logits.shape[1] == len(positions) else logits[:, positions], targets


def _answer_loss(outputs: Any, labels: torch.Tensor, num_items_in_batch: torch.Tensor) -> torch.Tensor:
    """Some models' own loss is a micro-batch's mean, which would give short answers too much weight."""
    logits, targets = _answer_logits(outputs.logits, labels)
    return (
        cross_entropy(logits.float().flatten(0, 1), targets.flatten(), reduction="sum") / num_items_in_batch
    )


class Tuner(CustomSeq2SeqTrainer):  # type: ignore[misc]
    def __init__(self, *, micro_batches: Sequence[Batch], fused_loss: bool, **arguments: Any) -> None:
        """`micro_batches` are this rank's, for all steps. `fused_loss` leaves the loss to Liger's kernel."""
        super().__init__(**arguments)
        self._micro_batches = micro_batches
        self.compute_loss_func = None if fused_loss else _answer_loss
        model = self.model.get_base_model() if hasattr(self.model, "peft_config") else self.model
        self._accepted = signature(model.forward).parameters

    def get_train_dataloader(self) -> DataLoader[Any]:
        return DataLoader(
            self.train_dataset,
            batch_sampler=self._micro_batches,
            collate_fn=self.data_collator,
            num_workers=self.args.dataloader_num_workers,
            prefetch_factor=self.args.dataloader_prefetch_factor,
            persistent_workers=self.args.dataloader_persistent_workers,
            pin_memory=self.args.dataloader_pin_memory,
        )

    def compute_loss(self, model: Any, inputs: dict[str, Any], *arguments: Any, **options: Any) -> Any:
        inputs = self._for_answers(inputs)
        if not self.compute_loss_func:
            inputs["shift_labels"] = _answer_positions(inputs["labels"])[1]
        return super().compute_loss(model, inputs, *arguments, **options)

    def _for_answers(self, inputs: dict[str, Any]) -> dict[str, Any]:
        inputs = dict(inputs)
        # A benchmark row is a long prompt and a short answer. Its logits would be the largest tensor.
        if "logits_to_keep" in self._accepted:
            inputs["logits_to_keep"] = _answer_positions(inputs["labels"])[0]
        # Gemma 3 refuses to train without being told that no token is an image's.
        if "token_type_ids" in self._accepted and "pixel_values" in self._accepted:
            inputs["token_type_ids"] = torch.zeros_like(inputs["input_ids"])
        return inputs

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
            inputs = self._for_answers(inputs)
            labels = inputs.pop("labels")
            logits, targets = _answer_logits(self.model_wrapped(**inputs, use_cache=False).logits, labels)
            for row, scores, wanted in zip(mine, logits, targets, strict=False):
                ends = wanted == end_id
                totals[row, 0] = cross_entropy(scores.float(), wanted, reduction="sum")
                totals[row, 1] = (wanted != IGNORE_INDEX).sum()
                totals[row, 2] = (scores[ends].argmax(dim=-1) == end_id).sum()
                totals[row, 3] = ends.sum()
        self.model_wrapped.train()
        dist.all_reduce(totals)
        return totals.cpu()
