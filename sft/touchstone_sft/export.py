"""Checkpoints that load as they are, and the final model."""

import json
import os
import shutil
from pathlib import Path
from typing import Any

from touchstone_core.formats.portable import make_portable
from touchstone_core.store.atomic import atomic_folder, link, write_json

_ADAPTER = "adapter_config.json"
_TRAINING_STATE = ("*.pt", "*.pth", "trainer_state.json", "latest", ".*")
# The engines write these, and nothing reads them back. They would count in the checkpoint's mark and digest.
_UNUSED = ("training_args.bin", "zero_to_*.py", "README.md")


def make_loadable(folder: Path, base: Path, end_id: int) -> None:
    """Undo what only suits training, and make the end of a turn stop generation."""
    for file in [file for pattern in _UNUSED for file in folder.glob(pattern)]:
        file.unlink()
    if (folder / _ADAPTER).is_file():
        # PEFT records the base by its absolute path, which breaks when the run folder is moved.
        link(folder / ".base", base)
    else:
        config = _read(folder / "config.json")
        for part in filter(None, (config, config.get("text_config"))):
            part["use_cache"] = True
        write_json(folder / "config.json", config)
    generation = _read(base / "generation_config.json")
    stops = [end_id]
    for described in (generation, _read(base / "config.json")):
        known = described.get("eos_token_id")
        stops += known if isinstance(known, list) else [] if known is None else [known]
    # With this key, transformers would take the stop ids from config.json again.
    generation.pop("_from_model_config", None)
    generation.pop("use_cache", None)
    write_json(folder / "generation_config.json", generation | {"eos_token_id": list(dict.fromkeys(stops))})
    make_portable(folder)


def export_model(checkpoint: Path, base: Path, out: Path, *, bf16: bool, remote_code: bool = False) -> None:
    """Write a plain Hugging Face model. Its files are hard links to the checkpoint's where possible."""
    is_adapter = (checkpoint / _ADAPTER).is_file()
    left_out = (*_TRAINING_STATE, "adapter_*")
    with atomic_folder(out) as folder:
        if is_adapter:
            _merge(checkpoint, base, folder, bf16, remote_code)
        for file in checkpoint.iterdir():
            if file.is_file() and not any(map(file.match, left_out)):
                _share(file, folder / file.name)
        make_portable(folder)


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
    merged.config.eos_token_id = _read(adapter / "generation_config.json")["eos_token_id"][0]
    embeddings = merged.get_input_embeddings().weight, merged.get_output_embeddings().weight
    if getattr(merged.config, "tie_word_embeddings", False) and not torch.equal(*embeddings):
        # `additional_target` trains copies of tied embeddings, and loading would tie them again.
        merged.config.tie_word_embeddings = False
    merged.to(torch.bfloat16 if bf16 else torch.float32).save_pretrained(out)


def _share(source: Path, target: Path) -> None:
    target.unlink(missing_ok=True)
    # Only the weights: small files get edited by hand, and that must not damage the checkpoint.
    if source.suffix == ".safetensors":
        try:
            return os.link(source, target)
        except OSError:
            pass
    shutil.copyfile(source, target)
    return None


def _read(path: Path) -> dict[str, Any]:
    document: dict[str, Any] = json.loads(path.read_bytes()) if path.is_file() else {}
    return document
