"""Tuning's part of supervising: its speed, its held-out loss and its summary."""

import math
from collections.abc import Sequence

import torch

from touchstone_core.formats.mix import MixCard
from touchstone_core.training.supervisor import Supervisor
from touchstone_sft.engine.trainer import Tuner
from touchstone_sft.job import SUMMARY_FILE, TuningJob, TuningSummary


class TuningSupervisor(Supervisor):
    def __init__(
        self, job: TuningJob, card: MixCard, trainer: Tuner, step_tokens: Sequence[int], end_id: int
    ) -> None:
        super().__init__(job, trainer, end_id)
        self._card, self._step_tokens = card, step_tokens
        self._stop_rate: float | None = None

    def figures(self, step: int, logs: dict[str, float], seconds: float) -> dict[str, float]:
        return {"tokens_per_second": self._step_tokens[step - 1] / seconds}

    def validate(self, step: int) -> None:
        if not self._card.validation_rows:
            return
        totals = self._trainer.measure(self._trainer.eval_dataset, self._end_id)
        loss, tokens, stops, ends = totals.sum(dim=0).tolist()
        self._require(math.isfinite(loss), "the held-out loss is", step)
        self._stop_rate = stops / ends
        sources = self._card.sources
        parts = torch.split(totals, [source.validation_rows for source in sources])
        by_source = {
            source.name: float(part[:, 0].sum() / part[:, 1].sum())
            for source, part in zip(sources, parts, strict=True)
            if source.validation_rows
        }
        self._log(step=step, validation_loss=loss / tokens, validation_loss_by_source=by_source)

    def conclude(self) -> None:
        trainable = sum(getattr(weight, "ds_numel", weight.numel()) for weight in self._trainable())
        summary = TuningSummary(
            device=self._device.type, trainable_parameters=trainable, stop_rate=self._stop_rate
        )
        summary.save(self._job.out / SUMMARY_FILE)
