"""Whole recipes on a real Slurm."""

import json
import os
import shutil
import signal

import pytest
import yaml

from tests.support.environment import touchstone
from tests.support.runs import set_flags, weights
from tests.support.slurm_cluster import NO_SIGNAL, first_process, slurm_cluster, wrapper  # noqa: F401
from touchstone_core.formats.summaries import RunSummary
from touchstone_core.training.checkpoints import complete_checkpoints
from touchstone_core.training.log import read_log
from touchstone_pipeline.config.files import load_recipe
from touchstone_pipeline.executors.slurm import active_jobs, graph_jobs, slurm_folder
from touchstone_pipeline.run.start import sketched
from touchstone_slurm import job_states

pytestmark = pytest.mark.slow

TWO_NODES = {"nodes": 2, "gpus_per_node": 8, "processes_per_node": 1, "time": "4:00:00"}
RECIPE = {
    "extends": "real-data-check",
    "corpus": {"shards": 1, "validation_share": 0.2},
    "pretrain": {"sequence_length": 128, "steps": 150, "save_every": 50, "validate_every": 1000},
    "mix": {"tasks": ["fpb", "finfe"], "default_cap": 40, "held_out_cap": 4},
    "sft": {"steps": 4},
    "eval": {"tasks": ["fpb", "finfe"], "limit": 8},
    "wandb": {"mode": "disabled"},
    "cluster": {
        "retries": 0,
        "environment": {"GLOO_SOCKET_IFNAME": "lo"},
        "stages": {"pretrain": TWO_NODES, "sft": TWO_NODES, "eval": {"gpus_per_node": 1}},
    },
}
TEXT = {"finance-en/fed-speeches-txt": 6, "finance-en/fed-speeches-html": 2, "finance-zh/laws": 4}
# An administrator gives the first attempt no more than the margin, and the second its time back.
SHORT_LIMIT = "scontrol update JobId=$SLURM_JOB_ID TimeLimit=$((SLURM_RESTART_COUNT ? 240 : 30))"


@pytest.fixture(scope="module")
def cluster(slurm_cluster):  # noqa: F811
    return slurm_cluster


@pytest.fixture(scope="module")
def config(tmp_path_factory, shared_data):
    """A recipe on a few of the real files."""
    folder = tmp_path_factory.mktemp("cluster")
    for dataset in RECIPE["eval"]["tasks"]:
        shutil.copytree(shared_data / "benchmark" / dataset, folder / "raw" / dataset)
    for source, count in TEXT.items():
        (folder / "text" / source).mkdir(parents=True)
        for file in sorted((shared_data / "corpus" / source).iterdir())[:count]:
            shutil.copy(file, folder / "text" / source)
    paths = {
        "data": {"raw": str(folder / "raw")},
        "corpus": RECIPE["corpus"] | {"paths": [str(folder / "text")]},
    }
    (folder / "tiny.yaml").write_text(yaml.safe_dump(RECIPE | paths))
    return folder / "tiny.yaml"


def jobs(folder):
    return job_states(slurm_folder(folder))


def job_of(folder, stage):
    (job,) = (job for job in jobs(folder).values() if job.stage == stage)
    return job


def wait_for_all(cluster, folder):
    cluster.wait_until(lambda: not active_jobs(folder), 1500)
    return {job.name: job.log.read_text()[-1500:] for job in jobs(folder).values() if job.state == "failed"}


@pytest.fixture(scope="module")
def flags(config):
    """Training fills its partition, behind a wrapper that passes no signal on. Slurm's warning is lost."""
    return set_flags(
        "cluster.partition=pair",
        "cluster.signal_seconds=1800",
        f"cluster.setup={json.dumps(NO_SIGNAL)}",
        f"cluster.stages.pretrain.container={json.dumps(wrapper(config.parent))}",
        f"cluster.stages.sft.container={json.dumps(wrapper(config.parent, SHORT_LIMIT))}",
    )


