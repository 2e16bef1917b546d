"""What runs inside a Slurm job."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from pathlib import Path

from touchstone_core.errors import UserError
from touchstone_core.models import read_model_shape
from touchstone_core.progress import say, warn
from touchstone_core.store.locking import Busy, exclusive, is_locked
from touchstone_core.training.checkpoints import complete_checkpoints
from touchstone_core.training.launch import Launch
from touchstone_pipeline.checkpoint_eval.evaluate import evaluate_by_name
from touchstone_pipeline.checkpoint_eval.models import all_models, pending_models
from touchstone_pipeline.checkpoint_eval.retention import settle_holds
from touchstone_pipeline.config.study import publish_study
from touchstone_pipeline.executors.slurm import profile_of, submit_evaluations
from touchstone_pipeline.run.execute import run_stage, run_stage_shard
from touchstone_pipeline.run.folder import Run, is_study, runs_in
from touchstone_pipeline.run.graph import evaluation_stage
from touchstone_pipeline.run.outputs import link_outputs, publish
from touchstone_pipeline.run.wandb_log import tracked_training
from touchstone_pipeline.stages.base_model import TOY_PARAMETERS
from touchstone_pipeline.stages.registry import TRAINING_STAGES
from touchstone_slurm import array_index, launch_from_environment
from touchstone_slurm.attempt import job_pauses, noting_progress, stopping_in_time


def stage_job(folder: Path, stage_id: str, phase: str | None) -> None:
    run = Run.open(folder)
    stage = next((stage for stage in run.stages.values() if stage.id == stage_id), None)
    if stage is None:
        raise UserError(
            f"{folder} no longer has a stage {stage_id}. Use `touchstone submit` to make new jobs."
        )
    if phase:
        run_stage_shard(run, stage.name, phase, array_index() or 0)
    elif stage.is_evaluation:
        submit_evaluations([run], stage.name.removeprefix(evaluation_stage("")), known=set())
    elif stage.name in TRAINING_STAGES:
        _train(run, stage.name)
    else:
        run_stage(run, stage.name, Launch())


def _train(run: Run, stage: str) -> None:
    launch, profile = launch_from_environment() or Launch(), profile_of(run.recipe)
    resources = TRAINING_STAGES[stage].resources
    if profile.resources(resources).gpus_per_node:
        launch = replace(launch, needs_gpu=read_model_shape(run.base_model()).parameters > TOY_PARAMETERS)
    if launch.node_rank:
        run_stage(run, stage, launch)
        return
    folder = run.path(stage)
    folder.mkdir(parents=True, exist_ok=True)
    link_outputs(run)
    with (
        noting_progress(lambda: _saved_step(folder)),
        stopping_in_time(folder, profile.stop_margin(resources), _evaluation_is_due(run, stage)),
        nullcontext() if job_pauses() else _submitting_evaluations(run, stage),
        tracked_training(run, stage),
    ):
        run_stage(run, stage, launch)


def _saved_step(stage: Path) -> int:
    return max((checkpoint.step for checkpoint in complete_checkpoints(stage)), default=0)


def _evaluation_is_due(run: Run, stage: str) -> Callable[[], bool]:
    """Looks after each new save, so that a requeued job trains first."""
    seen = _saved_step(run.path(stage))

    def is_due() -> bool:
        nonlocal seen
        before, seen = seen, _saved_step(run.path(stage))
        return before < seen < run.final_step(stage) and any(map(pending_models, runs_in(run.home)))

    return is_due


@contextmanager
def _submitting_evaluations(run: Run, stage: str) -> Iterator[None]:
    """Submit an evaluation for each checkpoint that completes during the block. Failing only warns."""
    known: set[str] = set()
    runs, stop = run.sharing(stage), threading.Event()

    def attempt() -> bool:
        try:
            submit_evaluations(runs, stage, known)
        except Exception as error:
            warn(f"Could not submit an evaluation, and will try again: {error}")
            return False
        return True

    def follow() -> None:
        while not stop.wait(2 if attempt() else 60):
            pass

    thread = threading.Thread(target=follow, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
        attempt()


def evaluate_and_report(run: Run, names: Sequence[str]) -> None:
    """Its progress is in the journals, to which replies are added as they come."""
    folders = [model.folder for model in all_models(run) if model.name in names]
    with noting_progress(
        lambda: sum(file.stat().st_size for each in folders for file in each.rglob("*.jsonl"))
    ):
        for name in names:
            evaluate_by_name(run, name)
    publish(run)


def evaluate_due(home: Path) -> None:
    """On every node of a training job that has paused. Each takes the models that no other has taken."""
    for run in runs_in(home):
        evaluated = False
        for model in pending_models(run):
            with suppress(Busy), exclusive(model.folder, "claim"):
                # A job that was submitted earlier may be at it, and training must not wait for that.
                if model.evaluated or is_locked(model.folder):
                    continue
                say(f"Evaluating {model.name}")
                try:
                    evaluate_by_name(run, model.name)
                    evaluated = True
                except Exception as error:
                    warn(f"Evaluating {model.name} failed, and is tried again later: {error}")
        if evaluated:
            publish(run)


def report_job(home: Path) -> None:
    summaries = []
    for run in runs_in(home):
        for stage in run.recipe.training_stages:
            settle_holds(run, stage)
        summaries.append(publish(run))
    if is_study(home):
        publish_study(home)
    if not all(summary.finished for summary in summaries):
        raise UserError(
            f"The report shows unfinished work. `touchstone status {home}` names the job that failed and "
            "its log; submitting again goes on from there."
        )
