"""Saving and resuming through Megatron's distributed checkpoints."""

import shutil
import time
from pathlib import Path
from typing import Any

import torch
from megatron.core import dist_checkpointing, parallel_state
from safetensors.torch import save
from torch.distributed.checkpoint.api import CheckpointException

from touchstone_core.errors import TouchstoneError, UserError
from touchstone_core.training.checkpoints import (
    Checkpoint,
    checkpoint_at,
    prune,
)
from touchstone_core.training.resume import find_resume_point
from touchstone_pretrain import checkpoint_files as files
from touchstone_pretrain.checkpoint_files import DESCRIPTION, MODEL, OPTIMIZER, PROBE, STATE, TrainingState
from touchstone_pretrain.convert.model_files import copy_description
from touchstone_pretrain.engine.data import Batches
from touchstone_pretrain.engine.optimizer import prepare_to_load, sharded_state
from touchstone_pretrain.engine.patches import save_without_a_helper_process
from touchstone_pretrain.engine.trainer import Trainer
from touchstone_pretrain.engine.world import from_all, my_share, on_first
from touchstone_pretrain.job import PretrainJob

_PROBE_TOKENS = 256


def save_checkpoint(job: PretrainJob, trainer: Trainer, data: Batches, *, temporary: bool) -> None:
    started = time.perf_counter()
    checkpoint = checkpoint_at(job.out, trainer.step)
    folder = checkpoint.folder
    probe = trainer.probe(data.batch(1, 0, job.settings.global_batch_size)[0].tokens[:_PROBE_TOKENS])

    def begin() -> None:
        copy_description(job.base, folder / DESCRIPTION)
        (folder / PROBE).write_bytes(save(probe))
        (folder / MODEL).mkdir()
        (folder / OPTIMIZER).mkdir()

    def finish(digests: dict[str, str]) -> None:
        TrainingState(
            step=trainer.step,
            precision=job.settings.precision,
            identity=job.identity(),
            batch_digest=data.digest(trainer.step),
            digests=digests,
            save_seconds=time.perf_counter() - started,
        ).save(folder / STATE)
        checkpoint.mark_complete(job.holds, temporary=temporary)
        prune(job.out, job.settings.keep_last)

    on_first(begin)
    # A save connects the first GPU to all others, and NCCL cannot use the memory that PyTorch has cached.
    torch.cuda.empty_cache()
    with trainer.evaluating():
        _write(sharded_weights(trainer), folder / MODEL)
        _write(sharded_state(trainer.optimizer, trainer.model, trainer.shape), folder / OPTIMIZER)
    shares = from_all(files.digests_of(folder, my_share(on_first(lambda: files.file_names(folder)))))
    on_first(lambda: finish({name: digest for share in shares for name, digest in share.items()}))


def resume(job: PretrainJob, trainer: Trainer, data: Batches) -> TrainingState | None:
    """Go on from the last intact checkpoint, if there is one."""
    point = find_resume_point(job.out, _damage, on_first)
    on_first(point.clear_the_way)
    if (checkpoint := point.checkpoint) is None:
        return None
    state = TrainingState.load(checkpoint.folder / STATE)
    if data.digest(state.step) != state.batch_digest:
        raise UserError(
            f"The corpus in {job.blend} no longer gives the batches that {checkpoint.folder} was trained on. "
            "Restore the token files and the library versions, or train into another folder."
        )
    _load_weights(trainer, checkpoint.folder / MODEL)
    prepare_to_load(trainer.optimizer, state.step)
    # These shards are views, so loading fills the optimizer in place.
    dist_checkpointing.load(
        sharded_state(trainer.optimizer, trainer.model, trainer.shape), str(checkpoint.folder / OPTIMIZER)
    )
    trainer.schedule.step(state.step)
    trainer.step = state.step
    return state


def _load_weights(trainer: Trainer, folder: Path) -> None:
    """Megatron joins gate and up in copies of half the model, which must not outlive this call."""
    loaded = dist_checkpointing.load(sharded_weights(trainer), str(folder))
    for name, parameter in trainer.model.named_parameters():
        parameter.data.copy_(loaded[name])


def _write(shards: dict[str, Any], folder: Path) -> None:
    save_without_a_helper_process()
    try:
        dist_checkpointing.save(shards, str(folder))
    except CheckpointException as error:
        # Megatron's writer does not pass the system's error on.
        free = shutil.disk_usage(folder).free / 1e9
        raise TouchstoneError(
            f"{folder} could not be written; its disk has {free:,.1f} GB free. Check the space and your "
            "quota, then run the same command again. Earlier checkpoints are kept."
        ) from error


def sharded_weights(trainer: Trainer) -> dict[str, Any]:
    """Without the layers' extra state, which only fp8 needs and which differs between the kinds of layers."""
    group = parallel_state.get_data_parallel_group(with_context_parallel=True)
    state = trainer.model.sharded_state_dict(metadata={"dp_cp_group": group})
    return {name: state[name] for name, _ in trainer.model.named_parameters()}


def _damage(checkpoint: Checkpoint) -> str | None:
    if damage := on_first(lambda: files.evident_damage(checkpoint)):
        return damage
    digests = list(TrainingState.load(checkpoint.folder / STATE).digests.items())
    return next(filter(None, from_all(files.changed_file(checkpoint.folder, dict(my_share(digests))))), None)
