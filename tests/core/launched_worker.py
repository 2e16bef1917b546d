"""A stand-alone worker for the launcher's tests."""

import os
import signal
import time
from pathlib import Path

from pydantic import BaseModel

from touchstone_core.errors import Paused, UserError
from touchstone_core.training.worker import stop_requested, worker_main


class Job(BaseModel):
    out: Path
    rank_one: str


def work(job):
    (job.out / f"pid-{os.environ['RANK']}").write_text(str(os.getpid()))
    if os.environ["RANK"] == "1":
        while not (job.out / "pid-0").exists():
            time.sleep(0.05)
        if job.rank_one == "refuses":
            raise UserError("the batch does not fit")
        if job.rank_one == "raises":
            raise ValueError("out of patience")
    while not stop_requested(job.out):
        time.sleep(0.05)
    # Slurm signals every process of the step; saving must survive it.
    os.kill(os.getpid(), signal.SIGTERM)
    raise Paused("saved")


if __name__ == "__main__":
    worker_main(Job, work)
