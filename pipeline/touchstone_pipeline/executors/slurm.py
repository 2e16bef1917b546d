"""The stage graph as Slurm jobs. Jobs are named by stage key, so runs that share a stage share its job."""

import sys
import threading
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from touchstone_core.errors import UserError
from touchstone_core.formats.summaries import REPORT_FILE
from touchstone_core.models import locate_model
from touchstone_core.progress import listed, say, warn
from touchstone_core.training.checkpoints import complete_checkpoints
from touchstone_core.training.log import planned_steps
from touchstone_core.training.worker import stop_file
from touchstone_pipeline.checkpoint_eval.models import RunModel, pending_models
from touchstone_pipeline.config.recipe import EVALUATION, REPORT, RESOURCE_NAMES, Recipe
from touchstone_pipeline.run.folder import Run
from touchstone_pipeline.run.graph import BASE, evaluation_stage
from touchstone_pipeline.run.outputs import refresh
from touchstone_pipeline.stages.table import STAGE_TYPES, TRAINING_STAGES
from touchstone_pipeline.stages.types import (
    BuildStage,
)
from touchstone_slurm import ClusterProfile, Job, Submission, cancel, job_states, submit, write_scripts
from touchstone_slurm.profile import Resources

REPORT_JOB = "report"
_HOOK_SECONDS = 2.0


def profile_of(recipe: Recipe) -> ClusterProfile:
    return recipe.cluster or ClusterProfile()


def _run_profile(run: Run) -> ClusterProfile:
    """With the interpreter that submitted the run wherever the profile leaves the choice to the caller."""
    profile = profile_of(run.recipe)
    stages: dict[str, Resources] = dict(profile.stages)
    for stage in RESOURCE_NAMES:
        own = stages.get(stage, Resources())
        named = own.python or stages.get("default", Resources()).python
        if not named and profile.resources(stage).python == sys.executable:
            stages[stage] = own.model_copy(update={"python": run.record.python})
    return profile.model_copy(update={"stages": stages})


def cluster_world_sizes(recipe: Recipe) -> dict[str, int]:
    allocations = {stage: profile_of(recipe).resources(stage) for stage in TRAINING_STAGES}
    return {stage: given.nodes * given.processes_per_node for stage, given in allocations.items()}


def slurm_folder(home: Path) -> Path:
    return home / "slurm"


def active_jobs(home: Path) -> list[str]:
    return [name for name, state in job_states(slurm_folder(home), certain=True).items() if state.active]


def refuse_active_jobs(home: Path, why: str) -> None:
    if active := active_jobs(home):
        raise UserError(
            f"{home} has Slurm jobs under way ({listed(active, 3)}), {why}. "
            f"Wait for them, or stop them with `touchstone cancel {home}`."
        )


def job_names(run: Run, stage: str) -> list[str]:
    """The jobs that do a stage, in order."""
    id = run.stages[stage].id
    return [f"{id}-{phase}" for phase in _phases(run, stage)] or [id]


def _phases(run: Run, stage: str) -> Mapping[str, int]:
    kind = STAGE_TYPES[stage]
    return kind.phases(run.recipe) if isinstance(kind, BuildStage) else {}


def evaluation_job(model: RunModel, after: Sequence[str] = ()) -> Job:
    return Job(
        name=f"{model.run.stages[model.evaluation_stage].id}-step-{model.step}",
        stage=EVALUATION,
        arguments=("job", "eval", "--report", str(model.run.folder), model.name),
        after_ok=tuple(after),
        before=(REPORT_JOB,),
    )


def graph_jobs(runs: Sequence[Run]) -> list[Job]:
    """The jobs for all that is unfinished, and one that writes the reports however the others end."""
    jobs = _distinct(job for run in runs for job in _run_jobs(run))
    home = runs[0].home
    if not jobs and all((folder / REPORT_FILE).is_file() for folder in (home, *(run.folder for run in runs))):
        return []
    after = tuple(job.name for job in jobs)
    return [*jobs, Job(REPORT_JOB, REPORT, ("job", "report", str(home)), after_any=after)]


