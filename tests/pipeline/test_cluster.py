"""Whole recipes on a real Slurm."""

import json
import shutil

import pytest
import yaml

from tests.support.environment import touchstone
from tests.support.runs import set_flags, weights
from tests.support.slurm_cluster import slurm_cluster  # noqa: F401
from touchstone_core.formats.summaries import RunSummary
from touchstone_core.training.checkpoints import complete_checkpoints
from touchstone_pipeline.executors.slurm import active_jobs, slurm_folder
from touchstone_slurm import job_states

pytestmark = pytest.mark.slow

TWO_NODES = {"nodes": 2, "gpus_per_node": 8, "processes_per_node": 1}
RECIPE = {
    "extends": "quickstart",
    "pretrain": {"steps": 30, "save_every": 1000, "validate_every": 1000},
    "sft": {"steps": 4},
    "eval": {"tasks": ["fpb", "finfe"]},
    "wandb": {"mode": "disabled"},
    "cluster": {
        "retries": 0,
        "environment": {"GLOO_SOCKET_IFNAME": "lo"},
        "stages": {"pretrain": TWO_NODES, "sft": TWO_NODES},
    },
}


@pytest.fixture(scope="module")
def cluster(slurm_cluster):  # noqa: F811
    return slurm_cluster


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    file = tmp_path_factory.mktemp("cluster") / "tiny.yaml"
    file.write_text(yaml.safe_dump(RECIPE))
    return file


def jobs(folder):
    return job_states(slurm_folder(folder))


def job_of(folder, stage):
    (job,) = (job for job in jobs(folder).values() if job.stage == stage)
    return job


def wait_for_all(cluster, folder):
    cluster.wait_until(lambda: not active_jobs(folder), 1500)
    return {job.name: job.log.read_text()[-1500:] for job in jobs(folder).values() if job.state == "failed"}


@pytest.fixture(scope="module")
def requeued_run(cluster, config):
    folder = config.parent / 'a "quoted" 运行 `false` 100%'
    touchstone("submit", config, "--out", folder)
    first = {name: job.job_id for name, job in jobs(folder).items()}
    touchstone("submit", config, "--out", folder)
    assert {name: job.job_id for name, job in jobs(folder).items()} == first
    changed = touchstone("submit", config, "--out", folder, "--set", "seed=1", expect=2)
    assert "touchstone cancel" in changed.stderr

    cluster.wait_until(
        lambda: (folder / "pretrain" / "metrics.jsonl").exists() or not active_jobs(folder), 900
    )
    cluster.run("scancel", "--batch", "--signal=USR1", job_of(folder, "pretrain").job_id)
    assert wait_for_all(cluster, folder) == {}
    return folder


def test_a_signalled_job_saves_once_requeues_once_and_scores_every_checkpoint(requeued_run):
    folder = requeued_run
    paused, last = (checkpoint.step for checkpoint in complete_checkpoints(folder / "pretrain"))
    assert 0 < paused < last == 30
    assert job_of(folder, "pretrain").log.read_text().count("Requeueing") == 1
    assert f"step {paused}" in (folder / "pretrain" / "logs" / "node-0.log").read_text()
    for stage in ("pretrain", "sft"):
        assert (folder / stage / "logs" / "node-1.log").is_file()

    summary = RunSummary.load(folder / "summary.json")
    assert summary.finished
    scored = [model.name for model in summary.models if model.score is not None]
    assert scored == ["base", f"pretrain-{paused}", "pretrain-30", "sft-4"]
    assert sum("-step-" in name for name in jobs(folder)) == len(scored)
    assert (folder / "report.html").is_file()

    stages = {
        row["stage"]: row for row in json.loads(touchstone("status", folder, "--json").stdout)["stages"]
    }
    assert {row["state"] for row in stages.values()} == {"completed"}
    assert (stages["pretrain"]["step"], stages["pretrain"]["job"]) == (
        30,
        str(job_of(folder, "pretrain").job_id),
    )


def test_a_finished_run_submits_nothing(requeued_run, config):
    assert "nothing was submitted" in touchstone("submit", config, "--out", requeued_run).stdout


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
    assert RunSummary.load(folder / "summary.json").final == "pretrain-30"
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


def test_slurm_accepts_the_7b_recipes_scripts(cluster, tmp_path):
    scripts = touchstone("submit", "touchstone-gpt-7b", "--dry-run", "--out", tmp_path).stdout.splitlines()
    assert len(scripts) > 10
    for script in scripts:
        cluster.run("sbatch", "--test-only", script)
