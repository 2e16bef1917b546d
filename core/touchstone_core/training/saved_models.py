"""The checkpoints of a transformers `Trainer` as models that load as they are."""

import json
import os
import shutil
from pathlib import Path
from typing import Any

from touchstone_core.formats.portable import make_portable
from touchstone_core.store.atomic import link, write_json

ADAPTER_CONFIG = "adapter_config.json"
_GENERATION = "generation_config.json"
_TRAINING_STATE = ("*.pt", "*.pth", "trainer_state.json", "latest", ".*", "adapter_*")
# The engines write these, and nothing reads them back. They would count in the checkpoint's mark and digest.
_UNUSED = ("training_args.bin", "zero_to_*.py", "README.md")


def make_loadable(folder: Path, base: Path, end_id: int) -> None:
    """Undo what only suits training, and make the end of a turn stop generation."""
    for file in [file for pattern in _UNUSED for file in folder.glob(pattern)]:
        file.unlink()
    if (folder / ADAPTER_CONFIG).is_file():
        # PEFT records the base by its absolute path, which breaks when the run folder is moved.
        link(folder / ".base", base)
    else:
        config = _read(folder / "config.json")
        for part in filter(None, (config, config.get("text_config"))):
            part["use_cache"] = True
        write_json(folder / "config.json", config)
    generation = read_generation(base)
    generation.pop("use_cache", None)
    write_generation(folder, generation, [end_id, *stop_ids_in(generation, _read(base / "config.json"))])
    make_portable(folder)


def read_generation(model: Path) -> dict[str, Any]:
    return _read(model / _GENERATION)


def stop_ids_in(*configs: dict[str, Any]) -> list[int]:
    stated = (config.get("eos_token_id") for config in configs)
    return [id for ids in stated if ids is not None for id in (ids if isinstance(ids, list) else [ids])]


def write_generation(folder: Path, generation: dict[str, Any], stops: list[int]) -> None:
    generation = generation | {"eos_token_id": list(dict.fromkeys(stops)) or None}
    # With this key, transformers would take the stop ids from config.json again.
    generation.pop("_from_model_config", None)
    write_json(folder / _GENERATION, generation)


def share_model_files(checkpoint: Path, folder: Path) -> None:
    """All but the training state and an adapter. The weights are hard links where possible."""
    for file in checkpoint.iterdir():
        if file.is_file() and not any(map(file.match, _TRAINING_STATE)):
            _share(file, folder / file.name)
    make_portable(folder)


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
