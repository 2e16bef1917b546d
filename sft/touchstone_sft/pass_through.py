"""The LlamaFactory arguments that a config may not set, each with its reason."""

from fnmatch import fnmatchcase

_REFUSED = {
    "set `method`": "finetuning_type",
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
        export_*""",
    "losses go to metrics.jsonl, and from there to W&B": """
        report_to logging_* eval_* *swanlab* plot_loss compute_accuracy predict_with_generate *profile*""",
    "nothing is uploaded, and no token is written to a file": "push_to_hub hub_* *_token",
    "the run sets it": """
        model_name_or_path stage do_* output_dir cache_dir use_cpu data_shared_file_system ray_* master_*
        use_mca use_kt use_hyper_parallel""",
}


def refusal(key: str) -> str | None:
    for reason, patterns in _REFUSED.items():
        if any(fnmatchcase(key, pattern) for pattern in patterns.split()):
            return reason
    return None
