"""One rank's work: LlamaFactory's supervised workflow, put together around our trainer."""

import copy
import os
from itertools import chain
from typing import Any

import torch
import torch.distributed as dist
from llamafactory.data import SFTDataCollatorWith4DAttentionMask, get_dataset, get_template_and_fix_tokenizer
from llamafactory.hparams import get_train_args
from llamafactory.model import load_model, load_tokenizer
from transformers.integrations.deepspeed import unset_hf_deepspeed_config

from touchstone_core.errors import Paused, UserError
from touchstone_core.formats.mix import MIX_CARD_FILE, MixCard, end_of_turn_id
from touchstone_core.models import read_model_shape
from touchstone_core.training.checkpoints import Checkpoint, checkpoint_at, complete_checkpoints
from touchstone_sft.arguments import llamafactory_arguments
from touchstone_sft.batches import step_batches
from touchstone_sft.engine.supervisor import Supervisor
from touchstone_sft.engine.tokens import check_rows, check_totals, row_lengths, use_chat_format
from touchstone_sft.engine.trainer import Tuner
from touchstone_sft.export import export_model
from touchstone_sft.job import MODEL_FOLDER, TuningJob
from touchstone_sft.settings import SftSettings


def train(job: TuningJob) -> None:
    card = MixCard.load(job.mix / MIX_CARD_FILE)
    steps = job.settings.total_steps(card.train_rows)
    arguments = _parse(job, card)
    last = _last_checkpoint(job)
    if last is None or last.step < steps:
        trainer = _build_trainer(job, card, *arguments)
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


def _parse(job: TuningJob, card: MixCard) -> tuple[Any, Any, Any, Any]:
    """Also joins the process group."""
    shape, world_size = read_model_shape(job.base), int(os.environ["WORLD_SIZE"])
    values = llamafactory_arguments(job, card, shape, world_size, cpu=not torch.cuda.is_available())
    try:
        model_args, data_args, training_args, finetuning_args, _ = get_train_args(values)
    except (ValueError, TypeError, ImportError) as error:
        raise UserError(f"LlamaFactory refuses the sft settings: {error}") from None
    return model_args, data_args, training_args, finetuning_args


def _last_checkpoint(job: TuningJob) -> Checkpoint | None:
    """As the first node sees it, which has cleared away damaged ones: others may have a stale listing."""
    found = [max(complete_checkpoints(job.out), default=None)]
    dist.broadcast_object_list(found)
    return found[0]


def _build_trainer(
    job: TuningJob, card: MixCard, model_args: Any, data_args: Any, training_args: Any, finetuning_args: Any
) -> Tuner:
    settings = job.settings
    tokenizers = load_tokenizer(model_args)
    tokenizer = tokenizers["tokenizer"]
    use_chat_format(job.chat, tokenizer)
    template = get_template_and_fix_tokenizer(tokenizer, data_args)
    datasets = get_dataset(template, model_args, data_args, training_args, stage="sft", **tokenizers)
    lengths = row_lengths(datasets["train_dataset"])
    check_totals(job.mix, card, lengths, len(datasets.get("eval_dataset", ())))
    collator = SFTDataCollatorWith4DAttentionMask(
        template=template, pad_to_multiple_of=None if training_args.use_cpu else 8, **tokenizers
    )
    if dist.get_rank() == 0:
        check_rows(job, datasets["train_dataset"], lengths, collator)
    model = _load_model(settings, tokenizer, model_args, finetuning_args)
    batches = step_batches(lengths, training_args.max_steps, settings.global_batch_size, training_args.seed)
    trainer = Tuner(
        order=list(chain.from_iterable(batches)),
        model=model,
        args=training_args,
        finetuning_args=finetuning_args,
        data_collator=collator,
        **datasets,
        **tokenizers,
    )
    step_tokens = [sum(lengths[row] for row in batch) for batch in batches]
    trainer.add_callback(Supervisor(job, card, trainer, step_tokens, end_of_turn_id(job.chat, tokenizer)))
    return trainer


def _load_model(settings: SftSettings, tokenizer: Any, model_args: Any, finetuning_args: Any) -> Any:
    loading = copy.copy(finetuning_args)
    # Else the whole model is raised to fp32 on every GPU, only for DeepSpeed to lower it again.
    loading.pure_bf16 = settings.precision == "bf16" and settings.zero_stage > 0
    model = load_model(tokenizer, model_args, loading, is_trainable=True)
    # LlamaFactory leaves frozen weights in the type that they were stored in.
    return model.float() if settings.precision == "fp32" else model
