"""The stage graph as Slurm jobs. Jobs are named by stage key, so runs that share a stage share its job."""

import sys
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import assert_never

from touchstone_core.errors import UserError
from touchstone_core.formats.summaries import REPORT_FILE
from touchstone_core.models import locate_model
from touchstone_core.progress import listed, say
from touchstone_core.store.locking import is_locked
from touchstone_core.training.checkpoints import complete_checkpoints
from touchstone_core.training.log import planned_steps
from touchstone_core.training.worker import stop_file
from touchstone_pipeline.checkpoint_eval.models import RunModel, pending_models
from touchstone_pipeline.config.recipe import EVALUATION, REPORT, RESOURCE_NAMES, Recipe
from touchstone_pipeline.run.execute import STAGE_LOCK
from touchstone_pipeline.run.folder import Run
from touchstone_pipeline.run.graph import BASE, evaluation_stage
from touchstone_pipeline.run.outputs import refresh
from touchstone_pipeline.stages.record import BuildStage
from touchstone_pipeline.stages.registry import STAGE_TYPES, TRAINING_STAGES
from touchstone_slurm import ClusterProfile, Job, Submission, cancel, job_states, submit, write_scripts
from touchstone_slurm.checks import leaves_room
from touchstone_slurm.profile import Resources

REPORT_JOB = "report"


def profile_of(recipe: Recipe) -> ClusterProfile:
    """With what stages take from other sections, in use or not: the arms of a study share one profile."""
    profile = recipe.cluster or ClusterProfile()
    stages = dict(profile.stages)
    for stage in TRAINING_STAGES.values():
        if stage.resources_like:
            like, own = (stages.get(name, Resources()) for name in (stage.resources_like, stage.resources))
            values = own.model_dump(exclude_none=True) | ({"nodes": 1} if stage.one_node else {})
            stages[stage.resources] = like.model_copy(update=values)
    return profile.model_copy(update={"stages": stages})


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
    allocations = {
        name: profile_of(recipe).resources(each.resources) for name, each in TRAINING_STAGES.items()
    }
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


def graph_jobs(runs: Sequence[Run], *, ask_cluster: bool = False) -> list[Job]:
    """The jobs for all that is unfinished, and one that writes the reports however the others end."""
    home = runs[0].home
    jobs = _distinct(job for run in runs for job in _stage_jobs(run))
    training = [job for job in jobs if job.distributed]
    if training and _evaluates_in_pauses(profile_of(runs[0].recipe), training, ask_cluster):
        due = Job("evaluations", EVALUATION, ("job", "due", str(home)))
        jobs = [replace(job, in_pauses=due) if job.distributed else job for job in jobs]
        jobs += _distinct(job for run in runs for job in _evaluations_after(run, training))
    else:
        jobs += _distinct(job for run in runs for job in _evaluations_beside(run))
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


def _unfinished_needs(run: Run, stage: str) -> tuple[str, ...]:
    return tuple(job_names(run, need)[-1] for need in run.stages[stage].needs if not run.finished(need))


def _stage_job(run: Run, name: str, resources: str) -> Job:
    id = run.stages[name].id
    return Job(id, resources, ("job", "stage", str(run.folder), id), after_ok=_unfinished_needs(run, name))


def _stage_jobs(run: Run) -> Iterator[Job]:
    for name, stage in run.stages.items():
        if stage.is_evaluation or run.finished(name):
            continue
        job = _stage_job(run, name, STAGE_TYPES[name].resources_for(run.recipe))
        if phases := _phases(run, name):
            after = job.after_ok
            for job_name, (phase, shards) in zip(job_names(run, name), phases.items(), strict=True):
                yield Job(
                    job_name, job.stage, (*job.arguments, "--phase", phase), after_ok=after, array=shards
                )
                after = (job_name,)
        else:
            yield replace(job, distributed=name in TRAINING_STAGES)


