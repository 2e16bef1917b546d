"""What became of each job: from the queue, then the notes that the scripts leave, then accounting."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from touchstone_core.progress import warn
from touchstone_slurm import units
from touchstone_slurm.client import NoSlurm, SlurmError, table
from touchstone_slurm.job import JobFiles
from touchstone_slurm.ledger import Entry, JobLedger

State = Literal["running", "pending", "failed", "cancelled", "unknown", "completed"]
# An array is in the first of these states that any of its tasks is in.
_PRECEDENCE: list[State] = ["running", "pending", "failed", "cancelled", "unknown", "completed"]
_STATES: dict[str, State] = {
    "COMPLETED": "completed",
    "CANCELLED": "cancelled",
    **dict.fromkeys(["FAILED", "TIMEOUT", "OUT_OF_MEMORY", "NODE_FAIL", "BOOT_FAIL"], "failed"),
    **dict.fromkeys(["PREEMPTED", "DEADLINE", "REVOKED"], "failed"),
    **dict.fromkeys(["PENDING", "REQUEUED", "REQUEUE_HOLD", "REQUEUE_FED", "RESV_DEL_HOLD"], "pending"),
}
_DEPENDENCY_FAILED = "a job that it waited for did not succeed"


@dataclass(frozen=True)
class JobState:
    name: str
    stage: str
    job_id: str | None
    state: State
    detail: str
    log: Path
    # Until the time limit, while the job runs.
    seconds_left: int | None = None

    @property
    def active(self) -> bool:
        return self.state in ("pending", "running")


class QueueRow(NamedTuple):
    """A job, or one task of an array, as squeue shows it."""

    job_id: str
    task: str
    slurm_state: str
    time_left: str
    dependencies: str
    reason: str

    @property
    def state(self) -> State:
        # A state that we do not know counts as alive, so that nothing is started twice.
        return _STATES.get(self.slurm_state, "running")

    @property
    def active(self) -> bool:
        return self.state in ("pending", "running")


class _Task(NamedTuple):
    state: State
    detail: str = ""
    seconds_left: int | None = None


Queue = dict[str, list[QueueRow]]


def read_queue(folder: Path, names: Collection[str]) -> Queue:
    """What Slurm still knows of these jobs, by name."""
    ours = {JobFiles(folder, name).slurm_name: name for name in names}
    queue: Queue = {name: [] for name in names}
    options = ["--noheader", "--all", "--array", "--states=all", "--format=%j|%F|%K|%T|%L|%E|%r"]
    slurm_names = list(ours)
    for start in range(0, len(slurm_names), 500):
        for name, *row in table("squeue", *options, f"--name={','.join(slurm_names[start : start + 500])}"):
            if name in ours:
                queue[ours[name]].append(QueueRow(*row[:6]))
    return queue


def job_states(folder: Path, *, certain: bool = False) -> dict[str, JobState]:
    """With `certain`, a controller that does not answer is an error. Else the scripts' notes serve."""
    ledger = JobLedger.of(folder)
    try:
        queue = read_queue(folder, ledger.jobs)
    except (NoSlurm, SlurmError) as error:
        if certain and not isinstance(error, NoSlurm):
            raise
        cause = "this machine has no Slurm" if isinstance(error, NoSlurm) else error
        warn(f"Only jobs that have ended are known: {cause}")
        return states_from(folder, ledger, {}, ask_accounting=False)
    return states_from(folder, ledger, queue)


def states_from(
    folder: Path, ledger: JobLedger, queue: Queue, *, ask_accounting: bool = True
) -> dict[str, JobState]:
    ids = {name: _job_id(entry, queue.get(name, [])) for name, entry in ledger.jobs.items()}
    tasks = {
        name: _merged(_noted(JobFiles(folder, name)), _queued(queue.get(name, []), ids[name]))
        for name in ledger.jobs
    }
    forgotten = {
        (job_id, JobFiles(folder, name).slurm_name): name
        for name, entry in ledger.jobs.items()
        if (job_id := ids[name]) and len(tasks[name]) < max(entry.array, 1) and not entry.cancelled
    }
    if forgotten and ask_accounting:
        for name, accounted in _accounted(forgotten).items():
            tasks[name] = accounted | tasks[name]
    states: dict[str, JobState] = {}
    for name, entry in ledger.jobs.items():
        missing = _inferred(entry, states)
        each = [tasks[name].get(index, missing) for index in range(max(entry.array, 1))]
        index, task = min(enumerate(each), key=lambda pair: _PRECEDENCE.index(pair[1].state))
        counts = Counter(task.state for task in each)
        tally = ", ".join(f"{counts[state]} {state}" for state in _PRECEDENCE if counts[state])
        detail = "; ".join(filter(None, [tally if entry.array else "", task.detail]))
        log = JobFiles(folder, name).log(index if entry.array else None)
        states[name] = JobState(name, entry.stage, ids[name], task.state, detail, log, task.seconds_left)
    return states