@pytest.fixture(scope="module")
def requeued_run(cluster, config, flags):
    folder = config.parent / 'a "quoted" 运行 `false` 100%'
    touchstone("submit", config, "--out", folder, *flags)
    first = {name: job.job_id for name, job in jobs(folder).items()}
    touchstone("submit", config, "--out", folder, *flags)
    assert {name: job.job_id for name, job in jobs(folder).items()} == first
    changed = touchstone("submit", config, "--out", folder, *flags, "--set", "seed=1", expect=2)
    assert "touchstone cancel" in changed.stderr

    log = job_of(folder, "pretrain").log
    cluster.wait_until(lambda: log.exists() or not active_jobs(folder), 1500)
    assert log.exists(), wait_for_all(cluster, folder)
    cluster.wait_until(lambda: read_log(folder / "pretrain")[1] or "not tried again" in log.read_text(), 1500)
    os.kill(first_process(config.parent, 0), signal.SIGUSR1)
    assert wait_for_all(cluster, folder) == {}
    return folder


def test_one_stop_by_signal_and_one_by_the_clock_each_save_and_requeue(requeued_run):
    for stage, cause in (("pretrain", "Got the stop signal"), ("sft", "The job's time limit is 0:")):
        log = job_of(requeued_run, stage).log.read_text()
        assert log.count(cause) == log.count("saved and stopped") == log.count("Requeueing") == 1
        assert (requeued_run / stage / "logs" / "node-1.log").is_file()
        # No step was lost or trained twice.
        total, records = read_log(requeued_run / stage)
        assert [record.step for record in records if record.loss is not None] == [*range(1, total + 1)]
    assert "going on from step" in job_of(requeued_run, "pretrain").log.read_text()


def test_checkpoints_are_scored_on_the_way_and_no_evaluation_takes_a_node_from_training(
    cluster, requeued_run
):
    def written(path):
        return path.stat().st_mtime

    for name in ("base", "pretrain-50"):
        scored = written(requeued_run / "eval" / name / "results.json")
        assert scored < written(requeued_run / "pretrain" / "manifest.json")
    ids = {job.job_id for job in jobs(requeued_run).values() if "-step-" in job.name}
    records = (cluster.folder / "completed.txt").read_text().splitlines()
    ended = [line.split()[0].removeprefix("JobId=") for line in records]
    tuned = len(ended) - ended[::-1].index(job_of(requeued_run, "sft").job_id)
    assert ids and ids <= set(ended[tuned:]) and not ids & set(ended[:tuned])


def test_the_run_ends_with_every_score_and_its_report(requeued_run):
    folder = requeued_run
    summary = RunSummary.load(folder / "summary.json")
    assert summary.finished
    scored = [model.name for model in summary.models if model.score is not None]
    assert scored == ["base", "pretrain-50", "pretrain-100", "pretrain-150", "sft-4"]
    assert (folder / "report.html").is_file()

    stages = {
        row["stage"]: row for row in json.loads(touchstone("status", folder, "--json").stdout)["stages"]
    }
    assert {row["state"] for row in stages.values()} == {"completed"}
    assert (stages["pretrain"]["step"], stages["pretrain"]["job"]) == (
        150,
        str(job_of(folder, "pretrain").job_id),
    )


def test_a_finished_run_submits_nothing(requeued_run, config, flags):
    assert "nothing was submitted" in touchstone("submit", config, "--out", requeued_run, *flags).stdout


def test_submitting_a_finished_config_again_replaces_another_configs_links_and_report(
    cluster, requeued_run, config, tmp_path
):
    folder = shutil.copytree(
        requeued_run, tmp_path / "copy", symlinks=True, ignore=shutil.ignore_patterns("slurm")
    )
    touchstone("submit", config, "--out", folder, "--set", "sft=null")
    assert wait_for_all(cluster, folder) == {}
    assert list(jobs(folder)) == ["report"]
    assert (folder / "model").resolve().parent.name.startswith("export-")
    assert RunSummary.load(folder / "summary.json").final == "pretrain-150"
    assert "sft-4" not in (folder / "report.html").read_text()


def test_cancel_lets_training_save_first(cluster, requeued_run, config, tmp_path):
    folder = shutil.copytree(
        requeued_run, tmp_path / "copy", symlinks=True, ignore=shutil.ignore_patterns("slurm")
    )
    flags = set_flags(
        "sft=null", "pretrain.steps=5000", "pretrain.save_every=5000", "cluster.stages.pretrain.nodes=1"
    )
    touchstone("submit", config, "--out", folder, *flags)
    cluster.wait_until(lambda: (folder / "pretrain" / "metrics.jsonl").exists(), 900)
    touchstone("cancel", folder)
    cluster.wait_until(lambda: not active_jobs(folder), 30)
    assert len(complete_checkpoints(folder / "pretrain")) == 1


