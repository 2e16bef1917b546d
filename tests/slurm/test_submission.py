"""Submitting, watching and cancelling on a real Slurm."""

import json
import shlex
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.environment import REPOSITORY
from tests.support.slurm_cluster import slurm_cluster  # noqa: F401
from touchstone_core.errors import UserError
from touchstone_core.reading import read_yaml
from touchstone_slurm import ClusterProfile, Job, cancel, check_profile, job_states, write_scripts
from touchstone_slurm.checks import leaves_room
from touchstone_slurm.client import sbatch
from touchstone_slurm.ledger import JobLedger

pytestmark = pytest.mark.slow


def python(code):
    return shlex.join([sys.executable, "-c", code])


def test_odd_text_stays_text_and_keys_stay_out_of_files(make_run, tmp_path, monkeypatch):
    odd = """研究 "a" it's 100%j #1 $(touch hacked) `x`;"""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HF_TOKEN", "only-in-the-shell")
    monkeypatch.setenv("SBATCH_JOB_NAME", "would-hide-the-job")
    run = make_run(tmp_path / odd)
    run.submit(run.job(odd, 'note "$ODD"; note ${#HF_TOKEN}; echo logged', array=2), environment={"ODD": odd})
    assert run.end() == {odd: "completed"}
    assert sorted(run.events(odd)) == ["17", "17", odd, odd]
    assert "logged" in job_states(run.folder)[odd].log.read_text()
    assert not list(tmp_path.rglob("hacked"))
    assert not any("only-in-the-shell" in file.read_text() for file in tmp_path.rglob("*") if file.is_file())


def test_submitting_again_starts_only_what_is_missing(run):
    jobs = [
        run.job("good"),
        run.job("flaky", "note ran; [[ -e mended ]]", after_ok=["good"]),
        run.job("last", after_ok=["flaky", "good"]),
        run.job("slow", "note ran; hold"),
        run.job("report", after_any=["last", "slow"]),
    ]
    with ThreadPoolExecutor() as pool:
        both = list(pool.map(lambda _: run.submit(jobs[3]), range(2)))
    assert sorted(actions["slow"] for actions in both) == ["queued", "submitted"]
    run.submit(*jobs)
    run.cluster.wait_until(lambda: run.states()["last"] == "cancelled")
    assert 0 < job_states(run.folder)["slow"].seconds_left <= 24 * 3600
    with pytest.raises(UserError, match="needs job flaky"):
        run.submit(jobs[2])
    (run.home / "mended").touch()
    again = dict.fromkeys(["flaky", "last", "report"], "submitted")
    assert run.submit(*jobs) == {"good": "completed", "slow": "queued", **again}
    run.release()
    assert set(run.end().values()) == set(run.submit(*jobs).values()) == {"completed"}
    assert [len(run.events(job.name)) for job in jobs] == [1, 2, 1, 1, 1]
    assert run.submit(jobs[0], redo_completed=True) == {"good": "submitted"}
    assert run.submit(run.job("last", "note changed")) == {"last": "submitted"}


def test_a_job_submits_another_for_which_the_report_waits(run):
    evaluation = run.job("eval", 'note "$SLURM_NTASKS ${RANK:-none}"; hold', before=["report"])
    hook = f"""
import dataclasses, json, pathlib
from touchstone_slurm import *
launch = launch_from_environment()
pathlib.Path(f"launch-{{launch.node_rank}}").write_text(json.dumps(dataclasses.asdict(launch)))
if launch.node_rank == 0:
    submit([{evaluation!r}], ClusterProfile(), pathlib.Path("slurm"))
"""
    train = run.job("train", f"RANK=3 {python(hook)}", "pretrain", distributed=True)
    stages = {"pretrain": {"nodes": 2, "gpus_per_node": 8, "memory": "2G"}}
    run.submit(train, run.job("report", after_ok=["train"]), stages=stages)
    run.wait_for("eval", "1 none")
    run.cluster.wait_until(lambda: run.states()["train"] == "completed")
    assert f"afterany:{run.id('eval')}" in run.cluster.run("squeue", "-h", "-o%E", "-j", run.id("report"))
    run.release()
    assert set(run.end().values()) == {"completed"}
    first, second = (json.loads((run.home / f"launch-{rank}").read_text()) for rank in range(2))
    assert second == first | {"node_rank": 1}
    assert (first["nodes"], first["processes_per_node"], first["master_address"]) == (2, 8, "127.0.0.1")
    assert first["master_port"] > 1024


def test_cancel_stops_only_its_own_jobs(run, make_run):
    other = make_run(run.home / "other")
    other.submit(other.job("old", "hold"))
    run.submit(run.job("old", "hold"))
    cancel(run.folder)
    run.submit(run.job("work", "note ran; hold", array=2), run.job("report", after_any=["work"]))
    # One id has been reused, and a kill kept another from the ledger.
    ledger = JobLedger.of(run.folder)
    ledger.jobs["old"].job_id, ledger.jobs["work"].job_id = other.id("old"), None
    ledger.store(run.folder)
    run.wait_for("work", "ran", 2)
    assert cancel(run.folder) == ["work", "report"]
    assert set(run.states().values()) == {"cancelled"}
    assert (run.events("report"), cancel(run.folder), cancel(other.folder)) == ([], [], ["old"])


