"""A job to submit, and where its files lie."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass
from graphlib import TopologicalSorter
from pathlib import Path


@dataclass(frozen=True)
class Job:
    """Runs `<python> -m touchstone_pipeline *arguments`, or `command`, with the resources of `stage`.

    It starts when the jobs named in `after_ok` have succeeded and those in `after_any` have ended. The jobs
    named in `before` wait for it to end, even if they are queued already.
    """

    name: str
    stage: str
    arguments: Sequence[str] = ()
    command: Sequence[str] = ()
    after_ok: Sequence[str] = ()
    after_any: Sequence[str] = ()
    before: Sequence[str] = ()
    array: int = 0
    distributed: bool = False
    # Runs on each node whenever this job pauses, with its own stage's interpreter and container.
    in_pauses: "Job | None" = None

    def __post_init__(self) -> None:
        if bool(self.arguments) == bool(self.command):
            raise ValueError(f"Job {self.name} needs either arguments or a command")


def in_order(jobs: Sequence[Job]) -> list[Job]:
    """Each job after those that it waits for."""
    named = {job.name: job for job in jobs}
    if len(named) < len(jobs):
        raise ValueError("Jobs must have different names")
    graph = TopologicalSorter({job.name: [*job.after_ok, *job.after_any] for job in jobs})
    for job in jobs:
        for later in job.before:
            graph.add(later, job.name)
    return [named[name] for name in graph.static_order() if name in named]


@dataclass(frozen=True)
class JobFiles:
    folder: Path
    name: str

    @property
    def stem(self) -> str:
        plain = re.sub(r"[^\w.=+-]+", "-", self.name).lstrip(".-")[:60]
        return plain if plain == self.name else f"{plain or 'job'}-{_digest(self.name)}"

    @property
    def slurm_name(self) -> str:
        """Slurm reuses ids, so a job is known by a name that no other folder's jobs have."""
        return f"{self.stem}.{_digest(str(self.folder.resolve()))}"

    @property
    def script(self) -> Path:
        return self.folder.absolute() / f"{self.stem}.sbatch"

    @property
    def state(self) -> Path:
        """Where the script keeps each task's notes and counts, and `<task>.exit` when it ends for good."""
        return self.folder.absolute() / "state" / self.stem

    def log(self, task: int | None = None) -> Path:
        return self.folder.absolute() / "logs" / f"{self.stem}{'' if task is None else f'.{task}'}.log"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()[:10]
