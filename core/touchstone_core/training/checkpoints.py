"""Checkpoints of both trainers: `<stage folder>/checkpoints/checkpoint-<step>`, and their marks."""

import re
import uuid
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from touchstone_core.errors import UserError
from touchstone_core.store.atomic import remove_folder, sync_files
from touchstone_core.store.fingerprint import visible_files
from touchstone_core.store.stored import Stored

_MARK = ".complete.json"
_HOLD = ".hold-"
_TEMPORARY = ".temporary"
# What only resuming reads: Megatron's optimizer, DeepSpeed's shards, and the Hugging Face Trainer's pickles.
_OPTIMIZER_FILE = re.compile(r"optimizer/.*|global_step\d+/.*|[^/]*\.pth?|latest")


class CheckpointMark(Stored):
    FORMAT = "touchstone-checkpoint"

    step: int
    sizes: dict[str, int]
    # Tells apart two saves of one step, as when a damaged checkpoint is trained again.
    save_id: str = ""


@dataclass(frozen=True, order=True)
class Checkpoint:
    step: int
    folder: Path

    def mark_complete(self, holds: Iterable[str] = (), *, temporary: bool = False) -> None:
        """Call on one rank, once every rank has written. The mark comes last, so that no hold is missed."""
        if temporary:
            (self.folder / _TEMPORARY).touch()
        else:
            for reason in holds:
                self.hold(reason)
        sync_files(self.folder)
        files = visible_files(self.folder)
        sizes = {file.relative_to(self.folder).as_posix(): file.stat().st_size for file in files}
        CheckpointMark(step=self.step, sizes=sizes, save_id=uuid.uuid4().hex).save(self.mark_file)

    @property
    def mark_file(self) -> Path:
        return self.folder / _MARK

    @property
    def complete(self) -> bool:
        return self.mark_file.is_file()

    @property
    def save_id(self) -> str | None:
        """None if the checkpoint is gone."""
        with suppress(UserError):
            return CheckpointMark.load(self.mark_file).save_id
        return None

    @property
    def temporary(self) -> bool:
        """Saved by the clock or at a stop, only to resume from. It is neither evaluated nor kept."""
        return (self.folder / _TEMPORARY).is_file()

    def damage(self, *, weights_only: bool = False) -> str | None:
        """What has gone wrong with the files since they were marked complete, if anything."""
        try:
            mark = CheckpointMark.load(self.mark_file)
        except UserError as error:
            return str(error)
        for name, size in mark.sizes.items():
            if weights_only and _OPTIMIZER_FILE.fullmatch(name):
                continue
            file = self.folder / name
            if not file.is_file():
                return f"{file} is missing"
            if file.stat().st_size != size:
                return f"{file} has {file.stat().st_size} bytes where {size} were written"
        return None

    def optimizer_files(self) -> list[Path]:
        """What only resuming reads."""
        files = visible_files(self.folder)
        return [file for file in files if _OPTIMIZER_FILE.fullmatch(file.relative_to(self.folder).as_posix())]

    def hold(self, reason: str) -> None:
        """Keep `prune` from deleting this checkpoint."""
        (self.folder / f"{_HOLD}{reason}").touch()

    def release(self, reason: str) -> None:
        (self.folder / f"{_HOLD}{reason}").unlink(missing_ok=True)

    @property
    def holds(self) -> list[str]:
        return sorted(file.name.removeprefix(_HOLD) for file in self.folder.glob(f"{_HOLD}*"))


def checkpoints_folder(stage: Path) -> Path:
    return stage / "checkpoints"


def checkpoint_at(stage: Path, step: int) -> Checkpoint:
    return Checkpoint(step, checkpoints_folder(stage) / f"checkpoint-{step}")


def numbered_checkpoints(folder: Path) -> list[Checkpoint]:
    """Every `checkpoint-<step>` folder directly under `folder`, complete or not, oldest first."""
    matches = ((re.fullmatch(r"checkpoint-(\d+)", path.name), path) for path in folder.glob("checkpoint-*"))
    return sorted(Checkpoint(int(match[1]), path) for match, path in matches if match and path.is_dir())


def has_checkpoints(stage: Path) -> bool:
    """Also counts those without a mark, which a copy may have lost. The resume rule judges them."""
    return bool(numbered_checkpoints(checkpoints_folder(stage)))


def complete_checkpoints(stage: Path) -> list[Checkpoint]:
    return [found for found in numbered_checkpoints(checkpoints_folder(stage)) if found.complete]


def scheduled_checkpoints(stage: Path) -> list[Checkpoint]:
    """The complete checkpoints that are not temporary."""
    # Deleting a checkpoint also removes its temporary mark, so check afterwards that it is still there.
    return [found for found in complete_checkpoints(stage) if not found.temporary and found.complete]


def prune(stage: Path, keep_last: int | None) -> None:
    """Delete superseded temporary checkpoints, and others that are neither among the last nor held."""
    doomed = [found for found in complete_checkpoints(stage)[:-1] if found.temporary]
    if keep_last is not None:
        doomed += [found for found in scheduled_checkpoints(stage)[: -max(keep_last, 1)] if not found.holds]
    for checkpoint in doomed:
        remove_folder(checkpoint.folder)
