"""The pretraining stage: checks its inputs, starts this node's training processes, and sums up."""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from touchstone_core.errors import UserError, require_extra
from touchstone_core.formats.corpus import Blend, BlendPart
from touchstone_core.models import ModelShape
from touchstone_core.progress import say, warn
from touchstone_core.store.locking import exclusive
from touchstone_core.training.checkpoints import checkpoint_at, complete_checkpoints
from touchstone_core.training.launch import Launch, run_workers
from touchstone_core.training.log import read_log
from touchstone_core.training.resume import set_aside_checkpoints
from touchstone_pretrain.checkpoint_files import evident_damage, refuse_another_run
from touchstone_pretrain.convert.weight_check import check_weights
from touchstone_pretrain.job import PretrainJob
from touchstone_pretrain.layout import check_layout
from touchstone_pretrain.model_config import read_pretrainable
from touchstone_pretrain.settings import PretrainSettings


def training_environment() -> dict[str, str]:
    # With one queue per GPU, kernels start in the order in which Megatron overlaps them with communication.
    variables = {"CUDA_DEVICE_MAX_CONNECTIONS": "1"}
    if not {"PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF"} & os.environ.keys():
        # Segments that can grow waste less of a nearly full card.
        variables["PYTORCH_CUDA_ALLOC_CONF"] = "expandable_segments:True"
    return variables


def pretrain(
    settings: PretrainSettings,
    *,
    base: Path,
    blend: Path,
    out: Path,
    launch: Launch,
    seed: int,
    holds: Sequence[str] = (),
) -> dict[str, Any]:
    """Train, or go on from the last intact checkpoint in `out`. Call it once on each node.

    `blend` is the corpus stage's folder. Each checkpoint is kept until its `holds` are released.
    Raises `Paused` after a stop signal or at the time limit.
    """
    require_extra("pretrain", "Pretraining", "torch", "megatron", "safetensors")
    limit = settings.time_limit_minutes
    job = PretrainJob(
        settings=settings,
        base=base.absolute(),
        blend=blend.absolute(),
        out=out.absolute(),
        seed=seed,
        holds=list(holds),
        deadline=time.time() + 60 * limit if limit else None,
    )
    corpus = job.read_blend()
    _check_inputs(job, corpus, launch)
    with exclusive(job.out, f"training-{launch.node_rank}"):
        refuse_another_run(job.out, job.identity())
        final = checkpoint_at(job.out, settings.total_steps(corpus.token_budget))
        if not final.complete or evident_damage(final):
            with _telling_the_user(job, corpus, speak=launch.node_rank == 0):
                run_workers(
                    "pretrain", "touchstone_pretrain.worker", job, job.out, launch, training_environment()
                )
    return _summary(job, corpus)


def _check_inputs(job: PretrainJob, corpus: Blend, launch: Launch) -> None:
    shape = read_pretrainable(job.base).shape
    check_layout(job.settings, shape, launch.world_size)
    check_weights(job.base)
    _check_corpus(job, corpus, shape)


def _check_corpus(job: PretrainJob, corpus: Blend, shape: ModelShape) -> None:
    if corpus.vocabulary_size > shape.vocab_size:
        raise UserError(
            f"The corpus in {job.blend} has a vocabulary of {corpus.vocabulary_size:,} tokens, and the model "
            f"only {shape.vocab_size:,}. Tokenise it with the model's tokenizer."
        )
    trained = [part for part in corpus.parts if part.weight]
    if empty := [part.name for part in trained if not part.train]:
        raise UserError(f"The corpus in {job.blend} has no training text of {', '.join(empty)}. Add some.")
    if not trained:
        raise UserError(f"The corpus in {job.blend} has no source with a weight above 0.")


@contextmanager
def _telling_the_user(job: PretrainJob, corpus: Blend, speak: bool) -> Iterator[None]:
    """The workers write only to their log, so what the user should know is said from here."""
    known = set_aside_checkpoints(job.out)
    if speak:
        _describe_validation(job.settings, corpus)
        for checkpoint in reversed(complete_checkpoints(job.out)):
            if not (damage := evident_damage(checkpoint)):
                say(f"pretrain: going on from step {checkpoint.step:,}.")
                break
            warn(f"The checkpoint of step {checkpoint.step:,} is damaged: {damage}.")
    try:
        yield
    finally:
        for folder, damage in set_aside_checkpoints(job.out).items():
            if speak and folder not in known:
                warn(f"Training fell back on an earlier checkpoint, as {damage}. You can delete {folder}.")


def _describe_validation(settings: PretrainSettings, corpus: Blend) -> None:
    tokens = {part.name: _validation_tokens(part) for part in corpus.parts}
    if none := [name for name, count in tokens.items() if not count]:
        warn(f"No text is held out of {', '.join(none)}, so there is no validation loss for it.")
    if few := [
        f"{name} ({count:,})" for name, count in tokens.items() if 0 < count < settings.sequence_length
    ]:
        warn(f"Validation loss is rough where the held-out tokens do not fill a sequence: {', '.join(few)}.")


def _validation_tokens(part: BlendPart) -> int:
    """The held-out tokens that are predicted, which is all but the first."""
    return max(0, sum(file.tokens for file in part.validation) - 1)


def _summary(job: PretrainJob, corpus: Blend) -> dict[str, Any]:
    steps = job.settings.total_steps(corpus.token_budget)
    tokens = steps * job.settings.tokens_per_step
    records = read_log(job.out)[1]
    validations = [record for record in records if record.validation_loss is not None]
    summary: dict[str, Any] = {
        "steps": steps,
        "tokens": tokens,
        "final_checkpoint": checkpoint_at(Path(), steps).folder.as_posix(),
        "loss": next((record.loss for record in reversed(records) if record.loss is not None), None),
        "epochs": {
            part.name: tokens * part.weight / corpus.pool(part, job.settings.sequence_length)
            for part in corpus.parts
            if part.weight
        },
        "held_out_tokens": {part.name: sum(file.tokens for file in part.validation) for part in corpus.parts},
        "damaged_checkpoints": len(set_aside_checkpoints(job.out)),
    }
    for when, record in zip(("first", "last"), validations[:1] + validations[-1:], strict=False):
        summary[f"{when}_validation_loss"] = record.validation_loss
        summary[f"{when}_validation_loss_by_source"] = record.validation_loss_by_source
    return summary
