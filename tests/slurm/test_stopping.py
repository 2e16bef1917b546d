"""Training stops in time on a real Slurm, behind a wrapper that passes no signal on.

Most clusters signal only a task's first process, and the test cluster signals its whole tree. So these
tests signal that one process themselves.
"""

import os
import shlex
import signal
import sys
import time
from pathlib import Path

import pytest

from tests.support.environment import wait_until
from tests.support.slurm_cluster import NO_SIGNAL, first_process, slurm_cluster, wrapper  # noqa: F401
from touchstone_core.training.log import StepRecord, log_step, start_log
from touchstone_core.training.worker import stop_file
from touchstone_slurm import Job, job_states
from touchstone_slurm.attempt import stopping_in_time

pytestmark = pytest.mark.slow

HERE = Path(__file__).parent


def trainer(run, name="train", margin=120, **options):
    command = [sys.executable, HERE / "toy_trainer.py", run.home, name, margin]
    return Job(name, "pretrain", command=list(map(str, command)), distributed=True, **options)


def stages(run, before="", **more):
    container = wrapper(run.home, before)
    return {"pretrain": {"nodes": 2, "gpus_per_node": 1, "time": "4:00:00", "container": container, **more}}


def log(run, name="train"):
    return job_states(run.folder)[name].log.read_text()


def test_every_route_of_a_signal_brings_one_save_and_one_requeue(run):
    run.submit(trainer(run), stages=stages(run))
    routes = [
        lambda: os.kill(first_process(run.home, 0), signal.SIGUSR1),
        lambda: os.kill(first_process(run.home, 1), signal.SIGTERM),
        lambda: run.cluster.run("scancel", "--batch", "--signal=USR1", run.id("train")),
    ]
    for attempt, send in enumerate(routes):
        run.wait_for("train", f"began {attempt}")
        run.cluster.wait_until(lambda: len(run.events("train-node-1")) > attempt)  # noqa: B023
        send()
    # Three stops without progress would have ended the job.
    run.wait_for("train", "began 3")
    run.release()
    assert run.end() == {"train": "completed"}
    assert run.events("train") == ["began 0", "saved", "began 1", "saved", "began 2", "saved", "began 3"]
    assert log(run).count("saved and stopped") == 3


def test_a_signal_that_the_wrapper_drops_before_the_program_starts_is_not_lost(run):
    starting = "trap '' USR1; until [[ -e started ]]; do sleep 0.2; done"
    run.submit(trainer(run), stages=stages(run, starting, nodes=1))
    run.cluster.wait_until((run.home / "task-0.pid").exists)
    os.kill(first_process(run.home, 0), signal.SIGUSR1)
    (run.home / "started").touch()
    run.wait_for("train", "began 1")
    assert run.events("train") == ["began 0", "saved", "began 1"]


def test_without_any_signal_training_stops_by_a_limit_that_was_changed(run):
    # Fourteen hours east of Greenwich: a time that is read in the wrong zone would be hours off.
    profile = {"setup": NO_SIGNAL, "environment": {"TZ": "<+14>-14"}}
    run.submit(trainer(run, margin=100), stages=stages(run), **profile)
    run.wait_for("train", "began 0")
    time.sleep(3)
    assert run.events("train") == ["began 0"]
    run.cluster.run("scontrol", "update", f"JobId={run.id('train')}", "EndTime=now+100")
    run.wait_for("train", "began 1")
    assert run.events("train")[:3] == ["began 0", "saved", "began 1"]
    assert "time limit is 0:0" in log(run) and "saved and stopped" in log(run)


def test_a_limit_that_was_lowered_below_the_margin_leaves_half_of_it_for_training(run):
    run.submit(trainer(run, margin=3600), stages=stages(run, sbatch_options=["--hold"]), signal_seconds=3600)
    run.cluster.run("scontrol", "update", f"JobId={run.id('train')}", "TimeLimit=30")
    run.cluster.run("scontrol", "release", run.id("train"))
    run.wait_for("train", "began 0")
    run.cluster.run("scancel", "--batch", "--signal=USR1", run.id("train"))
    time.sleep(4)
    assert run.events("train") == ["began 0"]
    assert "stops by the clock, halfway" in log(run)


