"""One rank's work: LlamaFactory's supervised workflow, put together around our trainer."""

import copy
import os
from functools import partial
from typing import Any

import torch
import torch.distributed as dist
from llamafactory.data import SFTDataCollatorWith4DAttentionMask, get_template_and_fix_tokenizer
from llamafactory.hparams import get_train_args
from llamafactory.model import load_model, load_tokenizer
from transformers.integrations.deepspeed import unset_hf_deepspeed_config

from touchstone_core.errors import Paused, TouchstoneError, UserError
from touchstone_core.formats.mix import MIX_CARD_FILE, TRAIN, VALIDATION, MixCard, end_of_turn_id
from touchstone_core.models import read_model_shape
from touchstone_core.training.checkpoints import Checkpoint, checkpoint_at, complete_checkpoints
from touchstone_core.training.worker import warn_user
from touchstone_sft.arguments import attention_fallback, llamafactory_arguments
from touchstone_sft.batches import Batch, deal_by_tokens, deal_in_turn, step_batches
from touchstone_sft.engine.patches import mend_flash_attention
from touchstone_sft.engine.supervisor import TuningSupervisor
from touchstone_sft.engine.tokens import (
    check_rows,
    check_totals,
    row_lengths,
    tokenised_rows,
    use_chat_format,
)
from touchstone_sft.engine.trainer import Tuner
from touchstone_sft.export import export_model
from touchstone_sft.job import MODEL_FOLDER, TuningJob
from touchstone_sft.provenance import PROVENANCE_FILE, Provenance, provenance_of
from touchstone_sft.settings import SftSettings


def train(job: TuningJob) -> None:
    card = MixCard.load(job.mix / MIX_CARD_FILE)
    steps = job.settings.total_steps(card.train_rows)
    # Another node may not yet see the file of a tuning that begins now.
    provenance = provenance_of(job, card, int(os.environ["WORLD_SIZE"]))
    if complete_checkpoints(job.out):
        began = Provenance.load(job.out / PROVENANCE_FILE)
        provenance = began.model_copy(update={"world_size": provenance.world_size})
    arguments = _parse(job, card, provenance)
    last = _last_checkpoint(job, provenance)
    if last is None or last.step < steps:
        trainer = _build_trainer(job, card, provenance, *arguments)
        trainer.train(resume_from_checkpoint=str(last.folder) if last else None)
        dist.barrier()
        if trainer.state.global_step < steps:
            raise Paused(
                f"Tuning stopped at step {trainer.state.global_step} of {steps}, and saved. "
                "Run the same command to go on."
            )
    # While ZeRO-3's config is set, `from_pretrained` would shard the model that an adapter is merged into.
    unset_hf_deepspeed_config()
    if dist.get_rank() == 0:
        export_model(
            checkpoint_at(job.out, steps).folder,
            job.base,
            job.out / MODEL_FOLDER,
            bf16=job.settings.precision == "bf16",
            remote_code=arguments[0].trust_remote_code,
        )


def _last_checkpoint(job: TuningJob, provenance: Provenance) -> Checkpoint | None:
    """As the first node sees it, which has cleared away damaged ones: others may have a stale listing."""
    found = [(max(complete_checkpoints(job.out), default=None), provenance)]
    dist.broadcast_object_list(found)
    last, first_nodes = found[0]
    if provenance != first_nodes:
        raise TouchstoneError(f"The nodes see different files in {job.out}. Run the same command again.")
    return last


def _parse(job: TuningJob, card: MixCard, provenance: Provenance) -> tuple[Any, Any, Any, Any]:
    """Also joins the process group."""
    cpu = not torch.cuda.is_available()
    if (reason := attention_fallback(job.settings, cpu=cpu)) and os.environ["RANK"] == "0":
        warn_user(job.out, f"Tuning uses PyTorch's attention in place of flash_attn: fa2, as {reason}.")
    values = llamafactory_arguments(job, card, read_model_shape(job.base), provenance, cpu=cpu)
    try:
        model_args, data_args, training_args, finetuning_args, _ = get_train_args(values)
    except (ValueError, TypeError, ImportError) as error:
        raise UserError(f"LlamaFactory refuses the sft settings: {error}") from None
    return model_args, data_args, training_args, finetuning_args


def _build_trainer(
    job: TuningJob,
    card: MixCard,
    provenance: Provenance,
    model_args: Any,
    data_args: Any,
    training_args: Any,
    finetuning_args: Any,
) -> Tuner:
    settings, first = job.settings, dist.get_rank() == 0
    tokenizers = load_tokenizer(model_args)
    tokenizer = tokenizers["tokenizer"]
    use_chat_format(job.chat, tokenizer)
    template = get_template_and_fix_tokenizer(tokenizer, data_args)
    with training_args.main_process_first(local=False):
        read = partial(tokenised_rows, job, card, tokenizer=tokenizer, data_args=data_args, first=first)
        rows, held_out = read(TRAIN), read(VALIDATION) if card.validation_rows else None
    lengths = row_lengths(rows)
    check_totals(job.mix, card, lengths, len(held_out or ()))
    collator = SFTDataCollatorWith4DAttentionMask(
        template=template, pad_to_multiple_of=None if training_args.use_cpu else 8, **tokenizers
    )
    if first:
        check_rows(job, rows, lengths, collator)
    mend_flash_attention()
    batches = step_batches(lengths, training_args.max_steps, settings.global_batch_size, training_args.seed)
    trainer = Tuner(
        micro_batches=[mine for batch in batches for mine in _my_share(batch, lengths, settings, provenance)],
        fused_loss=model_args.enable_liger_kernel or training_args.use_liger_kernel,
        model=_load_model(settings, tokenizer, model_args, finetuning_args),
        args=training_args,
        finetuning_args=finetuning_args,
        data_collator=collator,
        train_dataset=rows,
        eval_dataset=held_out,
        **tokenizers,
    )
    step_tokens = [sum(lengths[row] for row in batch) for batch in batches]
    end_id = end_of_turn_id(job.chat, tokenizer)
    trainer.add_callback(TuningSupervisor(job, card, trainer, step_tokens, end_id))
    return trainer


def _my_share(batch: Batch, lengths: list[int], settings: SftSettings, provenance: Provenance) -> list[Batch]:
    sizes = settings.micro_batch_size, provenance.world_size
    dealt = (
        deal_by_tokens(batch, lengths, *sizes) if provenance.deals_by_tokens else deal_in_turn(batch, *sizes)
    )
    return dealt[dist.get_rank()]


def _load_model(settings: SftSettings, tokenizer: Any, model_args: Any, finetuning_args: Any) -> Any:
    loading = copy.copy(finetuning_args)
    # Else the whole model is raised to fp32 on every GPU, only for DeepSpeed to lower it again.
    loading.pure_bf16 = settings.precision == "bf16" and settings.zero_stage > 0
    model = load_model(tokenizer, model_args, loading, is_trainable=True)
    # LlamaFactory leaves frozen weights in the type that they were stored in.
    return model.float() if settings.precision == "fp32" else model
