"""How jobs end on a real Slurm: signals, preemption, time limits and failures."""

import pytest

from tests.support.slurm_cluster import slurm_cluster  # noqa: F401
from touchstone_slurm import job_states

pytestmark = pytest.mark.slow

TRAINER = """
    trap 'sleep $((1 - node)); note saved; exit 75' USR1 USR2 TERM
    note "began $attempt"; hold; note done
"""
SECOND_TIME_LUCKY = 'note "began $attempt"; ((attempt)) || hold'


@pytest.fixture(scope="module", autouse=True)
def timed_run(make_run, tmp_path_factory):
    """Started first, because Slurm looks at time limits only twice a minute."""
    run = make_run(tmp_path_factory.mktemp("timed"))
    warned = run.job("warned", f"trap 'note saved; exit 75' USR2; {SECOND_TIME_LUCKY}")
    deaf = run.job("deaf", f"trap '' USR2; {SECOND_TIME_LUCKY}")
    after = run.job("after", after_ok=["warned", "deaf"])
    stages = {"default": {"time": "1", "sbatch_options": ["--nodelist=n1"]}}
    run.submit(warned, deaf, after, signal="USR2", stages=stages)
    run.wait_for("deaf", "began 0")
    run.cluster.run("scontrol", "update", f"JobId={run.id('deaf')}", "EndTime=now+2")
    return run


def test_a_signal_brings_one_save_on_every_node_and_one_requeue(run):
    train = run.job("train", TRAINER, "pretrain", distributed=True)
    run.submit(train, run.job("after", after_ok=["train"]))
    for attempt, route in enumerate([["--batch", "--signal=USR1"], ["--signal=TERM"]]):
        run.wait_for("train", f"began {attempt}", 2)
        run.cluster.run("scancel", *route, run.id("train"))
    run.wait_for("train", "began 2", 2)
    run.release()
    assert run.end() == {"train": "completed", "after": "completed"}
    once = ["began 0", "saved", "began 1", "saved", "began 2", "done"]
    assert run.events("train") == [event for event in once for _ in range(2)]
    assert job_states(run.folder)["train"].log.read_text().count("saved and stopped") == 2


def test_a_node_that_is_slower_to_end_does_not_turn_a_save_into_a_failure(run):
    script = "note ran; ((attempt)) && exit; ((node)) && { trap 'exit 1' TERM; note slow; hold; }; "
    script += "until grep -q slow train.events; do sleep 0.2; done; exit 75"
    run.submit(run.job("train", script, "pretrain", distributed=True))
    assert run.end() == {"train": "completed"}
    assert "saved and stopped" in job_states(run.folder)["train"].log.read_text()


def test_a_signal_during_startup_loses_no_job(run):
    # The first node is ready and waits for its peer, which the signal kills.
    script = "((node || attempt)) || trap : USR1; " + SECOND_TIME_LUCKY
    run.submit(run.job("late-peer", script, "pretrain", distributed=True))
    slow_setup = f'((SLURM_RESTART_COUNT)) || kill -USR1 $$; echo set up >>"{run.home}/setup.events"'
    run.submit(run.job("in-setup"), setup=[slow_setup])
    run.wait_for("late-peer", "began 0", 2)
    run.cluster.run("scancel", "--batch", "--signal=USR1", run.id("late-peer"))
    assert set(run.end().values()) == {"completed"}
    assert run.events("late-peer").count("began 1") == 2
    assert (run.events("setup"), run.events("in-setup")) == (["set up"] * 2, ["ran"])


def test_a_program_that_dies_of_a_signal_before_its_wrapper_hears_it_has_not_failed(run):
    late = "(while kill -0 $$; do sleep 0.05; done; sleep 0.1; kill -{0} $PPID) & kill -{0} $$"
    jobs = [run.job(name, "note ran; ((attempt)) && exit; " + late.format(name)) for name in ("USR1", "TERM")]
    run.submit(*jobs, run.job("crash", "note ran; kill -SEGV $$"))
    assert run.end() == {"USR1": "completed", "TERM": "completed", "crash": "failed"}
    assert [len(run.events(name)) for name in ("USR1", "TERM", "crash")] == [2, 2, 1]