def test_a_study_runs_shared_stages_once_and_its_unbroken_arm_has_the_requeued_runs_weights(
    cluster, config, requeued_run, tmp_path
):
    study = {
        "base": str(config),
        "set": {"hooks.checkpoints": "final"},
        "arms": {"same": {}, "slower": {"sft.learning_rate": 1e-4}},
    }
    (tmp_path / "study.yaml").write_text(yaml.safe_dump(study))
    folder = tmp_path / "study"
    # The data stages have been proved above, and are reused as any finished stage would be.
    for stage in (requeued_run / "stages").iterdir():
        if stage.name.startswith(("model-", "data-", "corpus-", "blend-", "eval-base-")):
            shutil.copytree(stage, folder / "stages" / stage.name)
    touchstone("ablate", tmp_path / "study.yaml", "--submit", "--out", folder)
    assert wait_for_all(cluster, folder) == {}

    names = [name.split("-")[0] for name in jobs(folder)]
    assert [names.count(stage) for stage in ("mix", "pretrain", "export", "sft")] == [1, 1, 1, 2]
    # With nodes to spare, training submits its evaluations itself.
    tuning = [job for job in jobs(folder).values() if job.stage == "sft"]
    assert all("Evaluation eval-sft-" in job.log.read_text() for job in tuning)
    same, slower = (weights(folder / "arms" / arm / "seed-0" / "model") for arm in study["arms"])
    assert same and same == weights(requeued_run / "model") != slower
    table = touchstone("ablate", tmp_path / "study.yaml", "--out", folder)
    assert "slower" in table.stdout
    assert "running" not in table.stderr


def test_a_failed_stage_leaves_no_job_pending_and_status_names_it(cluster, config, tmp_path):
    flags = set_flags("cluster.stages.data.python=/bin/false")
    touchstone("submit", config, "--out", tmp_path / "run", *flags)
    assert any(name.startswith("data-") for name in wait_for_all(cluster, tmp_path / "run"))
    stages = json.loads(touchstone("status", tmp_path / "run", "--json").stdout)["stages"]
    states = {row["stage"]: row["state"] for row in stages}
    assert (states["data"], states["pretrain"]) == ("failed", "cancelled")


def test_cancel_stops_the_runs_jobs_and_no_other(cluster, config, tmp_path):
    other = cluster.run("sbatch", "--parsable", "--hold", "--output=/dev/null", "--wrap=true")
    touchstone("submit", config, "--out", tmp_path / "run", *set_flags("cluster.setup=[sleep 600]"))
    assert "Slurm jobs under way" in touchstone("run", config, "--out", tmp_path / "run", expect=2).stderr
    touchstone("cancel", tmp_path / "run")
    assert cluster.run("squeue", "--noheader", "--format=%i") == other
    cluster.run("scancel", other)


@pytest.mark.parametrize("nodes", [4, 2])
def test_the_7b_recipe_evaluates_in_pauses_only_where_it_fills_the_cluster(cluster, tmp_path, nodes):
    sizes = [f"cluster.stages.{stage}.nodes={nodes}" for stage in ("pretrain", "sft")]
    runs = sketched({tmp_path: load_recipe("touchstone-gpt-7b", sizes)}, tmp_path)
    planned = graph_jobs(runs, ask_cluster=True)
    training = {job.name for job in planned if job.distributed}
    assert {job.name for job in planned if job.in_pauses} == (training if nodes == 4 else set())
    waiting = [training <= set(job.after_any) for job in planned if job.name.startswith("eval-")]
    assert waiting == [nodes == 4] * 3


def test_slurm_accepts_the_7b_recipes_scripts(cluster, tmp_path):
    scripts = touchstone("submit", "touchstone-gpt-7b", "--dry-run", "--out", tmp_path).stdout.splitlines()
    assert len(scripts) > 10
    for script in scripts:
        cluster.run("sbatch", "--test-only", script)
