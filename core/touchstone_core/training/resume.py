"""Which checkpoint a trainer goes on from. One rule: set aside what is damaged, fall back, or refuse."""

import uuid
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from touchstone_core.errors import UserError
from touchstone_core.progress import warn
from touchstone_core.store.atomic import remove_folder
from touchstone_core.training.checkpoints import Checkpoint, checkpoints_folder, numbered_checkpoints
from touchstone_core.training.log import read_log, started_mark

_SET_ASIDE = "damaged-"
_NOTE = "damage.txt"


@dataclass(frozen=True)
class ResumePoint:
    # None starts from step 0.
    checkpoint: Checkpoint | None
    # The newer checkpoints, each with what is wrong with it.
    damaged: dict[Checkpoint, str]
    # A save that a crash cut short. It is all that resuming ever deletes.
    unfinished: Checkpoint | None

    def clear_the_way(self) -> None:
        """Call on one rank. Afterwards `checkpoint` is the newest, and later steps can be saved again."""
        if self.unfinished:
            remove_folder(self.unfinished.folder)
        for checkpoint, damage in self.damaged.items():
            (checkpoint.folder / _NOTE).write_text(damage, encoding="utf-8")
            name = f"{_SET_ASIDE}{checkpoint.folder.name}-{uuid.uuid4().hex[:6]}"
            checkpoint.folder.rename(checkpoint.folder.with_name(name))

    def warn_of_damage(self) -> None:
        for checkpoint, damage in self.damaged.items():
            warn(f"{checkpoint.folder.name} is damaged: {damage}. It is set aside, and trained again.")


def find_resume_point(
    stage: Path,
    damage: Callable[[Checkpoint], str | None] = Checkpoint.damage,
    on_first: Callable[[Callable[[], Any]], Any] = lambda look: look(),
) -> ResumePoint:
    """The newest checkpoint without `damage`. Changes nothing, and refuses when all are damaged.

    Ranks that check files together pass `on_first`, which runs a function on one and gives all its result.
    """
    marked, unfinished = on_first(lambda: _list_saves(stage))
    damaged: dict[Checkpoint, str] = {}
    for checkpoint in sorted(marked, reverse=True):
        unmarked = f"{checkpoint.mark_file} is missing, as after a copy without dot files"
        problem = damage(checkpoint) if marked[checkpoint] else unmarked
        if not problem:
            return ResumePoint(checkpoint, damaged, unfinished)
        damaged[checkpoint] = problem
    if damaged:
        raise UserError(
            f"No checkpoint is intact: {'; '.join(damaged.values())}. Nothing was deleted. Restore one, or "
            f"move {checkpoints_folder(stage)} elsewhere to train from the start."
        )
    return ResumePoint(None, {}, unfinished)


def set_aside_checkpoints(stage: Path) -> dict[Path, str]:
    """The folders that were set aside, each with what was wrong."""
    notes = sorted(checkpoints_folder(stage).glob(f"{_SET_ASIDE}*/{_NOTE}"))
    return {note.parent: note.read_text(encoding="utf-8") for note in notes}


def _list_saves(stage: Path) -> tuple[dict[Checkpoint, bool], Checkpoint | None]:
    """Whether each finished save has its mark, and the unfinished save if there is one.

    A copy that skips dot files loses the marks, so a save counts as unfinished only where other dot files
    remain and training did not go past it.
    """
    marked = {found: found.complete for found in numbered_checkpoints(checkpoints_folder(stage))}
    newest = max(marked, default=None)
    has_dot_files = any(marked.values()) or started_mark(stage).exists()
    if newest is None or marked[newest] or not has_dot_files:
        return marked, None
    if any(record.step > newest.step for record in read_log(stage)[1]):
        return marked, None
    del marked[newest]
    return marked, newest
