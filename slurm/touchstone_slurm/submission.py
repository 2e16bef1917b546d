"""Submit jobs so that nothing starts twice, and cancel them."""

import hashlib
import re
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from touchstone_core.errors import UserError
from touchstone_core.progress import warn
from touchstone_core.store.locking import exclusive
from touchstone_slurm.checks import check_profile
from touchstone_slurm.client import SlurmError, sbatch, slurm
from touchstone_slurm.job import Job, JobFiles, in_order
from touchstone_slurm.ledger import Entry, JobLedger
from touchstone_slurm.profile import ClusterProfile
from touchstone_slurm.scripts import write_scripts
from touchstone_slurm.states import JobState, Queue, read_queue, states_from

_ENDING_SECONDS = 180


@dataclass(frozen=True)
class Submission:
    name: str
    job_id: str
    action: Literal["submitted", "queued", "completed"]


def submit(
    jobs: Sequence[Job], profile: ClusterProfile, folder: Path, *, redo_completed: bool = False
) -> list[Submission]:
    """Submit the jobs that are neither queued nor completed, and again those that wait for one of them.

    `redo_completed` is for a caller who knows that the work of every job given is still to be done.
    """
    jobs = in_order(jobs)
    with exclusive(folder, "submit", wait=True):
        ledger = JobLedger.of(folder)
        for job in jobs:
            ledger.jobs.setdefault(job.name, _entry(job))
        involved = {name for job in jobs for name in (job.name, *job.after_ok, *job.after_any)}
        if unknown := involved - ledger.jobs.keys():
            raise ValueError(f"Jobs wait for {sorted(unknown)}, which were never submitted")
        # A job that is ending may be done, cancelled or about to be requeued. Only waiting tells.
        queue = _settled_queue(folder, ledger, involved)
        states = states_from(folder, ledger, queue, ask_accounting=False)
        fresh = _to_submit(jobs, ledger, states, redo_completed)
        if fresh:
            for warning in check_profile(profile, fresh):
                warn(warning)
            write_scripts(fresh, profile, folder)
            _scancel([states[job.name] for job in fresh if states[job.name].active])
        live = {name: state.job_id for name, state in states.items() if state.active and state.job_id}
        for name, job_id in live.items():
            ledger.jobs[name].job_id = job_id
        for job in fresh:
            live[job.name] = _submit(job, profile, folder, ledger, live)
            for later in job.before:
                if later in live and all(later != other.name for other in fresh):
                    _make_wait(folder, later, live[job.name])
        ledger.store(folder)
    return [
        Submission(
            job.name,
            ledger.jobs[job.name].job_id or "",
            "submitted" if job in fresh else "queued" if job.name in live else "completed",
        )
        for job in jobs
    ]


def cancel(folder: Path) -> list[str]:
    """Stop this folder's jobs and wait until they are gone. Returns their names."""
    if not JobLedger.of(folder).jobs:
        return []
    stopped: dict[str, None] = {}
    with exclusive(folder, "submit", wait=True):
        ledger = JobLedger.of(folder)
        queue = read_queue(folder, ledger.jobs)
        # A job can requeue itself just as it is cancelled, so look again.
        for _ in range(5):
            states = states_from(folder, ledger, queue, ask_accounting=False)
            active = [state for state in states.values() if state.active]
            if not active:
                return list(stopped)
            _scancel(active)
            for state in active:
                ledger.jobs[state.name].job_id = state.job_id
                ledger.jobs[state.name].cancelled = True
                stopped[state.name] = None
            ledger.store(folder)
            queue = _settled_queue(folder, ledger, ledger.jobs)
    ids = " ".join(str(state.job_id) for state in active)
    raise SlurmError(f"Slurm has not stopped jobs {ids}. Only their owner can: try `scancel {ids}`.")


def _entry(job: Job) -> Entry:
    work = repr(([*map(str, job.arguments)], [*map(str, job.command)], job.array))
    return Entry(
        stage=job.stage,
        work=hashlib.sha256(work.encode()).hexdigest()[:16],
        array=job.array,
        after_ok=list(job.after_ok),
        before=list(job.before),
    )


