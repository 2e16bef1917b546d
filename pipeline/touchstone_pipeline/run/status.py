"""Where each stage of a run stands, from its folder and from Slurm."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from touchstone_core.formats.summaries import REPORT_FILE
from touchstone_core.store.locking import is_locked
from touchstone_core.training.log import read_log
from touchstone_data_prep.hub.download import LISTINGS
from touchstone_pipeline.checkpoint_eval.models import all_models
from touchstone_pipeline.executors.slurm import REPORT_JOB, evaluation_job, job_names, slurm_folder
from touchstone_pipeline.mixture.proxies import COMMON_STAGES, OWN_STAGES, is_proxy
from touchstone_pipeline.run.execute import STAGE_LOCK
from touchstone_pipeline.run.folder import Run
from touchstone_slurm import JobState, job_states


@dataclass
class StageStatus:
    run: str
    stage: str
    # completed, running, pending, failed, cancelled, unknown; without a job also stopped or not started.
    state: str
    job: str | None = None
    detail: str | None = None
    step: int | None = None
    total_steps: int | None = None
    loss: float | None = None
    reward: float | None = None
    seconds_left: float | None = None
    log: str | None = None


def statuses(runs: Sequence[Run], folder: Path) -> list[StageStatus]:
    jobs = job_states(slurm_folder(runs[0].home))
    found = [status for run in runs for status in _run_statuses(run, jobs)]
    reported = (folder / REPORT_FILE).is_file() and all(status.state == "completed" for status in found)
    state = "completed" if reported else "not started"
    owner = runs[0].recipe.name if len(runs) == 1 else "study"
    found.append(_with_job(StageStatus(owner, "report", state), jobs.get(REPORT_JOB)))
    if is_proxy(runs[0].recipe):
        # Its other stages never run, and must not look like work left to do.
        return [
            each
            for each in found
            if each.stage in (*COMMON_STAGES, *OWN_STAGES) or each.state != "not started"
        ]
    return found


def _run_statuses(run: Run, jobs: dict[str, JobState]) -> Iterator[StageStatus]:
    for name, stage in run.stages.items():
        if stage.is_evaluation:
            continue
        state = _local_state(run.finished(name), run.path(name), STAGE_LOCK)
        status = StageStatus(
            run.recipe.name, name, state, log=_existing(run.path(name) / "logs" / "node-0.log")
        )
        own = [jobs[job] for job in job_names(run, name) if job in jobs]
        _with_job(status, next((job for job in own if job.state != "completed"), own[-1] if own else None))
        total, records = read_log(run.path(name))
        if last := next((record for record in reversed(records) if record.loss is not None), None):
            status.step, status.total_steps, status.loss = last.step, total, last.loss
            status.reward = last.reward
            status.seconds_left = None if status.state == "completed" else last.seconds_left
        yield status
    for model in all_models(run):
        state = _local_state(model.evaluated, model.folder, "lock")
        status = StageStatus(
            run.recipe.name, f"eval {model.name}", state, log=_existing(run.folder / "logs" / "eval.log")
        )
        yield _with_job(status, jobs.get(evaluation_job(model).name))


def _local_state(finished: bool, folder: Path, lock: str) -> str:
    if finished:
        return "completed"
    if not folder.is_dir() or list(folder.iterdir()) == [folder / LISTINGS]:
        return "not started"
    return "running" if is_locked(folder, lock) else "stopped"


def _with_job(status: StageStatus, job: JobState | None) -> StageStatus:
    """The folder says whether a stage is finished. If it is not, Slurm says why."""
    if job:
        status.job, status.log = str(job.job_id), str(job.log)
        if status.state not in ("completed", "running") and job.state != "completed":
            status.state, status.detail = job.state, job.detail or None
    return status


def _existing(path: Path) -> str | None:
    return str(path) if path.exists() else None
