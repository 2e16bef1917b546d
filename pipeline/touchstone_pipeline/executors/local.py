"""Run the stage graph on this machine."""

import os
import traceback
from collections.abc import Sequence
from contextlib import nullcontext
from itertools import takewhile
from pathlib import Path

from touchstone_core.errors import StageFailed, TouchstoneError, UserError
from touchstone_core.formats.summaries import RunSummary
from touchstone_core.processes import SHARED_CORES
from touchstone_core.progress import say
from touchstone_pipeline.checkpoint_eval.background import EvaluationQueue
from touchstone_pipeline.checkpoint_eval.models import pending_models
from touchstone_pipeline.checkpoint_eval.retention import settle_holds
from touchstone_pipeline.config.recipe import EVALUATION
from touchstone_pipeline.config.study import publish_study
from touchstone_pipeline.executors.machine import interpreter, local_launch, spare_gpus, visible_gpus
from touchstone_pipeline.run.execute import run_stage
from touchstone_pipeline.run.folder import Run, is_study
from touchstone_pipeline.run.outputs import link_outputs, publish, refresh
from touchstone_pipeline.run.wandb_log import tracked_training
from touchstone_pipeline.stages.registry import STAGE_TYPES, TRAINING_STAGES

# The stages before any training.
_DATA_STAGES = tuple(takewhile(lambda name: name not in TRAINING_STAGES, STAGE_TYPES))


def run_locally(runs: Sequence[Run]) -> list[RunSummary]:
    """All data first, so that its faults show early. A failed evaluation is raised when all else is done."""
    for run in runs:
        refresh(run)
        run_stages(run, [name for name in run.stages if name in _DATA_STAGES])
    queues, summaries = [], []
    for number, run in enumerate(runs, start=1):
        if len(runs) > 1:
            say(f"Run {number} of {len(runs)}: {run.recipe.name}")
        queues.append(_train_and_evaluate(run))
        summaries.append(publish(run))
    if is_study(runs[0].home):
        publish_study(runs[0].home)
    for queue in queues:
        queue.raise_for_failures()
    return summaries


def _train_and_evaluate(run: Run) -> EvaluationQueue:
    work = [
        name for name, stage in run.stages.items() if name not in _DATA_STAGES and not stage.is_evaluation
    ]
    queue = _evaluation_queue(run)
    # An evaluation on a GPU that is training could make the training run out of memory.
    if not visible_gpus() or spare_gpus(run.recipe.local):
        with queue.in_background():
            run_stages(run, work)
    else:
        say("Training takes every GPU (see local.gpus), so checkpoints are evaluated after their stage.")
        for name in work:
            queue.drain()
            run_stages(run, [name])
    queue.drain()
    for stage in run.recipe.training_stages:
        settle_holds(run, stage)
    return queue


def run_alone(run: Run, stage: str) -> None:
    """One training stage and the data that it needs: no other training, and no evaluation."""
    for earlier in run.recipe.training_through(stage)[:-1]:
        if not run.finished(earlier.name):
            raise UserError(
                f"{earlier.title} has not finished in {run.folder}. Run `touchstone {earlier.name}` first, "
                f"or go without it by --set {earlier.name}=null."
            )
    wanted = {stage}
    for name in reversed(run.stages):
        if name in wanted:
            wanted.update(run.stages[name].needs)
    run_stages(run, [name for name in run.stages if name in wanted])
    refresh(run)


def run_stages(run: Run, names: Sequence[str]) -> None:
    for name in names:
        if run.finished(name):
            say(f"[{name}] already done")
            continue
        say(f"[{name}] running")
        run.path(name).mkdir(parents=True, exist_ok=True)
        link_outputs(run)
        with tracked_training(run, name) if name in TRAINING_STAGES else nullcontext():
            _run_reporting_failure(run, name)
    link_outputs(run)


def _run_reporting_failure(run: Run, name: str) -> None:
    try:
        run_stage(run, name, local_launch(run.recipe, name))
    except (TouchstoneError, OSError):
        raise
    except Exception as error:
        raise StageFailed(name, f"{type(error).__name__}: {error}", _log_traceback(run.path(name))) from error


def _log_traceback(stage: Path) -> Path:
    log = stage / "logs" / "failure.log"
    log.parent.mkdir(exist_ok=True)
    with log.open("a") as file:
        traceback.print_exc(file=file)
    return log


def _evaluation_queue(run: Run) -> EvaluationQueue:
    python = interpreter(run.recipe.local, EVALUATION)
    spare = spare_gpus(run.recipe.local)
    environment = {"CUDA_VISIBLE_DEVICES": ",".join(spare)} if spare else {}
    return EvaluationQueue(
        pending=lambda: [model.name for model in pending_models(run)],
        command=[python, "-m", "touchstone_pipeline", "job", "eval", str(run.folder)],
        log=run.folder / "logs" / "eval.log",
        attempts=run.recipe.hooks.attempts,
        environment={**SHARED_CORES, **os.environ, **environment},
    )
