"""What a tuning began with, so that it never goes on as another."""

from pathlib import Path
from typing import Any

from touchstone_core.errors import UserError
from touchstone_core.formats.mix import MixCard
from touchstone_core.settings import differing_keys
from touchstone_core.store.fingerprint import fingerprint
from touchstone_core.store.stored import Stored
from touchstone_sft.job import TuningJob

PROVENANCE_FILE = "recipe.json"


class Provenance(Stored):
    """What the checkpoints beside it were trained with."""

    FORMAT = "touchstone-tuning-recipe"

    values: dict[str, Any]
    world_size: int
    # Both change the rounding. A tuning that began without them goes on without them.
    deals_by_tokens: bool = False
    fp32_gradients: bool = False


def provenance_of(job: TuningJob, card: MixCard, world_size: int) -> Provenance:
    others = {
        "seed": job.seed,
        "the mix": card.content,
        "the chat format": fingerprint(job.chat.identity(str)),
    }
    values = job.settings.identity(str) | others
    return Provenance(values=values, world_size=world_size, deals_by_tokens=True, fp32_gradients=True)


def refuse_changes(out: Path, now: Provenance, *, steps_left: bool) -> None:
    before = Provenance.load(out / PROVENANCE_FILE)
    if changed := differing_keys(before.values, now.values):
        raise UserError(
            f"What {out} holds was trained before a change to {', '.join(changed)}. "
            "Undo the change, or delete that folder to tune from the start."
        )
    if steps_left and before.world_size != now.world_size:
        raise UserError(
            f"The checkpoints in {out} hold the state of {before.world_size} processes and cannot resume on "
            f"{now.world_size}. Use {before.world_size}, or delete that folder to tune from the start."
        )
