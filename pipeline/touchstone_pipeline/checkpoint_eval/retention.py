"""Keep checkpoints that await evaluation, and each stage's best, from being deleted.

The arms of a study can share their training and evaluate it differently, so each arm has holds of its own.
"""

from collections.abc import Iterator

from touchstone_core.store.locking import exclusive
from touchstone_core.training.checkpoints import complete_checkpoints, prune
from touchstone_pipeline.checkpoint_eval.models import RunModel, all_models, stage_models
from touchstone_pipeline.checkpoint_eval.ranking import VALIDATION, rank
from touchstone_pipeline.run.folder import Run
from touchstone_pipeline.run.graph import evaluation_stage
from touchstone_pipeline.stages.registry import TRAINING_STAGES


def _hold(kind: str, run: Run, stage: str) -> str:
    return f"{kind}-{run.stages[evaluation_stage(stage)].key[:12]}"


def initial_holds(run: Run, stage: str) -> list[str]:
    """What a trainer puts on each checkpoint before it counts as complete."""
    sharers = (each for each in run.sharing(stage) if each.recipe.hooks.checkpoints == "all")
    return sorted({_hold("awaiting", each, stage) for each in sharers})


def _best_steps(run: Run, evaluated: list[RunModel]) -> Iterator[int]:
    ranking = rank(model.folder for model in all_models(run))
    steps = {model.folder: model.step for model in evaluated}
    # A checkpoint whose results are lost or being rewritten may be the best, so it is kept.
    for folder, step in steps.items():
        if (folder / VALIDATION).is_dir() and folder / VALIDATION not in ranking.scores:
            yield step
    if best := ranking.best(steps):
        yield steps[best]
        # A new scorer alone deletes nothing: the former best stays until a new checkpoint beats them all.
        if best / VALIDATION in ranking.replaced and (former := ranking.best(steps, as_stored=True)):
            yield steps[former]


def settle_holds(run: Run, stage: str) -> None:
    """Bring the holds in line with the evaluations so far, then apply the stage's retention rule."""
    if not run.path(stage).is_dir():
        return
    with exclusive(run.path(stage), "retention-lock", wait=True):
        # List them first, so that a checkpoint that completes meanwhile keeps its trainer's holds.
        checkpoints = complete_checkpoints(run.path(stage))
        wanted: dict[int, set[str]] = {checkpoint.step: set() for checkpoint in checkpoints}
        for each in run.sharing(stage):
            models = stage_models(each, stage)
            # Check once: a checkpoint whose evaluation ends meanwhile must stay held until it is ranked.
            awaiting = [model for model in models if not model.evaluated]
            for model in awaiting:
                wanted.get(model.step, set()).add(_hold("awaiting", each, stage))
            for step in _best_steps(each, [model for model in models if model not in awaiting]):
                wanted.get(step, set()).add(_hold("best", each, stage))
        for checkpoint in checkpoints:
            # Holds before releases, so that the trainer never sees a wanted checkpoint unheld.
            for reason in wanted[checkpoint.step]:
                checkpoint.hold(reason)
            for reason in set(checkpoint.holds) - wanted[checkpoint.step]:
                checkpoint.release(reason)
        prune(run.path(stage), TRAINING_STAGES[stage].keep_last(run.recipe))
