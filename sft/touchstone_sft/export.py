"""The final model, into which an adapter is merged."""

import json
from pathlib import Path

from touchstone_core.store.atomic import atomic_folder
from touchstone_core.training.saved_models import ADAPTER_CONFIG, share_model_files


def export_model(checkpoint: Path, base: Path, out: Path, *, bf16: bool, remote_code: bool = False) -> None:
    """Write a plain Hugging Face model."""
    with atomic_folder(out) as folder:
        if (checkpoint / ADAPTER_CONFIG).is_file():
            _merge(checkpoint, base, folder, bf16, remote_code)
        share_model_files(checkpoint, folder)


def _merge(adapter: Path, base: Path, out: Path, bf16: bool, remote_code: bool) -> None:
    import torch
    from peft import PeftModel
    from transformers import (
        MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING,
        AutoConfig,
        AutoModelForCausalLM,
        AutoModelForImageTextToText,
    )

    # LlamaFactory's choice. In another class the adapter's layers have other names, and would be skipped.
    config = AutoConfig.from_pretrained(base, trust_remote_code=remote_code)
    loader = (
        AutoModelForImageTextToText
        if type(config) in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
        else AutoModelForCausalLM
    )
    # In fp32, so that the sum of a weight and its small update is rounded once.
    model = loader.from_pretrained(base, dtype=torch.float32, trust_remote_code=remote_code)
    merged = PeftModel.from_pretrained(model, str(adapter), torch_device="cpu").merge_and_unload(
        safe_merge=True
    )
    generation = json.loads((adapter / "generation_config.json").read_bytes())
    merged.config.eos_token_id = generation["eos_token_id"][0]
    embeddings = merged.get_input_embeddings().weight, merged.get_output_embeddings().weight
    if getattr(merged.config, "tie_word_embeddings", False) and not torch.equal(*embeddings):
        # `additional_target` trains copies of tied embeddings, and loading would tie them again.
        merged.config.tie_word_embeddings = False
    merged.to(torch.bfloat16 if bf16 else torch.float32).save_pretrained(out)
