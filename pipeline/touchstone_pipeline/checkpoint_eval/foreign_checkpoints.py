"""Whether a checkpoint that another trainer is writing is whole. Those carry none of our marks."""

import json
import time
from pathlib import Path

from touchstone_pipeline.checkpoint_eval.model_copies import model_files

_TOKENIZERS = ("tokenizer.json", "vocab.json", "tokenizer.model")


def what_is_lacking(folder: Path, *, needs_tokenizer: bool, quiet_seconds: float) -> str | None:
    """None when the checkpoint can be evaluated."""
    if not any((folder / name).is_file() for name in ("config.json", "adapter_config.json")):
        return "it has no config.json"
    shards = {file.name for file in folder.glob("*.safetensors")}
    if not shards:
        return "it has no *.safetensors weights"
    if any("-of-" in name for name in shards):
        try:
            shards |= set(
                json.loads((folder / "model.safetensors.index.json").read_bytes())["weight_map"].values()
            )
        except (OSError, ValueError, KeyError):
            return "the index of its shards is missing or unfinished"
    if cut := sorted(name for name in shards if not _is_whole(folder / name)):
        return f"{cut[0]} is missing or unfinished"
    if needs_tokenizer and not any((folder / name).is_file() for name in _TOKENIZERS):
        return "it has no tokenizer (name one with --tokenizer)"
    # The Hugging Face Trainer writes its state last. Of other trainers we only know that they go quiet.
    newest = max(file.stat().st_mtime for file in model_files(folder))
    if (
        quiet_seconds
        and not (folder / "trainer_state.json").is_file()
        and time.time() - newest < quiet_seconds
    ):
        return "it is still being written"
    return None


def _is_whole(shard: Path) -> bool:
    from safetensors import SafetensorError, safe_open

    try:
        # Opening checks the header against the file's length.
        with safe_open(shard, "numpy"):
            return True
    except (SafetensorError, OSError):
        return False