def _waits_for_end(job: Job, ledger: JobLedger) -> list[str]:
    return [*job.after_any, *(name for name, entry in ledger.jobs.items() if job.name in entry.before)]


def _to_submit(
    jobs: list[Job], ledger: JobLedger, states: dict[str, JobState], redo_completed: bool
) -> list[Job]:
    fresh: dict[str, Job] = {}
    for job in jobs:
        state = states[job.name].state
        outdated = not fresh.keys().isdisjoint([*job.after_ok, *_waits_for_end(job, ledger)])
        changed = ledger.jobs[job.name].work != _entry(job).work
        if state == "running" and changed:
            raise UserError(f"Job {job.name} is running with another command. Cancel it, or wait for it.")
        kept = state == "pending" or (state == "completed" and not redo_completed)
        if state == "running" or (kept and not outdated and not changed):
            continue
        for name in job.after_ok:
            if name not in fresh and not states[name].active and states[name].state != "completed":
                raise UserError(f"Job {job.name} needs job {name}, which did not succeed. Submit both.")
        fresh[job.name] = job
    return list(fresh.values())


def _submit(job: Job, profile: ClusterProfile, folder: Path, ledger: JobLedger, live: dict[str, str]) -> str:
    files = JobFiles(folder, job.name)
    for note in files.state.iterdir():
        note.unlink()
    ledger.jobs[job.name] = entry = _entry(job)
    ledger.store(folder)
    # Slurm refuses a dependency on a job that it has forgotten, so only live ones are named.
    kinds = {"afterok": job.after_ok, "afterany": _waits_for_end(job, ledger)}
    waits = [f"{kind}:{live[name]}" for kind, names in kinds.items() for name in names if name in live]
    options = [f"--dependency={','.join(waits)}"] if waits else []
    answer = sbatch(files.script, profile, job.stage, "--parsable", *options)
    # Clusters add lines of their own, and their name after a semicolon.
    ids = re.findall(r"^(\d+)(?:;\S+)?$", answer, re.MULTILINE)
    if not ids:
        raise SlurmError(f"sbatch named no job id for {files.script}: {answer}")
    entry.job_id = job_id = str(ids[-1])
    ledger.store(folder)
    return job_id


def _make_wait(folder: Path, name: str, job_id: str) -> None:
    """Add to the dependencies of a job that has not begun."""
    waiting = [row for row in read_queue(folder, [name])[name] if row.state == "pending"]
    if not waiting:
        warn(f"Job {name} has begun, and cannot wait for job {job_id}. Submit it again afterwards.")
        return
    waits = [*re.findall(r"after\w+:\d+", waiting[0].dependencies), f"afterany:{job_id}"]
    try:
        slurm("scontrol", "update", f"JobId={waiting[0].job_id}", f"Dependency={','.join(waits)}")
    except SlurmError as error:
        warn(f"Job {name} will not wait for job {job_id}, so submit it again afterwards. {error}")


def _scancel(states: list[JobState]) -> None:
    # Waiting jobs go first, and the latest of them first: the end of a job would release those behind it.
    for state in sorted(states, key=lambda state: (state.state == "running", -int(state.job_id or 0))):
        # The job may have ended by itself meanwhile.
        with suppress(SlurmError):
            slurm("scancel", str(state.job_id))


def _settled_queue(folder: Path, ledger: JobLedger, names: Collection[str]) -> Queue:
    """The queue, once none of `names` is in the middle of ending."""
    deadline = time.monotonic() + _ENDING_SECONDS
    pause = 0.2
    while True:
        queue = read_queue(folder, ledger.jobs)
        ending = [
            name for name in names if {row.slurm_state for row in queue[name] if row.active} == {"COMPLETING"}
        ]
        if not ending:
            return queue
        if time.monotonic() > deadline:
            raise SlurmError(f"Slurm is still ending job {ending[0]}. Try again when it has left the queue.")
        time.sleep(pause)
        pause = min(pause * 1.5, 5)
