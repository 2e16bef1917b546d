"""Keep checkpoints that await evaluation, and each stage's best, from being deleted.

The arms of a study can share their training and evaluate it differently, so each way has holds of its own.
"""

from touchstone_core.store.locking import exclusive
from touchstone_core.training.checkpoints import complete_checkpoints, prune
from touchstone_pipeline.checkpoint_eval.models import best_model, stage_models
from touchstone_pipeline.run.folder import Run
from touchstone_pipeline.run.graph import evaluation_stage
from touchstone_pipeline.stages.table import TRAINING_STAGES


def _hold(kind: str, run: Run, stage: str) -> str:
    return f"{kind}-{run.stages[evaluation_stage(stage)].key[:12]}"


def initial_holds(run: Run, stage: str) -> list[str]:
    """What a trainer puts on each checkpoint before it counts as complete."""
    sharers = (each for each in run.sharing(stage) if each.recipe.hooks.checkpoints == "all")
    return sorted({_hold("awaiting", each, stage) for each in sharers})


def settle_holds(run: Run, stage: str) -> None:
    """Bring the holds in line with the evaluations so far, then apply the stage's retention rule."""
    if not run.path(stage).is_dir():
        return
    with exclusive(run.path(stage), "retention-lock", wait=True):
        # Listed first: one that completes meanwhile keeps the holds that its trainer gave it.
        checkpoints = complete_checkpoints(run.path(stage))
        wanted: dict[int, set[str]] = {checkpoint.step: set() for checkpoint in checkpoints}
        for each in run.sharing(stage):
            models = stage_models(each, stage)
            # Asked once: one that finishes meanwhile must stay held until it has competed for best.
            awaiting = [model for model in models if not model.evaluated]
            for model in awaiting:
                wanted.get(model.step, set()).add(_hold("awaiting", each, stage))
            if best := best_model([model for model in models if model not in awaiting]):
                wanted.get(best.step, set()).add(_hold("best", each, stage))
        for checkpoint in checkpoints:
            # Holds before releases, so that the trainer never sees a wanted checkpoint unheld.
            for reason in wanted[checkpoint.step]:
                checkpoint.hold(reason)
            for reason in set(checkpoint.holds) - wanted[checkpoint.step]:
                checkpoint.release(reason)
        prune(run.path(stage), TRAINING_STAGES[stage].keep_last(run.recipe))
