"""A job as LlamaFactory's arguments. Pure, so that it can be read and tested without the engines."""

import math
from typing import Any

from touchstone_core.formats.mix import TRAIN, VALIDATION, MixCard
from touchstone_core.models import ModelShape
from touchstone_core.processes import usable_cores
from touchstone_core.training.checkpoints import checkpoints_folder
from touchstone_sft.job import CACHE_FOLDER, TuningJob
from touchstone_sft.settings import SftSettings

TEMPLATE = "touchstone"
# Elements that DeepSpeed reduces at once. Its default of 500M is gigabytes, however small the model.
_LARGEST_BUCKET = 200_000_000
_ROWS_PER_TOKENISING_WORKER = 10_000


def llamafactory_arguments(
    job: TuningJob, card: MixCard, shape: ModelShape, world_size: int, *, cpu: bool
) -> dict[str, Any]:
    settings = job.settings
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
        "stage": "sft",
        "do_train": True,
        "model_name_or_path": str(job.base),
        "finetuning_type": settings.method,
        "lora_rank": settings.lora_rank,
        "template": TEMPLATE,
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
        "deepspeed": _deepspeed_config(settings, shape) if settings.zero_stage else None,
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


def bucket_size(shape: ModelShape) -> int:
    return min(_LARGEST_BUCKET, shape.layer_parameters)


def _deepspeed_config(settings: SftSettings, shape: ModelShape) -> dict[str, Any]:
    zero: dict[str, Any] = {"stage": settings.zero_stage, "reduce_bucket_size": bucket_size(shape)}
    if settings.zero_stage == 3:
        zero |= {
            "stage3_prefetch_bucket_size": "auto",
            "stage3_param_persistence_threshold": "auto",
            "stage3_gather_16bit_weights_on_model_save": True,
        }
    return {
        "train_batch_size": "auto",
        "train_micro_batch_size_per_gpu": "auto",
        "gradient_accumulation_steps": "auto",
        "gradient_clipping": "auto",
        "zero_allow_untested_optimizer": True,
        "bf16": {"enabled": settings.precision == "bf16"},
        "zero_optimization": zero,
    }