def _job_id(entry: Entry, rows: list[QueueRow]) -> str | None:
    """A live job of that name is the one, even if the ledger never heard its id."""
    return next((row.job_id for row in rows if row.active), entry.job_id)


def _queued(rows: list[QueueRow], job_id: str | None) -> dict[int, _Task]:
    tasks: dict[int, _Task] = {}
    for row in rows:
        if row.job_id == job_id:
            detail = "" if row.reason == "None" else row.reason
            if row.state == "cancelled" and row.reason.startswith("Dependency"):
                detail = _DEPENDENCY_FAILED if row.reason != "Dependency" else ""
            elif row.state == "failed":
                detail = _words(row.slurm_state)
            left = units.seconds(row.time_left) if row.slurm_state == "RUNNING" else None
            tasks |= dict.fromkeys(_indexes(row.task), _Task(row.state, detail, left))
    return tasks


def _noted(files: JobFiles) -> dict[int, _Task]:
    """A script that ends for good leaves its exit code, and on a second line what to do about it."""
    notes = {int(note.stem): note.read_text().partition("\n") for note in files.state.glob("[0-9]*.exit")}
    return {
        index: _Task("completed" if code == "0" else "failed", cure)
        for index, (code, _, cure) in notes.items()
        if code
    }


def _merged(noted: dict[int, _Task], queued: dict[int, _Task]) -> dict[int, _Task]:
    """The queue knows best, but not why a script gave up."""
    explained = {index for index, task in queued.items() if task.state == "failed"} & {
        index for index, task in noted.items() if task.detail
    }
    return noted | {index: task for index, task in queued.items() if index not in explained}


def _accounted(names: dict[tuple[str, str], str]) -> dict[str, dict[int, _Task]]:
    """Ask the database, or else the log of completed jobs. Many clusters keep neither."""
    jobs = ",".join(job_id for job_id, _ in names)
    options = ["--noheader", "--parsable2", f"--jobs={jobs}", "--format=JobID,JobName,State"]
    tasks: dict[str, dict[int, _Task]] = defaultdict(dict)
    for source in ("--allocations", "--completion"):
        with suppress(NoSlurm, SlurmError):
            for row in table("sacct", source, *options):
                job_id, _, task = row[0].partition("_")
                slurm_state = row[-1].partition(" ")[0]
                state = _STATES.get(slurm_state, "pending")
                name = names.get((job_id, row[1])) if len(row) == 3 else None
                # The queue has said that the job is over, so a live state here is a stale one.
                if name and state != "pending":
                    detail = _words(slurm_state) if state == "failed" else ""
                    tasks[name] |= dict.fromkeys(_indexes(task), _Task(state, detail))
            break
    return tasks


def _inferred(entry: Entry, earlier: dict[str, JobState]) -> _Task:
    if entry.cancelled:
        return _Task("cancelled")
    if any(earlier[name].state in ("failed", "cancelled") for name in entry.after_ok if name in earlier):
        return _Task("cancelled", _DEPENDENCY_FAILED)
    return _Task("unknown", "Slurm has no record of it" if entry.job_id else "Slurm did not accept it")


def _indexes(task: str) -> Iterator[int]:
    """The tasks in `3` or `[0-2,5%2]`. A job that is no array is task 0."""
    for span in task.strip("[]").partition("%")[0].split(","):
        first, _, last = span.partition(":")[0].partition("-")
        yield from range(int(first), int(last or first) + 1) if first.isdigit() else [0]


def _words(slurm_state: str) -> str:
    return "" if slurm_state == "FAILED" else slurm_state.lower().replace("_", " ")
