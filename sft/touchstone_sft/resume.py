"""Choose the checkpoint that tuning goes on from, and refuse one that belongs to another run."""

from pathlib import Path
from typing import Any

from touchstone_core.errors import UserError
from touchstone_core.formats.mix import MixCard
from touchstone_core.progress import say, warn
from touchstone_core.settings import differing_keys
from touchstone_core.store.atomic import remove_folder
from touchstone_core.store.fingerprint import fingerprint
from touchstone_core.store.stored import Stored
from touchstone_core.training.checkpoints import (
    Checkpoint,
    checkpoints_folder,
    complete_checkpoints,
    numbered_checkpoints,
)
from touchstone_sft.job import TuningJob

_FILE = "recipe.json"


class Recipe(Stored):
    """What the checkpoints beside it were trained with."""

    FORMAT = "touchstone-tuning-recipe"

    values: dict[str, Any]
    world_size: int


def recipe_of(job: TuningJob, card: MixCard, world_size: int) -> Recipe:
    others = {
        "seed": job.seed,
        "the mix": card.content,
        "the chat format": fingerprint(job.chat.model_dump()),
    }
    return Recipe(values=job.settings.identity(str) | others, world_size=world_size)


def last_sound_checkpoint(out: Path) -> Checkpoint | None:
    return next((found for found in reversed(complete_checkpoints(out)) if not found.damage()), None)


def refuse_changes(out: Path, recipe: Recipe, *, steps_left: bool) -> None:
    before = Recipe.load(out / _FILE)
    if changed := differing_keys(before.values, recipe.values):
        raise UserError(
            f"What {out} holds was trained before a change to {', '.join(changed)}. "
            "Undo the change, or delete that folder to tune from the start."
        )
    if steps_left and before.world_size != recipe.world_size:
        raise UserError(
            f"The checkpoints in {out} hold the state of {before.world_size} processes and cannot resume on "
            f"{recipe.world_size}. Use {before.world_size}, or delete that folder to tune from the start."
        )


def clear_after(out: Path, last: Checkpoint | None, recipe: Recipe) -> None:
    """Remove all that is newer than `last`, so that the workers find it as the newest."""
    for checkpoint in numbered_checkpoints(checkpoints_folder(out)):
        if last is None or checkpoint.step > last.step:
            if checkpoint.complete:
                warn(f"{checkpoint.folder.name} is damaged and will be trained again: {checkpoint.damage()}.")
            remove_folder(checkpoint.folder)
    if last:
        say(f"Tuning goes on from step {last.step}.")
    else:
        recipe.save(out / _FILE)
