import os
import signal
import threading
import time
from pathlib import Path

import pytest

from tests.core.launched_worker import Job
from tests.support.environment import is_running, wait_until
from touchstone_core.errors import Paused, StageFailed, UserError
from touchstone_core.training.launch import Launch, run_workers

pytestmark = pytest.mark.slow


def launch(out, rank_one):
    path = {"PYTHONPATH": str(Path(__file__).parent)}
    run_workers(
        "demo", "launched_worker", Job(out=out, rank_one=rank_one), out, Launch(processes_per_node=2), path
    )


@pytest.mark.parametrize(
    ("rank_one", "error", "message"),
    [
        ("refuses", UserError, "^the batch does not fit$"),
        ("raises", StageFailed, r"Stage demo failed: ValueError: out of patience\nFull log: .*node-0\.log"),
    ],
)
def test_one_ranks_failure_names_its_cause_and_stops_the_other(tmp_path, rank_one, error, message):
    with pytest.raises(error, match=message):
        launch(tmp_path, rank_one)
    wait_until(lambda: not is_running(int((tmp_path / "pid-0").read_text())), seconds=10)


def test_a_signal_to_the_launcher_pauses_the_workers(tmp_path):
    def signal_once_started():
        while not (tmp_path / "pid-1").exists():
            time.sleep(0.05)
        os.kill(os.getpid(), signal.SIGUSR1)

    threading.Thread(target=signal_once_started, daemon=True).start()
    with pytest.raises(Paused, match="saved"):
        launch(tmp_path, "waits")


def test_workers_that_were_given_gpus_do_not_fall_back_to_the_cpu(tmp_path):
    variables = {"PYTHONPATH": str(Path(__file__).parent), "CUDA_VISIBLE_DEVICES": ""}
    with pytest.raises(UserError, match="PyTorch can use none"):
        run_workers(
            "demo",
            "launched_worker",
            Job(out=tmp_path, rank_one=""),
            tmp_path,
            Launch(needs_gpu=True),
            variables,
        )