def test_states_outlive_slurms_memory(run, monkeypatch):
    jobs = [run.job("good"), run.job("bad", "false"), run.job("child", after_ok=["bad"])]
    run.submit(*jobs, run.job("killed", "note ran; hold"))
    run.wait_for("killed", "ran")
    run.cluster.run("scancel", run.id("killed"))
    expected = {"good": "completed", "bad": "failed", "child": "cancelled", "killed": "cancelled"}
    assert run.end() == expected
    config = run.cluster.config.read_text()
    run.cluster.config.write_text(config + "MinJobAge=2\n")
    run.cluster.run("scontrol", "reconfigure")
    run.cluster.wait_until(lambda: not run.cluster.run("squeue", "-h", "--states=all"))
    assert run.states() == expected
    (run.cluster.folder / "completed.txt").write_text("")
    assert run.states() == expected | {"killed": "unknown"}
    assert run.submit(jobs[0], run.job("next", after_ok=["good"])) == {
        "good": "completed",
        "next": "submitted",
    }
    assert run.end()["next"] == "completed"
    monkeypatch.setenv("PATH", str(run.home))
    assert run.states()["bad"] == "failed"
    monkeypatch.undo()


def test_the_shipped_profile_is_accepted(run):
    profile = ClusterProfile.checked(read_yaml(REPOSITORY / "configs/clusters/a100-4x8.yaml"), "profile")
    jobs = [
        Job(stage, stage, ["--help"], distributed=stage in ("pretrain", "sft")) for stage in profile.stages
    ]
    assert all("GraceTime" in warning for warning in check_profile(profile, jobs))
    scripts = write_scripts(jobs, profile, run.folder)
    answers = {script.stem: sbatch(script, profile, script.stem, "--test-only") for script in scripts}
    assert "on nodes n[1-4]" in answers["pretrain"]
    assert run.states() == {}


@pytest.mark.parametrize(
    ("resources", "message"),
    [
        ({"nodes": 5}, "has 4 nodes .* needs 5"),
        ({"gpus_per_node": 9}, "has 0 nodes with .* 9 GPUs"),
        ({"gpus_per_node": 8, "gpu_type": "A100"}, "no GPUs of gpu_type 'A100'. Did you mean 'a100'"),
        ({"memory": "2T"}, "has 0 nodes"),
        ({"partition": "gpus"}, "Did you mean 'gpu'"),
        ({"partition": "cpu", "time": "2-0"}, "allows 1-00:00:00"),
        ({"sbatch_options": ["--constraint=h100"]}, "sbatch failed.*feature"),
    ],
)
def test_a_job_that_could_never_start_is_refused(run, resources, message):
    with pytest.raises(UserError, match=message):
        run.submit(run.job("train", stage="pretrain", distributed=True), stages={"pretrain": resources})
    assert not any(job.active for job in job_states(run.folder).values())


def test_slurm_is_asked_for_the_gpu_type(run):
    run.submit(
        run.job("typed", "hold"), stages={"default": {"gpu_type": "a100"}, "data": {"gpus_per_node": 2}}
    )
    assert "gpu:a100:2" in run.cluster.run("scontrol", "show", "job", run.id("typed"))


@pytest.mark.parametrize(
    ("partition", "seconds", "grace"),
    [("gpu", 60, 0), ("grace", 600, 60), ("grace", 60, None), ("urgent", 60, None)],
)
def test_training_is_warned_where_preemption_leaves_no_time_to_save(run, partition, seconds, grace):
    profile = ClusterProfile(partition=partition, signal_seconds=seconds)
    warnings = check_profile(profile, [run.job("train", stage="pretrain", distributed=True)])
    assert [f"GraceTime of {grace} s" in warning for warning in warnings] == [True] * (grace is not None)
    assert check_profile(profile, [run.job("other")]) == []


@pytest.mark.parametrize(
    ("training", "room"),
    [
        ({"nodes": 4, "gpus_per_node": 8}, False),
        ({"nodes": 3, "gpus_per_node": 8}, True),
        ({"nodes": 4, "gpus_per_node": 7}, True),
        ({"nodes": 4, "gpus_per_node": 7, "cpus": 128}, False),
        ({"nodes": 4, "gpus_per_node": 7, "sbatch_options": ["--exclusive"]}, False),
    ],
)
def test_whether_training_leaves_room_for_an_evaluation(run, training, room):
    profile = ClusterProfile(stages={"pretrain": training, "eval": {"gpus_per_node": 1}})
    assert leaves_room(profile.resources("pretrain"), profile.resources("eval")) == room


def test_accounts_are_checked_where_there_is_accounting(run, monkeypatch):
    jobs = [run.job("any")]
    assert "not checked" in check_profile(ClusterProfile(account="financ"), jobs)[0]
    stand_in = run.home / "sacctmgr"
    stand_in.write_text("#!/bin/sh\necho 'finance|Finance|lab'\n")
    stand_in.chmod(0o755)
    monkeypatch.setenv("PATH", str(run.home), prepend=":")
    assert check_profile(ClusterProfile(account="finance"), jobs) == []
    with pytest.raises(UserError, match=r"no account 'financ'\. Did you mean 'finance'"):
        check_profile(ClusterProfile(account="financ"), jobs)
