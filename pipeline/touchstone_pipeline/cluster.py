"""The stage graph as Slurm jobs. Jobs are named by stage key, so runs that share a stage share its job."""

import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from touchstone_core.errors import UserError
from touchstone_core.models import locate_model
from touchstone_core.progress import say, warn
from touchstone_data_prep.corpus.build import phases
from touchstone_pipeline.graph import TRAINING_STAGES
from touchstone_pipeline.publishing import REPORT_FILE
from touchstone_pipeline.recipe import Recipe
from touchstone_pipeline.run_folder import Run
from touchstone_pipeline.subjects import Subject, pending_subjects
from touchstone_slurm import ClusterProfile, Job, Submission, job_states, submit, write_scripts
from touchstone_slurm.profile import STAGES, Resources

REPORT_JOB = "report"
_HOOK_SECONDS = 2.0
# Which of the profile's resources a stage gets.
_RESOURCES = {"model": "data", "blend": "data", "mix": "data", "export": "eval"}


def profile_of(recipe: Recipe) -> ClusterProfile:
    return recipe.cluster or ClusterProfile()


def _run_profile(run: Run) -> ClusterProfile:
    """With the interpreter that submitted the run wherever the profile leaves the choice to the caller."""
    profile = profile_of(run.recipe)
    stages: dict[Any, Resources] = dict(profile.stages)
    for stage in STAGES:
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
    return [name for name, state in job_states(slurm_folder(home)).items() if state.active]


def refuse_active_jobs(home: Path, why: str) -> None:
    if active := active_jobs(home):
        raise UserError(
            f"{home} has Slurm jobs under way ({', '.join(active[:3])}), {why}. "
            f"Wait for them, or stop them with `touchstone cancel {home}`."
        )


def job_names(run: Run, stage: str) -> list[str]:
    """The jobs that do a stage, in order."""
    id = run.stages[stage].id
    return [f"{id}-{phase.name}" for phase in phases(run.recipe.corpus)] if stage == "corpus" else [id]


def evaluation_job(subject: Subject, after: Sequence[str] = ()) -> Job:
    return Job(
        name=f"{subject.run.stages[subject.evaluation_stage].id}-step-{subject.step}",
        stage="eval",
        arguments=("job", "eval", "--report", str(subject.run.folder), subject.name),
        after_ok=tuple(after),
        before=(REPORT_JOB,),
    )


def graph_jobs(runs: Sequence[Run]) -> list[Job]:
    """The jobs for all that is unfinished, and one that writes the reports however the others end."""
    jobs: dict[str, Job] = {}
    for run in runs:
        for job in _run_jobs(run):
            jobs.setdefault(job.name, job)
    home = runs[0].home
    if not jobs and (home / REPORT_FILE).is_file():
        return []
    report = Job(REPORT_JOB, "report", ("job", "report", str(home)), after_any=tuple(jobs))
    return [*jobs.values(), report]


def _run_jobs(run: Run) -> Iterator[Job]:
    for name, stage in run.stages.items():
        after = tuple(job_names(run, need)[-1] for need in stage.needs if not run.finished(need))
        arguments = ("job", "stage", str(run.folder), stage.id)
        if name == "eval-base":
            if not Subject(run, "base").evaluated:
                yield evaluation_job(Subject(run, "base"), after)
        elif stage.is_evaluation:
            # Training submits evaluations as it goes. This job adds any that it could not know of.
            if after or any(subject.evaluation_stage == name for subject in pending_subjects(run)):
                yield Job(stage.id, "report", arguments, after_ok=after)
        elif run.finished(name):
            continue
        elif name == "corpus":
            for job, phase in zip(job_names(run, name), phases(run.recipe.corpus), strict=True):
                yield Job(job, name, (*arguments, "--phase", phase.name), after_ok=after, array=phase.shards)
                after = (job,)
        else:
            resources = _RESOURCES.get(name, name)
            yield Job(stage.id, resources, arguments, after_ok=after, distributed=name in TRAINING_STAGES)


def write_dry_run(runs: Sequence[Run]) -> list[Path]:
    return write_scripts(graph_jobs(runs), _run_profile(runs[0]), runs[0].home / "dry-run")


def submit_runs(runs: Sequence[Run]) -> list[Submission]:
    home = runs[0].home
    for run in runs:
        _download_judge(run.recipe)
    # While jobs are under way, a completed one is just a finished part of an unfinished stage.
    redo = not active_jobs(home)
    jobs = graph_jobs(runs)
    return submit(jobs, _run_profile(runs[0]), slurm_folder(home), redo_completed=redo) if jobs else []


def _download_judge(recipe: Recipe) -> None:
    """Now, on the login node: compute nodes often have no internet."""
    judge = recipe.eval.judge
    if judge and judge.backend != "api":
        locate_model(judge.model, remote_code=judge.remote_code)


def submit_evaluations(run: Run, stage: str, known: set[str]) -> None:
    """A job for each checkpoint of `stage` that is due and not in `known`, to which it is then added."""
    due = [
        subject for subject in pending_subjects(run) if subject.stage == stage and subject.name not in known
    ]
    if due:
        jobs = [evaluation_job(subject) for subject in due]
        for done in submit(jobs, _run_profile(run), slurm_folder(run.home), redo_completed=True):
            say(f"Evaluation {done.name}: job {done.job_id}, {done.action}")
        known.update(subject.name for subject in due)


@contextmanager
def evaluation_hook(run: Run, stage: str) -> Iterator[None]:
    """Submit an evaluation for each checkpoint that completes during the block. Failing only warns."""
    known: set[str] = set()
    stop = threading.Event()

    def attempt() -> bool:
        try:
            submit_evaluations(run, stage, known)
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