def _evaluates_in_pauses(profile: ClusterProfile, training: Sequence[Job], ask_cluster: bool) -> bool:
    """Where training fills the cluster, an evaluation's job would start at a requeue and keep it out."""
    match profile.evaluations:
        case "jobs":
            return False
        case "pauses":
            return True
        case "auto":
            sizes = [profile.resources(stage) for stage in {job.stage for job in training}]
            return ask_cluster and not all(leaves_room(size, profile.resources(EVALUATION)) for size in sizes)
        case _:
            assert_never(profile.evaluations)


def _evaluations_beside(run: Run) -> Iterator[Job]:
    base = RunModel(run, BASE)
    if not base.evaluated:
        yield evaluation_job(base, _unfinished_needs(run, base.evaluation_stage))
    yield from (evaluation_job(model) for model in pending_models(run) if model != base)
    for name in map(evaluation_stage, run.recipe.training_stages):
        if _unfinished_needs(run, name):
            # Training submits evaluations as it goes. This job adds any that it could not.
            yield _stage_job(run, name, REPORT)


def _evaluations_after(run: Run, training: Sequence[Job]) -> Iterator[Job]:
    """Jobs that submit what the pauses have left, once no training needs the nodes."""
    due = {model.evaluation_stage for model in pending_models(run)}
    for name, stage in run.stages.items():
        if stage.is_evaluation and (name in due or _unfinished_needs(run, name)):
            yield replace(_stage_job(run, name, REPORT), after_any=tuple(job.name for job in training))


def write_dry_run(runs: Sequence[Run]) -> list[Path]:
    return write_scripts(graph_jobs(runs), _run_profile(runs[0]), runs[0].home / "dry-run")


def submit_runs(runs: Sequence[Run]) -> list[Submission]:
    home = runs[0].home
    for run in runs:
        _download_judge(run.recipe)
        refresh(run)
    # While jobs are under way, a completed one is just a finished part of an unfinished stage.
    redo = not active_jobs(home)
    jobs = graph_jobs(runs, ask_cluster=True)
    return submit(jobs, _run_profile(runs[0]), slurm_folder(home), redo_completed=redo) if jobs else []


def submit_stages(runs: Sequence[Run], stages: Sequence[str]) -> list[Submission]:
    """Only these stages, which must hold all that they need. Nothing is evaluated or reported."""
    home = runs[0].home
    wanted = {name for run in runs for stage in stages for name in job_names(run, stage)}
    jobs = _distinct(job for run in runs for job in _stage_jobs(run) if job.name in wanted)
    redo = not active_jobs(home)
    return submit(jobs, _run_profile(runs[0]), slurm_folder(home), redo_completed=redo) if jobs else []


def cancel_runs(runs: Sequence[Run], *, save: bool) -> list[str]:
    """Training is asked to save first: Slurm's grace period is shorter than a large model's step."""
    folder = slurm_folder(runs[0].home)

    def training() -> set[Path]:
        running = {name for name, job in job_states(folder).items() if job.state == "running"}
        stages = {run.path(name) for run in runs for name in run.recipe.training_stages}
        return {
            stage
            for stage in stages
            if stage.name in running and planned_steps(stage) and is_locked(stage, STAGE_LOCK)
        }

    saving = {stage: complete_checkpoints(stage)[-1:] for stage in training()} if save else {}
    for stage in saving:
        say(f"Waiting for {stage.name} to save a checkpoint. --now does not wait.")
    deadline = time.monotonic() + profile_of(runs[0].recipe).signal_seconds
    while saving and time.monotonic() < deadline:
        # Asked again each time, because a trainer that is only starting clears the request.
        for stage in saving:
            stop_file(stage).touch()
        time.sleep(2)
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
    if judge and judge.runs_on.local:
        locate_model(judge.model, remote_code=judge.remote_code)


def submit_evaluations(runs: Sequence[Run], stage: str, known: set[str]) -> None:
    """Submit a job for each due checkpoint of `stage`, unless its name is in `known`, and add it there."""
    due = (evaluation_job(each) for run in runs for each in pending_models(run) if each.stage == stage)
    if jobs := _distinct(job for job in due if job.name not in known):
        for done in submit(jobs, _run_profile(runs[0]), slurm_folder(runs[0].home), redo_completed=True):
            say(f"Evaluation {done.name}: job {done.job_id}, {done.action}")
        known.update(job.name for job in jobs)