def test_a_container_without_slurms_commands_knows_the_end_too(run):
    job = trainer(run, margin=5 * 3600)
    run.submit(job, stages=stages(run, "PATH=/nowhere"), setup=NO_SIGNAL)
    run.wait_for("train", "saved")
    run.cluster.wait_until(lambda: "time limit is 3:5" in log(run))


def test_a_script_that_the_first_release_queued_stops_by_the_clock(run):
    command = shlex.join([*wrapper(run.home), *trainer(run, margin=5 * 3600).command])
    script = (HERE / "released.sbatch").read_text().replace("COMMAND", command)
    (run.home / "old.sbatch").write_text(script.replace("/FOLDER", str(run.folder)))
    for folder in ("logs", "state/train"):
        (run.folder / folder).mkdir(parents=True)
    run.cluster.run("sbatch", run.home / "old.sbatch")
    run.wait_for("train", "saved")
    run.release()
    run.cluster.wait_until((run.folder / "state" / "train" / "0.exit").exists)
    assert "saved and stopped. Requeueing." in (run.folder / "logs" / "train.log").read_text()
    assert (run.folder / "state" / "train" / "0.exit").read_text() == "0\n"
    assert run.events("train-node-0") == run.events("train-node-1")


def test_the_margin_grows_to_twice_a_step_and_its_save(tmp_path, monkeypatch):
    monkeypatch.delenv("SLURM_JOB_ID", raising=False)
    monkeypatch.setenv("SLURM_JOB_END_TIME", str(int(time.time()) + 3000))
    monotonic, skipped = time.monotonic, [0]
    monkeypatch.setattr(time, "monotonic", lambda: monotonic() + skipped[0])
    with stopping_in_time(tmp_path, 600, lambda: False):
        start_log(tmp_path, 10, 0)
        time.sleep(3)
        assert not stop_file(tmp_path).exists()
        skipped[0] = 1600
        log_step(tmp_path, StepRecord(step=1))
        wait_until(stop_file(tmp_path).exists, 1600 + 60)


def test_nodes_meet_where_task_0_is_and_never_at_an_earlier_attempts_address(run):
    # Task 0 runs on the last listed node, and is slow to start.
    order = {
        "sbatch_options": ["--nodelist=n1,n2"],
        "srun_options": ["--distribution=arbitrary", "--nodelist=n2,n1"],
    }
    own_address = "TOUCHSTONE_JOB_ADDRESSES=${TOUCHSTONE_JOB_ADDRESSES/n2=127.0.0.1/n2=127.0.0.2}"
    before = f"{own_address}; ((SLURM_PROCID)) || sleep 3"
    run.submit(trainer(run), stages=stages(run, before, **order))
    run.cluster.wait_until(lambda: run.events("train-node-1") and run.events("train"))
    os.kill(first_process(run.home, 0), signal.SIGUSR1)
    run.cluster.wait_until(lambda: len(run.events("train-node-1")) == 2 and "began 1" in run.events("train"))
    assert run.events("train-node-0") == run.events("train-node-1")
    assert all(" 127.0.0.2:" in place for place in run.events("train-node-0"))


def test_a_pause_runs_other_work_on_every_node_and_training_goes_on_in_the_same_allocation(run):
    script = 'note "$node $CUDA_VISIBLE_DEVICES $WRAPPED"; rm -f train/due; exit 1'
    job = trainer(run, in_pauses=run.job("other", script, "eval"))
    own = {"eval": {"gpus_per_node": 1, "container": ["env", "WRAPPED=own"]}}
    run.submit(job, stages=stages(run, nodes=4, gpus_per_node=8) | own)
    run.wait_for("train", "began 0")
    (run.home / "train" / "due").touch()
    run.wait_for("train", "began 0", 2)
    run.release()
    assert run.end() == {"train": "completed"}
    assert sorted(run.events("other")) == [f"{node} 0,1,2,3,4,5,6,7 own" for node in range(4)]
    assert "Requeueing" not in log(run)


def test_a_signal_in_a_pause_requeues_the_job(run):
    job = trainer(run, in_pauses=run.job("other", "trap '' USR1; note ran; rm -f train/due; hold", "eval"))
    (run.home / "train").mkdir()
    (run.home / "train" / "due").touch()
    run.submit(job, stages=stages(run))
    run.wait_for("other", "ran", 2)
    run.cluster.run("scancel", "--batch", "--signal=USR1", run.id("train"))
    run.wait_for("train", "began 1")
    assert run.events("train") == ["began 0", "saved", "began 1"]
