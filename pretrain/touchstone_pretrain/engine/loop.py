"""The training loop: when to validate, save and stop, and what to log."""

import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import torch.distributed as dist

from touchstone_core.errors import Paused
from touchstone_core.progress import say
from touchstone_core.training.log import StepRecord, log_step, start_log
from touchstone_core.training.schedule import SaveSchedule
from touchstone_core.training.worker import stop_requested, warn_user
from touchstone_pretrain.engine.checkpointing import resume, save_checkpoint
from touchstone_pretrain.engine.data import Batches, PackedSequence
from touchstone_pretrain.engine.kernels.choice import Kernels
from touchstone_pretrain.engine.kernels.comparison import confirm_kernels
from touchstone_pretrain.engine.memory import explaining_out_of_memory, make_room
from touchstone_pretrain.engine.trainer import Trainer
from touchstone_pretrain.engine.world import (
    device_name,
    from_all,
    is_first,
    model_parallel,
    on_first,
    peak_memory,
)
from touchstone_pretrain.estimate import checkpoint_bytes
from touchstone_pretrain.job import PretrainJob
from touchstone_pretrain.model_config import ModelConfig, read_pretrainable
from touchstone_pretrain.throughput import flops_per_token, megatron_flops, mfu

# Until a save has been timed, it is taken to write this much a second.
_ASSUMED_SAVE_BYTES_PER_SECOND = 200e6


def train(job: PretrainJob) -> None:
    def warn(text: str) -> None:
        if is_first():
            warn_user(job.out, text)

    config = read_pretrainable(job.base)
    kernels = confirm_kernels(config, job.settings, warn)
    settings = make_room(job.settings, config.shape, kernels, warn)
    with model_parallel(settings, job.seed), explaining_out_of_memory(settings, config.shape):
        pause = _Loop(job.model_copy(update={"settings": settings}), config, kernels).run()
    if pause:
        raise Paused(f"{pause} Run the same command to go on.")


class _Loop:
    def __init__(self, job: PretrainJob, config: ModelConfig, kernels: Kernels) -> None:
        self._job, self._settings = job, job.settings
        self._data = Batches(job)
        self._trainer = Trainer(config, job.settings, kernels, self._data.steps, job.base)
        self._step_seconds: deque[float] = deque(maxlen=50)
        self._validation_seconds = 0.0
        size = checkpoint_bytes(job.settings, self._trainer.shape)
        self._save_seconds = size / _ASSUMED_SAVE_BYTES_PER_SECOND

    def run(self) -> str | None:
        """Returns why it stopped, if it stopped early."""
        trainer, steps = self._trainer, self._data.steps
        if state := resume(self._job, trainer, self._data):
            self._save_seconds = state.save_seconds or self._save_seconds
        if is_first():
            devices = f"{dist.get_world_size()} x {device_name()}"
            say(f"From step {trainer.step} on {devices}. Kernels: {trainer.kernels}.")
            start_log(self._job.out, steps, trainer.step)
        if trainer.step == 0:
            self._validate()
        saves = SaveSchedule(steps, self._settings.save_every, self._settings.save_every_minutes)
        with ThreadPoolExecutor(1) as reader:
            share = (trainer.replica, trainer.replicas)
            upcoming = reader.submit(self._data.batch, min(trainer.step + 1, steps), *share)
            for step in range(trainer.step + 1, steps + 1):
                started = time.perf_counter()
                batch = upcoming.result()
                upcoming = reader.submit(self._data.batch, min(step + 1, steps), *share)
                self._log(self._with_speed(trainer.train_step(batch), batch, started))
                if step % self._settings.validate_every == 0 or step == steps:
                    self._validate()
                due = on_first(saves.overdue) or saves.scheduled(step)
                reason = on_first(partial(self._reason_to_stop, due)) if step < steps else None
                if reason or due:
                    self._save(temporary=not saves.scheduled(step))
                    saves.saved()
                if reason:
                    return f"Pretraining saved step {step:,} of {steps:,} and paused {reason}."
        return None

    def _validate(self) -> None:
        started = time.perf_counter()
        if record := self._trainer.validate(self._data):
            self._log(record)
        self._validation_seconds = time.perf_counter() - started

    def _save(self, *, temporary: bool) -> None:
        started = time.perf_counter()
        save_checkpoint(self._job, self._trainer, self._data, temporary=temporary)
        self._save_seconds = time.perf_counter() - started

    def _reason_to_stop(self, save_due: bool) -> str | None:
        if stop_requested(self._job.out):
            return "on request"
        # Going on means the save that is due, another step, perhaps a validation, and a last save.
        saves = 1 + save_due
        needed = 1.5 * (saves * self._save_seconds + max(self._step_seconds) + self._validation_seconds)
        if self._job.deadline and time.time() + needed > self._job.deadline:
            return "before its time limit"
        return None

    def _with_speed(self, record: StepRecord, batch: list[PackedSequence], started: float) -> StepRecord:
        shape, processes = self._trainer.shape, dist.get_world_size()
        documents = [length for sequence in batch for length in sequence.lengths]
        memories, counts = zip(*from_all((peak_memory(), megatron_flops(shape, documents))), strict=True)
        self._step_seconds.append(seconds := time.perf_counter() - started)
        speed = self._settings.tokens_per_step / seconds
        flops = speed * flops_per_token(shape, self._settings.sequence_length)
        # Every process of a replica has counted that replica's whole batch.
        masked_flops = sum(counts) * self._trainer.replicas / processes / seconds
        usual = sum(self._step_seconds) / len(self._step_seconds)
        measured = {
            "tokens_per_second": speed,
            "mfu": mfu(flops / processes, device_name(), self._settings.precision),
            "megatron_mfu": mfu(masked_flops / processes, device_name(), self._settings.precision),
            "memory_gb": max(memories) / 2**30,
            "seconds_left": usual * (self._data.steps - record.step),
        }
        return record.model_copy(update=measured)

    def _log(self, record: StepRecord) -> None:
        if is_first():
            log_step(self._job.out, record)
            say(record.model_dump_json(exclude_none=True))
