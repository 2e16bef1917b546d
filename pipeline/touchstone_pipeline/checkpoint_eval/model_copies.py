"""Hugging Face copies of checkpoints."""

import os
import shutil
from pathlib import Path

from touchstone_core.errors import UserError
from touchstone_core.formats.portable import make_portable
from touchstone_core.store.atomic import atomic_folder

TOKENIZER_FILES = ("tokenizer*", "vocab.json", "merges.txt", "*tokens*.json", "chat_template.*")
_MODEL_FILES = ("*.safetensors", "*.index.json", "config.json", "*_config.json", "*.py", *TOKENIZER_FILES)


def model_files(folder: Path, patterns: tuple[str, ...] = _MODEL_FILES) -> list[Path]:
    """What is needed to run a model: no optimizer state, and no pickles."""
    return sorted({file for pattern in patterns for file in folder.glob(pattern) if file.is_file()})


def copy_model(source: Path, out: Path, tokenizer: Path | None = None) -> None:
    """Hard links where the file system has them, so that the copy costs nothing and outlives its source."""
    files = [*model_files(source), *(model_files(tokenizer, TOKENIZER_FILES) if tokenizer else [])]
    with atomic_folder(out) as scratch:
        for name, file in {file.name: file for file in files}.items():
            link_or_copy(file, scratch / name)


def link_or_copy(file: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        os.link(file.resolve(), target)
    except OSError:
        shutil.copyfile(file, target)


def portable_copy(model: Path, out: Path) -> None:
    """The model itself stays as it is, as its stored replies are keyed by its files."""
    if not any(model.glob("*.safetensors")):
        raise UserError(f"{model} has no weights (*.safetensors).")
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise UserError(f"{out} is in use. Choose a new or empty folder.")
    copy_model(model, out.resolve())
    make_portable(out)
