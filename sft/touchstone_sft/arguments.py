"""A job as LlamaFactory's arguments. Pure, so that it can be read and tested without the engines."""

import math
from importlib.util import find_spec
from typing import Any

from touchstone_core.formats.mix import TRAIN, VALIDATION, MixCard
from touchstone_core.models import ModelShape
from touchstone_core.processes import usable_cores
from touchstone_core.training.checkpoints import checkpoints_folder
from touchstone_core.training.deepspeed_config import bucket_size, zero_config
from touchstone_sft.job import CACHE_FOLDER, TuningJob
from touchstone_sft.provenance import Provenance
from touchstone_sft.settings import SftSettings

_ROWS_PER_TOKENISING_WORKER = 10_000


def llamafactory_arguments(
    job: TuningJob, card: MixCard, shape: ModelShape, provenance: Provenance, *, cpu: bool
) -> dict[str, Any]:
    settings, world_size = job.settings, provenance.world_size
    steps = settings.total_steps(card.train_rows)
    workers = min(16, usable_cores(), card.train_rows // _ROWS_PER_TOKENISING_WORKER)
    return {
        "lr_scheduler_type": "cosine",
        "preprocessing_num_workers": workers if workers > 1 else None,
        # The other ranks wait while the first tokenises the mix.
        "ddp_timeout": 7200,
        "dataloader_pin_memory": not cpu,
        "disable_tqdm": True,
        **settings.llamafactory,
        **({"flash_attn": "sdpa"} if attention_fallback(settings, cpu=cpu) else {}),
        "stage": "sft",
        "do_train": True,
        "model_name_or_path": str(job.base),
        "finetuning_type": settings.method,
        "lora_rank": settings.lora_rank,
        # Only its collator uses this: `engine.tokens` applies the chat format.
        "template": "empty",
        "dataset_dir": str(job.mix),
        "dataset": TRAIN,
        "eval_dataset": VALIDATION if card.validation_rows else None,
        "cutoff_len": card.max_length,
        "cache_dir": str(job.out / CACHE_FOLDER),
        "data_shared_file_system": True,
        "output_dir": str(checkpoints_folder(job.out)),
        # Without it LlamaFactory resumes from the last folder that it finds, whole or not.
        "overwrite_output_dir": True,
        "use_cpu": cpu,
        "bf16": settings.precision == "bf16",
        "deepspeed": _deepspeed_config(settings, shape, provenance) if settings.zero_stage else None,
        "disable_gradient_checkpointing": not settings.gradient_checkpointing,
        "per_device_train_batch_size": settings.micro_batch_size,
        "gradient_accumulation_steps": settings.global_batch_size // settings.micro_batch_size // world_size,
        "average_tokens_across_devices": True,
        "max_steps": steps,
        "learning_rate": settings.learning_rate,
        # The rate of the first warmup step is 0, so a run of one step would learn nothing.
        "warmup_steps": min(math.ceil(round(settings.warmup_ratio * steps, 9)), steps - 1),
        "weight_decay": settings.weight_decay,
        "seed": job.seed % 2**32,
        "logging_steps": 1,
        # By default a loss that is not finite is logged as the mean of the ones before it.
        "logging_nan_inf_filter": False,
        # `Supervisor` decides when to save and validate: transformers would take both from the checkpoint.
        "save_strategy": "no",
        "eval_strategy": "no",
        "report_to": "none",
    }


def attention_fallback(settings: SftSettings, *, cpu: bool) -> str | None:
    """Why FlashAttention was asked for and cannot run here. PyTorch's attention computes the same."""
    if settings.llamafactory.get("flash_attn") != "fa2":
        return None
    if settings.precision != "bf16":
        return "it needs sft.precision=bf16"
    if cpu:
        return "it needs a GPU"
    return None if find_spec("flash_attn") else "the package flash-attn is not installed"


def _deepspeed_config(settings: SftSettings, shape: ModelShape, provenance: Provenance) -> dict[str, Any]:
    config = zero_config(settings.zero_stage, bucket_size(shape), bf16=settings.precision == "bf16")
    if settings.precision == "bf16" and provenance.fp32_gradients:
        config["data_types"] = {"grad_accum_dtype": "fp32"}
        if settings.zero_stage == 1:
            # DeepSpeed takes another optimizer class. Each of these spares it a bf16 copy of all gradients.
            config["bf16"]["immediate_grad_update"] = True
            config["communication_data_type"] = "fp32"
    return config
