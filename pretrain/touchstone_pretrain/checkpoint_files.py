"""What a pretraining checkpoint holds, and which one a run may go on from."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal

from touchstone_core.errors import UserError
from touchstone_core.settings import differing_keys
from touchstone_core.store.fingerprint import FileDigests, visible_files
from touchstone_core.store.stored import Stored
from touchstone_core.training.checkpoints import Checkpoint, complete_checkpoints

# Megatron distributed checkpoints.
MODEL = "model"
OPTIMIZER = "optimizer"
# The base model's config and tokenizer.
DESCRIPTION = "hf"
# `tokens`, and the `logits` that the Megatron model gave at `positions`.
PROBE = "probe.safetensors"
STATE = "state.json"


class TrainingState(Stored):
    FORMAT = "touchstone-pretraining-state"

    step: int
    precision: Literal["bf16", "fp32"]
    # The settings, seed, model and data. A run with other values may not resume from this checkpoint.
    identity: dict[str, Any]
    # A digest of the last step's tokens, which shows a change in the token files or their shuffle.
    batch_digest: str
    digests: dict[str, str]
    # How long the save took, so that the next job knows how early to stop for its time limit.
    save_seconds: float | None = None


def digests_of(folder: Path, names: Iterable[str]) -> dict[str, str]:
    return {name: FileDigests().of_file(folder / name) for name in names}


def file_names(folder: Path) -> list[str]:
    # Megatron's index of a checkpoint is a dot file.
    files = [*visible_files(folder), *sorted(folder.glob("*/.metadata"))]
    return [file.relative_to(folder).as_posix() for file in files]


def changed_file(folder: Path, digests: dict[str, str]) -> str | None:
    """Says which of these files is not as it was written, if any."""
    for name, digest in digests.items():
        if not (folder / name).is_file():
            return f"{folder / name} is missing"
        if digests_of(folder, [name])[name] != digest:
            return f"{folder / name} has changed since it was written"
    return None


def evident_damage(checkpoint: Checkpoint) -> str | None:
    """The damage that shows without reading the weights."""
    try:
        TrainingState.load(checkpoint.folder / STATE)
    except UserError as error:
        return str(error)
    return checkpoint.damage()


def refuse_another_run(out: Path, identity: dict[str, Any]) -> None:
    for checkpoint in complete_checkpoints(out):
        if evident_damage(checkpoint):
            continue
        before = TrainingState.load(checkpoint.folder / STATE).identity
        if changed := differing_keys(before, identity):
            raise UserError(
                f"{checkpoint.folder} was trained with other values of: {', '.join(changed)}. "
                "Going on from it would mix two runs. Restore them, or train into another folder."
            )
