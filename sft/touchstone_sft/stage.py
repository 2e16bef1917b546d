"""The tuning stage. It imports no engine: those run in the workers."""

import re
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from touchstone_core.errors import UserError
from touchstone_core.formats.chat import ChatFormat
from touchstone_core.formats.mix import MIX_CARD_FILE, MixCard
from touchstone_core.models import read_model_shape
from touchstone_core.progress import say, warn
from touchstone_core.store.atomic import remove_folder
from touchstone_core.store.locking import exclusive
from touchstone_core.training.batches import check_batch
from touchstone_core.training.checkpoints import checkpoint_at
from touchstone_core.training.launch import Launch, run_workers
from touchstone_core.training.log import read_log
from touchstone_core.training.resume import find_resume_point
from touchstone_sft.job import CACHE_FOLDER, MODEL_FOLDER, SUMMARY_FILE, TuningJob, TuningSummary
from touchstone_sft.pass_through import check_attention
from touchstone_sft.provenance import PROVENANCE_FILE, provenance_of, refuse_changes
from touchstone_sft.settings import SftSettings

# All inputs are local. Online, `datasets` reports each load to a server, and waits where there is none.
WORKER_ENVIRONMENT = {"HF_HUB_OFFLINE": "1", "HF_DATASETS_OFFLINE": "1"}
_LOW_STOP_RATE = 0.5


def check_folder_name(folder: Path) -> None:
    """The engines expand wildcards, `$NAME` and chained file systems in the paths that they are given."""
    if re.search(r"[*?[$]|::", path := str(folder.resolve())):
        raise UserError(
            f"LlamaFactory and DeepSpeed would read {path} as a pattern. "
            "Use a folder without *, ?, [, $ or :: in its path."
        )


def tune(
    settings: SftSettings,
    *,
    base: Path,
    mix: Path,
    chat: ChatFormat,
    out: Path,
    launch: Launch,
    seed: int,
    holds: Sequence[str] = (),
) -> dict[str, Any]:
    """Tune `base` into `out/model`, or go on doing so. Call it once on each node; they share `out`."""
    base, mix, out = base.absolute(), mix.absolute(), out.absolute()
    job = TuningJob(settings=settings, base=base, mix=mix, chat=chat, out=out, seed=seed, holds=list(holds))
    leads = launch.node_rank == 0
    with exclusive(out, "tuning") if leads else nullcontext():
        if prepare_job(job, launch):
            run_workers("sft", "touchstone_sft.worker", job, out, launch, WORKER_ENVIRONMENT)
        counts = tuning_counts(job)
        if leads:
            remove_folder(out / CACHE_FOLDER)
            _warn_of_running_on(settings, counts["stop_rate"])
        return counts


def prepare_job(job: TuningJob, launch: Launch) -> bool:
    """Check the job and clear the way for its workers. False when nothing is left to do."""
    check_batch("sft", job.settings, launch.world_size)
    check_attention(job.settings.llamafactory)
    check_folder_name(job.mix)
    check_folder_name(job.out)
    card = MixCard.load(job.mix / MIX_CARD_FILE)
    context = read_model_shape(job.base).max_position_embeddings
    if card.max_length > context:
        raise UserError(f"The mix's max_length is {card.max_length}, and the model's context only {context}.")
    steps = job.settings.total_steps(card.train_rows)
    provenance = provenance_of(job, card, launch.world_size)
    final = checkpoint_at(job.out, steps)
    # Checkpoints are large, and may have been deleted, whole or in part, once the model was there.
    if not (final.complete and final.damage(weights_only=True)) and (job.out / MODEL_FOLDER).is_dir():
        refuse_changes(job.out, provenance, steps_left=False)
        return False
    # The last step's checkpoint is only exported, which needs no optimizer.
    point = find_resume_point(job.out, lambda found: found.damage(weights_only=found == final))
    if last := point.checkpoint:
        refuse_changes(job.out, provenance, steps_left=last != final)
    if launch.node_rank == 0:
        # Its weights are links to those of the damaged last checkpoint, and it would pass for finished.
        if (job.out / MODEL_FOLDER).is_dir():
            (job.out / MODEL_FOLDER).rename(final.folder / MODEL_FOLDER)
        point.clear_the_way()
        point.warn_of_damage()
        if last:
            say(f"Tuning goes on from step {last.step}.")
        else:
            provenance.save(job.out / PROVENANCE_FILE)
        say(f"Starting LlamaFactory: {steps:,} steps on {card.train_rows:,} rows.")
    return True


def tuning_counts(job: TuningJob) -> dict[str, Any]:
    steps, records = read_log(job.out)
    losses = [record.validation_loss for record in records if record.validation_loss is not None]
    return {
        "steps": steps,
        "rows": steps * job.settings.global_batch_size,
        "first_validation_loss": losses[0] if losses else None,
        "last_validation_loss": losses[-1] if losses else None,
        **TuningSummary.load(job.out / SUMMARY_FILE).model_dump(),
    }


def _warn_of_running_on(settings: SftSettings, stop_rate: float | None) -> None:
    if stop_rate is not None and stop_rate < _LOW_STOP_RATE:
        cure = "Tune for longer"
        if settings.method == "lora" and "additional_target" not in settings.llamafactory:
            cure = (
                "A base model may never have learnt that token, and LoRA leaves embeddings alone: "
                "set llamafactory.additional_target to embed_tokens,lm_head"
            )
        warn(f"The tuned model writes its end token after only {stop_rate:.0%} of held-out answers. {cure}.")
