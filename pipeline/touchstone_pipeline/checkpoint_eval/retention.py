"""Keep checkpoints that await evaluation, and each stage's best, from being deleted.

The arms of a study can share their training and evaluate it differently, so each arm has holds of its own.
The best by settings that no run has any longer keeps its hold: no change of config deletes a model.
"""

from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path

from touchstone_core.store.fingerprint import fingerprint
from touchstone_core.store.locking import exclusive
from touchstone_core.training.checkpoints import complete_checkpoints, prune
from touchstone_eval.results import Results, load_results
from touchstone_pipeline.checkpoint_eval.models import RunModel, all_models, stage_models
from touchstone_pipeline.checkpoint_eval.ranking import OVERALL, VALIDATION, rank
from touchstone_pipeline.run.folder import Run
from touchstone_pipeline.run.graph import evaluation_stage
from touchstone_pipeline.stages.registry import TRAINING_STAGES

_BEST = "best"


def _hold(kind: str, run: Run, stage: str) -> str:
    by = run.recipe.hooks.best_by
    suffix = f"-{fingerprint(by)[:6]}" if kind == _BEST and by != OVERALL else ""
    return f"{kind}-{run.stages[evaluation_stage(stage)].key[:12]}{suffix}"


def initial_holds(run: Run, stage: str) -> list[str]:
    """What a trainer puts on each checkpoint before it counts as complete."""
    sharers = (each for each in run.sharing(stage) if each.recipe.hooks.checkpoints == "all")
    return sorted({_hold("awaiting", each, stage) for each in sharers})


def _best_steps(run: Run, evaluated: list[RunModel], load: Callable[[Path], Results]) -> Iterator[int]:
    by = run.recipe.hooks.best_by
    ranking = rank((model.folder for model in all_models(run)), by, load)
    steps = {model.folder: model.step for model in evaluated}
    # A checkpoint may be the best if its results are lost or being rewritten, or lack the score that the
    # user named, so it is kept.
    for folder, step in steps.items():
        lost = (folder / VALIDATION).is_dir() and folder / VALIDATION not in ranking.scores
        if lost or (by != OVERALL and ranking.scores.get(folder / VALIDATION) is None):
            yield step
    # By new settings, the very best may be a checkpoint that is gone.
    if left := ranking.best(model.folder for model in evaluated if model.checkpoint.complete):
        yield steps[left]
    # A new scorer alone deletes nothing: the former best stays until a new checkpoint beats them all.
    best, former = ranking.best(steps), ranking.best(steps, as_stored=True)
    if best and former and best / VALIDATION in ranking.replaced:
        yield steps[former]


def settle_holds(run: Run, stage: str) -> None:
    """Bring the holds in line with the evaluations so far, then apply the stage's retention rule."""
    if not run.path(stage).is_dir():
        return
    with exclusive(run.path(stage), "retention-lock", wait=True):
        # List them first, so that a checkpoint that completes meanwhile keeps its trainer's holds.
        checkpoints = complete_checkpoints(run.path(stage))
        wanted: dict[int, set[str]] = {checkpoint.step: set() for checkpoint in checkpoints}
        # The arms of a study share many results.
        sharers, load = run.sharing(stage), cache(load_results)
        for each in sharers:
            models = stage_models(each, stage)
            # Check once: a checkpoint whose evaluation ends meanwhile must stay held until it is ranked.
            awaiting = [model for model in models if not model.evaluated]
            for model in awaiting:
                wanted.get(model.step, set()).add(_hold("awaiting", each, stage))
            for step in _best_steps(each, [model for model in models if model not in awaiting], load):
                wanted.get(step, set()).add(_hold(_BEST, each, stage))
        current = {_hold(_BEST, each, stage) for each in sharers}
        for checkpoint in checkpoints:
            # Holds before releases, so that the trainer never sees a wanted checkpoint unheld.
            for reason in wanted[checkpoint.step]:
                checkpoint.hold(reason)
            for reason in set(checkpoint.holds) - wanted[checkpoint.step]:
                if reason in current or not reason.startswith(_BEST):
                    checkpoint.release(reason)
        prune(run.path(stage), TRAINING_STAGES[stage].keep_last(run.recipe))
