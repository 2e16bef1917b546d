"""Keep checkpoints that await evaluation, and each stage's best, from being deleted."""

from typing import Literal

from touchstone_core.checkpoints import complete_checkpoints, prune
from touchstone_core.locking import exclusive
from touchstone_pipeline.run_folder import Run
from touchstone_pipeline.subjects import best_subject, stage_subjects

_AWAITING = "evaluation"


def initial_holds(run: Run) -> list[str]:
    """What a trainer puts on each checkpoint before it counts as complete."""
    return [_AWAITING] if run.recipe.hooks.checkpoints == "all" else []


def settle_holds(run: Run, stage: Literal["pretrain", "sft"]) -> None:
    """Bring the holds in line with the evaluations so far, then apply the stage's retention rule."""
    if not run.path(stage).is_dir():
        return
    # Each way of evaluating has a best of its own, as when the arms of a study share their training.
    best_hold = f"best-{run.stages[f'eval-{stage}'].key[:12]}"
    with exclusive(run.path(stage), "retention-lock", wait=True):
        subjects = stage_subjects(run, stage)
        # Read before the best is picked: one that finishes in between must stay held until it has competed.
        awaiting = {subject.step for subject in subjects if not subject.evaluated}
        best = best_subject([subject for subject in subjects if subject.step not in awaiting])
        known = {subject.step for subject in subjects}
        for checkpoint in complete_checkpoints(run.path(stage)):
            if checkpoint.step not in known:
                continue
            wanted = {
                _AWAITING: checkpoint.step in awaiting,
                best_hold: best and best.step == checkpoint.step,
            }
            # Holds before releases, so that the trainer never sees a wanted checkpoint unheld.
            for reason in sorted(wanted, key=lambda reason: not wanted[reason]):
                (checkpoint.hold if wanted[reason] else checkpoint.release)(reason)
        prune(run.path(stage), getattr(run.recipe, stage).keep_last)
