"""A job's program that stops as training does, without loading an engine. It notes what it does."""

import os
import sys
import time
from contextlib import ExitStack
from pathlib import Path

from touchstone_core.training.worker import stop_file
from touchstone_slurm import launch_from_environment
from touchstone_slurm.attempt import noting_progress, stopping_in_time


def main(home, name, margin):
    launch = launch_from_environment()
    stage, attempt = home / name, os.environ.get("SLURM_RESTART_COUNT", "0")
    stage.mkdir(exist_ok=True)

    def note(event, file=name):
        with (home / f"{file}.events").open("a") as events:
            events.write(f"{event}\n")

    def saves():
        return len(list(stage.glob("save-*")))

    step = f"{attempt}.{os.environ['SLURM_STEP_ID']}"
    save = stage / f"save-{step}"
    note(f"{step} {launch.master_address}:{launch.master_port}", f"{name}-node-{launch.node_rank}")
    with ExitStack() as stack:
        if launch.node_rank == 0:
            stop_file(stage).unlink(missing_ok=True)
            stack.enter_context(noting_progress(saves))
            stack.enter_context(stopping_in_time(stage, margin, (stage / "due").exists))
            note(f"began {attempt}")
        while not save.exists():
            if (home / "released").exists():
                return 0
            if launch.node_rank == 0 and stop_file(stage).exists():
                note("saved")
                save.touch()
            time.sleep(0.1)
    # A real node can take longer to end than the first.
    time.sleep(launch.node_rank)
    return 75


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), sys.argv[2], int(sys.argv[3])))