def test_failures_are_bounded_and_leave_nothing_pending(run):
    # The peer takes the end of the step for a request to save, which must not pass for a pause.
    on_second_node = "trap 'exit 75' TERM; ((node)) || hold; sleep 0.5; note ran; exit {}"
    run.submit(
        run.job("broken", on_second_node.format(1), "pretrain", distributed=True),
        run.job("refused", on_second_node.format(2), "pretrain", distributed=True),
        run.job("paused", "note ran; codes=(75 75 1 0); exit ${codes[attempt]}"),
        run.job("shards", "note $SLURM_ARRAY_TASK_ID; ((attempt || SLURM_ARRAY_TASK_ID == 1))", array=3),
        run.job("merge", after_ok=["shards"]),
        run.job("child", after_ok=["broken"]),
        run.job("grandchild", after_ok=["child"]),
        run.job("report", after_any=["grandchild"]),
        retries=1,
    )
    assert run.end() == {
        **dict.fromkeys(["broken", "refused"], "failed"),
        **dict.fromkeys(["child", "grandchild"], "cancelled"),
        **dict.fromkeys(["paused", "shards", "merge", "report"], "completed"),
    }
    assert [len(run.events(name)) for name in ("broken", "refused", "paused", "child")] == [2, 1, 4, 0]
    assert sorted(run.events("shards")) == ["0", "0", "1", "2", "2"]


def test_progress_clears_the_counts_and_stops_without_it_end_with_the_cure(run):
    progress = ': >"$TOUCHSTONE_JOB_STATE.progress"'
    run.submit(
        run.job("crashing", f"note ran; {progress}; ((attempt == 3))"),
        run.job("stuck", "note ran; kill -USR1 $PPID; hold"),
        run.job("slow", f"note ran; ((attempt == 2)) && {progress}; ((attempt == 4)) || exit 75"),
        run.job("after", after_ok=["stuck"]),
        retries=1,
    )
    assert run.end(300) == {
        "crashing": "completed",
        "stuck": "failed",
        "slow": "completed",
        "after": "cancelled",
    }
    assert [len(run.events(name)) for name in ("crashing", "stuck", "slow")] == [4, 3, 5]
    stuck = job_states(run.folder)["stuck"]
    assert "without progress. Raise the profile's time for stage data" in stuck.detail
    assert stuck.detail in stuck.log.read_text()


def test_preempted_jobs_come_back_and_cancelled_ones_do_not(run):
    def on_n4(partition, gpus):
        resources = {"partition": partition, "gpus_per_node": gpus, "sbatch_options": ["--nodelist=n4"]}
        return {"default": resources}

    partitions = ["gpu", "grace", "requeue"]
    for partition in partitions:
        run.submit(run.job(partition, TRAINER), stages=on_n4(partition, 2))
    run.submit(run.job("after", after_ok=partitions))
    for partition in partitions:
        run.wait_for(partition, "began 0")
    run.submit(run.job("urgent"), stages=on_n4("urgent", 8))
    for partition in partitions:
        run.wait_for(partition, "began 1")
    assert run.events("grace") == ["began 0", "saved", "began 1"]
    assert run.states()["after"] == "pending"
    run.cluster.run("scancel", *map(run.id, partitions))
    assert run.end() == {"urgent": "completed", **dict.fromkeys([*partitions, "after"], "cancelled")}


def test_jobs_pass_through_a_real_time_limit(timed_run):
    assert set(timed_run.end(180).values()) == {"completed"}
    assert timed_run.events("warned") == ["began 0", "saved", "began 1"]
    assert timed_run.events("deaf") == ["began 0", "began 1"]