def _distinct(jobs: Iterable[Job]) -> list[Job]:
    """Of the runs that share a job, the first does it."""
    first: dict[str, Job] = {}
    for job in jobs:
        first.setdefault(job.name, job)
    return list(first.values())


def _run_jobs(run: Run) -> Iterator[Job]:
    for name, stage in run.stages.items():
        after = tuple(job_names(run, need)[-1] for need in stage.needs if not run.finished(need))
        arguments = ("job", "stage", str(run.folder), stage.id)
        if name == evaluation_stage(BASE):
            if not RunModel(run, BASE).evaluated:
                yield evaluation_job(RunModel(run, BASE), after)
        elif stage.is_evaluation:
            yield from (evaluation_job(each) for each in pending_models(run) if each.evaluation_stage == name)
            if after:
                # Training submits evaluations as it goes. This job adds any that it could not.
                yield Job(stage.id, REPORT, arguments, after_ok=after)
        elif run.finished(name):
            continue
        elif phases := _phases(run, name):
            resources = STAGE_TYPES[name].resources
            for job, (phase, shards) in zip(job_names(run, name), phases.items(), strict=True):
                yield Job(job, resources, (*arguments, "--phase", phase), after_ok=after, array=shards)
                after = (job,)
        else:
            resources = STAGE_TYPES[name].resources
            yield Job(stage.id, resources, arguments, after_ok=after, distributed=name in TRAINING_STAGES)


def write_dry_run(runs: Sequence[Run]) -> list[Path]:
    return write_scripts(graph_jobs(runs), _run_profile(runs[0]), runs[0].home / "dry-run")


def submit_runs(runs: Sequence[Run]) -> list[Submission]:
    home = runs[0].home
    for run in runs:
        _download_judge(run.recipe)
        refresh(run)
    # While jobs are under way, a completed one is just a finished part of an unfinished stage.
    redo = not active_jobs(home)
    jobs = graph_jobs(runs)
    return submit(jobs, _run_profile(runs[0]), slurm_folder(home), redo_completed=redo) if jobs else []


def cancel_runs(runs: Sequence[Run], *, save: bool) -> list[str]:
    """Training is asked to save first: Slurm's grace period is shorter than a large model's step."""
    folder = slurm_folder(runs[0].home)

    def training() -> set[Path]:
        running = {name for name, job in job_states(folder).items() if job.state == "running"}
        stages = {run.path(name) for run in runs for name in run.recipe.training_stages}
        return {stage for stage in stages if stage.name in running and planned_steps(stage)}

    saving = {stage: complete_checkpoints(stage)[-1:] for stage in training()} if save else {}
    for stage in saving:
        stop_file(stage).touch()
        say(f"Waiting for {stage.name} to save a checkpoint. --now does not wait.")
    deadline = time.monotonic() + profile_of(runs[0].recipe).signal_seconds
    while saving and time.monotonic() < deadline:
        time.sleep(_HOOK_SECONDS)
        going = training()
        saving = {
            stage: last
            for stage, last in saving.items()
            if stage in going and complete_checkpoints(stage)[-1:] == last
        }
    return cancel(folder)


def _download_judge(recipe: Recipe) -> None:
    """Now, on the login node: compute nodes often have no internet."""
    judge = recipe.eval.judge
    if judge and judge.backend != "api":
        locate_model(judge.model, remote_code=judge.remote_code)


def submit_evaluations(runs: Sequence[Run], stage: str, known: set[str]) -> None:
    """Submit a job for each due checkpoint of `stage`, unless its name is in `known`, and add it there."""
    due = (evaluation_job(each) for run in runs for each in pending_models(run) if each.stage == stage)
    if jobs := _distinct(job for job in due if job.name not in known):
        for done in submit(jobs, _run_profile(runs[0]), slurm_folder(runs[0].home), redo_completed=True):
            say(f"Evaluation {done.name}: job {done.job_id}, {done.action}")
        known.update(job.name for job in jobs)


@contextmanager
def evaluation_hook(run: Run, stage: str) -> Iterator[None]:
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
        while not stop.wait(_HOOK_SECONDS if attempt() else 60):
            pass

    thread = threading.Thread(target=follow, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
        attempt()
