"""The LlamaFactory arguments that a config may set, and the reasons why it may not set others.

They are listed here so that a mistake is found before pretraining, and without importing LlamaFactory.
"""

from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import Any

from pydantic import TypeAdapter, ValidationError

from touchstone_core.errors import UserError, did_you_mean

_NAMES_BY_TYPE: dict[Any, str] = {
    bool: """
        use_rslora use_dora use_muon use_adam_mini use_galore galore_layerwise use_apollo apollo_layerwise
        apollo_scale_front enable_liger_kernel use_liger_kernel use_unsloth use_unsloth_gc use_reentrant_gc
        upcast_layernorm upcast_lmhead_output low_cpu_mem_usage print_param_status trust_remote_code tf32
        torch_compile full_determinism overwrite_cache dataloader_pin_memory dataloader_persistent_workers
        ddp_find_unused_parameters ddp_broadcast_buffers ddp_static_graph log_on_each_node disable_tqdm""",
    int: """
        lora_alpha galore_rank galore_update_interval apollo_rank apollo_update_interval
        torch_empty_cache_steps preprocessing_batch_size preprocessing_num_workers dataloader_num_workers
        dataloader_prefetch_factor ddp_bucket_cap_mb ddp_timeout""",
    float: """
        adam_beta1 adam_beta2 adam_epsilon max_grad_norm neftune_noise_alpha lora_dropout loraplus_lr_ratio
        loraplus_lr_embedding galore_scale apollo_scale""",
    str: """
        optim optim_args optim_target_modules lr_scheduler_type flash_attn lora_target additional_target
        galore_target galore_proj_type apollo_target apollo_proj apollo_proj_type apollo_scale_type
        torch_compile_backend torch_compile_mode ddp_backend log_level log_level_replica""",
    dict: "lr_scheduler_kwargs liger_kernel_config",
}
ARGUMENT_TYPES = {name: kind for kind, names in _NAMES_BY_TYPE.items() for name in names.split()}

_REFUSED = {
    "set `method`": "finetuning_type freeze_* oft_*",
    "set `lora_rank` in the sft section": "lora_rank",
    "set `zero_stage`": "deepspeed fsdp* parallelism_config",
    "set `precision`": "bf16* fp16* pure_bf16 fp8*",
    "set `global_batch_size` and `micro_batch_size`": """
        per_device_* gradient_accumulation_steps auto_find_batch_size""",
    "set `epochs` or `steps`": "num_train_epochs max_steps early_stopping_steps",
    "set it in the sft section itself": "learning_rate weight_decay",
    "set `warmup_ratio` in the sft section": "warmup_*",
    "set `gradient_checkpointing` in the sft section": "*gradient_checkpointing*",
    "set `save_every` and `keep_last`": "save_* load_best_model_at_end metric_for_best_model",
    "set the run's `seed`": "seed data_seed",
    "the mix section decides the rows": """
        dataset* eval_dataset cutoff_len max_samples val_size streaming mix_strategy interleave_probs
        tokenized_path""",
    "training would no longer see the evaluation's tokens": """
        template default_system *_thinking tool_format train_on_prompt mask_history *packing
        ignore_pad_token_for_loss add_*tokens new_special_tokens_config split_special_tokens resize_vocab
        use_fast_tokenizer""",
    "a resumed run would differ from an unbroken one": """
        resume_from_checkpoint overwrite_output_dir ignore_data_skip disable_shuffling
        train_sampling_strategy dataloader_drop_last accelerator_config enable_jit_checkpoint""",
    "the loss is the mean cross-entropy of a step's answer tokens": """
        average_tokens_across_devices label_smoothing_factor use_*ft_loss label_names""",
    "checkpoints would not load as the base model or a plain adapter on it": """
        adapter_* train_from_scratch quantization_* pissa_* use_llama_pro mixture_of_depths shift_attn
        rope_scaling export_*""",
    "losses go to metrics.jsonl, and from there to W&B": """
        report_to logging_* eval_* *swanlab* plot_loss compute_accuracy predict_with_generate *profile*""",
    "nothing is uploaded, and no token is written to a file": "push_to_hub hub_* *_token",
    "the run sets it": """
        model_name_or_path stage do_* output_dir cache_dir use_cpu data_shared_file_system ray_* master_*
        *_mca *_kt *hyper_parallel*""",
}


_ATTENTIONS = ("auto", "disabled", "sdpa", "fa2")


def check_attention(arguments: Mapping[str, Any]) -> None:
    """LlamaFactory would fail on another only once it loads the model."""
    if (name := arguments.get("flash_attn", "auto")) not in _ATTENTIONS:
        raise UserError(f"sft.llamafactory.flash_attn is '{name}'. Choose one of {', '.join(_ATTENTIONS)}.")


def checked_argument(key: str, value: Any) -> Any:
    """LlamaFactory checks no types: to it the text "false" is true, and YAML reads `1e-8` as text."""
    for reason, patterns in _REFUSED.items():
        if any(fnmatchcase(key, pattern) for pattern in patterns.split()):
            raise ValueError(f"'{key}' cannot be passed through: {reason}.")
    if key not in ARGUMENT_TYPES:
        suggestion = did_you_mean(key, list(ARGUMENT_TYPES))
        raise ValueError(f"'{key}' is not one of LlamaFactory's arguments for this tuning. {suggestion}")
    if isinstance(value, list) and key.endswith("_target"):
        value = ",".join(map(str, value))
    try:
        return TypeAdapter(ARGUMENT_TYPES[key]).validate_python(value)
    except ValidationError as error:
        raise ValueError(f"'{key}' is {value!r}. {error.errors()[0]['msg']}.") from None
