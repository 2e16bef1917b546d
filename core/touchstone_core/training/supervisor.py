"""What tuning and RL add to a transformers `Trainer`. Only their workers import this, as it loads torch."""

import math
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol

import psutil
import torch
import torch.distributed as dist
from transformers import TrainerCallback

from touchstone_core.errors import TouchstoneError
from touchstone_core.training.checkpoints import checkpoint_at, prune
from touchstone_core.training.log import StepRecord, log_step, start_log
from touchstone_core.training.saved_models import make_loadable
from touchstone_core.training.schedule import SaveSchedule
from touchstone_core.training.worker import stop_requested


class SaveSettings(Protocol):
    @property
    def save_every(self) -> int: ...
    @property
    def save_every_minutes(self) -> float | None: ...
    @property
    def keep_last(self) -> int | None: ...


class TrainingJob(Protocol):
    @property
    def settings(self) -> SaveSettings: ...
    @property
    def base(self) -> Path: ...
    @property
    def out(self) -> Path: ...
    @property
    def holds(self) -> Sequence[str]: ...


class Supervisor(TrainerCallback):  # type: ignore[misc]
    """Logs each step, saves, marks and prunes checkpoints, and stops on request or on divergence.

    Every rank runs every method, so each may communicate. Only the first writes.
    """

    def __init__(self, job: TrainingJob, trainer: Any, end_id: int) -> None:
        self._job, self._trainer, self._end_id = job, trainer, end_id
        self._first = dist.get_rank() == 0
        self._device = trainer.args.device
        self._step_started = 0.0
        self._seconds, self._steps_timed = 0.0, 0

    def figures(self, step: int, logs: dict[str, float], seconds: float) -> dict[str, float]:
        """The fields of a step's record that are particular to this trainer."""
        return {}

    def validate(self, step: int) -> None:
        """Comes before the first step, and before each scheduled checkpoint."""

    def conclude(self) -> None:
        """On the first rank, before the last checkpoint is marked complete."""

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if self._first:
            start_log(self._job.out, state.max_steps, state.global_step)
        # Ranks can finish reading a checkpoint far apart. See `on_save`.
        dist.barrier()
        if state.global_step == 0:
            self.validate(0)
        settings = self._job.settings
        self._saves = SaveSchedule(state.max_steps, settings.save_every, settings.save_every_minutes)

    def on_step_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._step_started = time.monotonic()

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        control.should_log = True
        if self._on_any_rank(self._first and stop_requested(self._job.out)):
            control.should_training_stop = True
        overdue = self._on_any_rank(self._first and self._saves.overdue())
        scheduled = self._saves.scheduled(state.global_step)
        control.should_save = control.should_training_stop or overdue or scheduled

    def on_log(self, args: Any, state: Any, control: Any, logs: dict[str, float], **_: Any) -> None:
        """Comes after the step and before its checkpoint."""
        if "loss" not in logs:
            return
        step, seconds = state.global_step, time.monotonic() - self._step_started
        self._seconds += seconds
        self._steps_timed += 1
        self._require(math.isfinite(logs["loss"]), "the loss is", step)
        self._require(math.isfinite(logs.get("grad_norm", 0)), "the gradient norm is", step)
        if control.should_save:
            # DeepSpeed reports a gradient norm that is not finite as 1 or -1, and takes the step.
            self._require(not self._on_any_rank(not self._weights_are_finite()), "a weight is", step)
        self._log(
            step=step,
            loss=logs["loss"],
            learning_rate=logs["learning_rate"],
            gradient_norm=logs.get("grad_norm"),
            memory_gb=self._memory_bytes() / 2**30,
            seconds_left=(state.max_steps - step) * self._seconds / self._steps_timed,
            **self.figures(step, logs, seconds),
        )
        if self._saves.scheduled(step):
            self.validate(step)

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        dist.barrier()
        if self._first:
            self._finish_checkpoint(state)
        # The others wait here, for up to `ddp_timeout`. In the next step they would wait in DeepSpeed's own
        # group, which NCCL aborts after ten minutes.
        dist.barrier()
        self._saves.saved()

    def _finish_checkpoint(self, state: Any) -> None:
        job = self._job
        if state.global_step == state.max_steps:
            self.conclude()
        checkpoint = checkpoint_at(job.out, state.global_step)
        make_loadable(checkpoint.folder, job.base, self._end_id)
        checkpoint.mark_complete(job.holds, temporary=not self._saves.scheduled(state.global_step))
        prune(job.out, job.settings.keep_last)

    def _log(self, **values: Any) -> None:
        if self._first:
            log_step(self._job.out, StepRecord(**values))

    def _on_any_rank(self, flag: bool) -> bool:
        count = torch.tensor(int(flag), device=self._device)
        dist.all_reduce(count)
        return bool(count)

    def _trainable(self) -> list[torch.Tensor]:
        return [weight for weight in self._trainer.model.parameters() if weight.requires_grad]

    def _weights_are_finite(self) -> bool:
        return all(getattr(weight, "ds_tensor", weight).isfinite().all() for weight in self._trainable())

    def _memory_bytes(self) -> int:
        if self._device.type == "cuda":
            return torch.cuda.max_memory_allocated()
        return psutil.Process().memory_info().rss

    @staticmethod
    def _require(finite: bool, what: str, step: int) -> None:
        if not finite:
            raise TouchstoneError(
                f"At step {step} {what} not finite. Nothing was saved from this step. "
                "Lower learning_rate, or check the base model's weights."
            )
