"""`jobs.json`: the latest submission of each job of a folder."""

from pathlib import Path
from typing import Self

from pydantic import BaseModel

from touchstone_core.store.stored import Stored


class Entry(BaseModel):
    stage: str
    # A digest of the command.
    work: str
    array: int = 0
    after_ok: list[str] = []
    before: list[str] = []
    # None until sbatch has answered. The entry is stored first, so that a kill then loses no job.
    job_id: str | None = None
    cancelled: bool = False


class JobLedger(Stored):
    FORMAT = "touchstone-slurm-jobs"

    jobs: dict[str, Entry] = {}

    @classmethod
    def of(cls, folder: Path) -> Self:
        return cls.load(folder / "jobs.json") if (folder / "jobs.json").exists() else cls()

    def store(self, folder: Path) -> None:
        self.save(folder / "jobs.json")
