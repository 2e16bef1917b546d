"""The files of a Hugging Face model: reading and writing its weights a tensor at a time, and the rest."""

import json
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from touchstone_core.errors import UserError
from touchstone_core.models import read_model_config
from touchstone_core.store.atomic import write_json

if TYPE_CHECKING:
    import torch

SHARD_BYTES = 4 * 10**9
_SINGLE = "model.safetensors"
_INDEX = "model.safetensors.index.json"
_DESCRIPTION = (
    "config.json",
    "generation_config.json",
    "tokenizer*",
    "vocab.json",
    "merges.txt",
    "added_tokens.json",
    "special_tokens_map.json",
    "chat_template.*",
)


class WeightFiles:
    """A model's safetensors files. They are mapped, so the processes of a node share one copy."""

    def __init__(self, folder: Path) -> None:
        from safetensors import SafetensorError, safe_open

        self.shapes: dict[str, tuple[int, ...]] = {}
        self._files: dict[str, Path] = {}
        for file in _weight_files(folder):
            try:
                with safe_open(file, framework="numpy") as opened:
                    for name in list(opened.keys()):
                        self.shapes[name] = tuple(opened.get_slice(name).get_shape())
                        self._files[name] = file
            except (SafetensorError, FileNotFoundError) as error:
                raise UserError(f"{file} cannot be read ({error}). Download or copy it again.") from None

    def read(self, name: str, box: tuple[slice, ...] = (slice(None),)) -> "torch.Tensor":
        from safetensors import safe_open

        with safe_open(self._files[name], framework="pt") as opened:
            tensor: torch.Tensor = opened.get_slice(name)[box]
        return tensor


def _weight_files(folder: Path) -> list[Path]:
    # In transformers' order of preference.
    if (folder / _SINGLE).is_file():
        return [folder / _SINGLE]
    if not (folder / _INDEX).is_file():
        raise UserError(
            f"{folder} has no {_SINGLE} or {_INDEX}. Download the weights; if they are .bin files, "
            "load the model in transformers and save it again."
        )
    try:
        names = set(json.loads((folder / _INDEX).read_bytes())["weight_map"].values())
    except (ValueError, KeyError, TypeError, AttributeError):
        raise UserError(f"{folder / _INDEX} is damaged. Download or copy it again.") from None
    return [folder / name for name in sorted(names)]


def write_weights(tensors: Iterable[tuple[str, "torch.Tensor"]], folder: Path) -> int:
    """Write safetensors shards, holding one in memory at a time. Returns the bytes of all tensors."""
    from safetensors.torch import save_file

    shards: list[list[str]] = []
    shard: dict[str, torch.Tensor] = {}
    total = 0

    def flush() -> None:
        save_file(shard, folder / f"shard-{len(shards)}", metadata={"format": "pt"})
        shards.append(list(shard))
        shard.clear()

    for name, tensor in tensors:
        if shard and tensor.nbytes + sum(held.nbytes for held in shard.values()) > SHARD_BYTES:
            flush()
        shard[name] = tensor.contiguous()
        total += tensor.nbytes
    flush()
    places: dict[str, str] = {}
    for number, names in enumerate(shards):
        file = f"model-{number + 1:05d}-of-{len(shards):05d}.safetensors" if len(shards) > 1 else _SINGLE
        # safetensors makes a file that only its owner can read, whatever the umask.
        (folder / f"shard-{number}").rename(folder / file).chmod(folder.stat().st_mode & 0o666)
        places |= dict.fromkeys(names, file)
    if len(shards) > 1:
        write_json(folder / _INDEX, {"metadata": {"total_size": total}, "weight_map": places})
    return total


def copy_description(source: Path, target: Path, **config_changes: Any) -> None:
    """Copy the config and tokenizer as they are, so that every reader of the original can read the copy."""
    target.mkdir(parents=True, exist_ok=True)
    for pattern in _DESCRIPTION:
        for file in filter(Path.is_file, source.glob(pattern)):
            shutil.copyfile(file, target / file.name)
    if config_changes:
        write_json(target / "config.json", {**read_model_config(source), **config_changes})
