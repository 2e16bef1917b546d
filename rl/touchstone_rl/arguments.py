"""A job as TRL's arguments. Pure, so that it can be read and tested without the engines."""

import math
from typing import Any

from touchstone_core.training.checkpoints import checkpoints_folder
from touchstone_core.training.deepspeed_config import zero_config
from touchstone_rl.job import Questions, RlJob
from touchstone_rl.settings import RlSettings


def grpo_arguments(job: RlJob, questions: Questions, ranks: int, bucket: int, *, gpu: bool) -> dict[str, Any]:
    settings = job.settings
    bf16 = settings.precision == "bf16"
    # A step of 1e-6 is lost on a bf16 weight. DeepSpeed keeps fp32 masters; without it the weights are fp32.
    dtype = "bfloat16" if bf16 and settings.zero_stage else "float32"
    return {
        "output_dir": str(checkpoints_folder(job.out)),
        "model_init_kwargs": {"dtype": dtype, "device_map": None},
        "use_cpu": not gpu,
        "bf16": bf16,
        "deepspeed": _deepspeed_config(settings, bucket) if settings.zero_stage else None,
        "gradient_checkpointing": settings.gradient_checkpointing,
        "disable_dropout": True,
        "ddp_timeout": 7200,
        "ddp_find_unused_parameters": False,
        "num_generations": settings.samples,
        # Each step draws its own replies, so none are held over a checkpoint.
        "per_device_train_batch_size": settings.micro_batch_size,
        "gradient_accumulation_steps": settings.global_batch_size // settings.micro_batch_size // ranks,
        "max_completion_length": questions.reply_tokens,
        "temperature": settings.temperature,
        **(
            _vllm(settings, questions) if gpu else {"generation_kwargs": {"eos_token_id": questions.stop_ids}}
        ),
        # The mean over all of a step's reply tokens, which does not depend on the micro batches.
        "loss_type": "dapo",
        "beta": settings.kl_weight,
        "max_steps": settings.steps,
        "learning_rate": settings.learning_rate,
        "lr_scheduler_type": "constant_with_warmup",
        # The rate of the first warmup step is 0, so a short run goes without.
        "warmup_steps": math.floor(round(settings.warmup_ratio * settings.steps, 9)),
        "seed": job.seed,
        "logging_steps": 1,
        "logging_nan_inf_filter": False,
        # `Supervisor` decides when to save.
        "save_strategy": "no",
        "report_to": "none",
        "disable_tqdm": True,
    }


def _vllm(settings: RlSettings, questions: Questions) -> dict[str, Any]:
    return {
        "use_vllm": True,
        # A copy on each GPU, which gives its memory back while the step is trained.
        "vllm_mode": "colocate",
        "vllm_enable_sleep_mode": True,
        "vllm_gpu_memory_utilization": settings.vllm_memory_share,
        "vllm_max_model_length": questions.context_tokens,
        # The default corrects by a whole reply's ratio of likelihoods, which silences long replies.
        "vllm_importance_sampling_mode": "token_truncate",
        # No seed: TRL gives all requests the same parameters, so a group's replies would be alike.
        "generation_kwargs": {"stop_token_ids": questions.stop_ids},
    }


def _deepspeed_config(settings: RlSettings, bucket: int) -> dict[str, Any]:
    config = zero_config(settings.zero_stage, bucket, bf16=settings.precision == "bf16")
    return config | {"data_types": {"grad_accum_dtype": "fp32"}}
