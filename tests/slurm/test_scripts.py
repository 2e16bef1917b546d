"""Profiles and scripts, without Slurm."""

import subprocess
from pathlib import Path

import pytest

from touchstone_core.errors import UserError
from touchstone_slurm import ClusterProfile, Job, job_states, render, submit, units, write_scripts

KEY = "hf_" + "a" * 34


def test_a_stage_inherits_the_default_and_only_training_spans_nodes():
    stages = {"default": {"cpus": 4, "time": "2:00:00"}, "sft": {"nodes": 4, "gpus_per_node": 8, "cpus": 64}}
    profile = ClusterProfile(partition="gpu", nccl={"NCCL_DEBUG": "WARN"}, stages=stages)
    assert ClusterProfile(**profile.model_dump()).resources("sft") == profile.resources("sft")
    train = render(Job("sft", "sft", ["x"], distributed=True), profile, Path("/run"))
    for line in ("--nodes=4", "--gpus-per-node=8", "--cpus-per-task=64", "--time=2:00:00", "--partition=gpu"):
        assert f"#SBATCH {line}\n" in train
    assert "NCCL_DEBUG=WARN" in train and "TOUCHSTONE_JOB_PROCESSES=8" in train
    assert "--nodes=1\n" in render(Job("export", "sft", ["x"]), profile, Path("/run"))
    shards = render(Job("corpus", "corpus", ["x"], array=8), profile, Path("/run"))
    assert "--array=0-7\n" in shards and "NCCL" not in shards and "gpus" not in shards


def test_a_dry_run_needs_no_slurm_and_writes_valid_shell(tmp_path, monkeypatch):
    stages = {"eval": {"container": ["apptainer", "exec", "my image.sif"]}}
    profile = ClusterProfile(modules=["cuda/12.8"], setup=["export A=$HOME # why"], stages=stages)
    jobs = [Job(name, "eval", ["run", "a b"]) for name in ("a/b", "a-b", "../a b")]
    with monkeypatch.context() as patch:
        patch.setenv("PATH", str(tmp_path))
        scripts = write_scripts(jobs, profile, tmp_path)
        assert job_states(tmp_path) == {}
        with pytest.raises(UserError, match="--dry-run"):
            submit(jobs, profile, tmp_path)
    assert sorted(scripts) == sorted(tmp_path.glob("*.sbatch")) and len(scripts) == 3
    assert "apptainer exec 'my image.sif' python -m touchstone_pipeline run 'a b'" in scripts[0].read_text()
    subprocess.run(["bash", "-n", scripts[0]], check=True)


@pytest.mark.parametrize(
    "values",
    [
        {"environment": {"HF_TOKEN": "hunter2"}},
        {"environment": {"WANDB_API_KEY": "hunter2"}},
        {"environment": {"AWS_SECRET_ACCESS_KEY": "hunter2"}},
        {"environment": {"INNOCENT": KEY}},
        {"environment": {"https_proxy": "http://me:hunter2@proxy:80"}},
        {"setup": ["export OPENAI_API_KEY='hunter2'"]},
        {"stages": {"eval": {"container": ["apptainer", "exec", "--env", "HF_TOKEN=hunter2"]}}},
    ],
)
def test_secrets_are_refused_and_not_repeated(values):
    with pytest.raises(UserError, match="jobs inherit") as refusal:
        ClusterProfile.checked(values, "profile")
    assert "hunter2" not in str(refusal.value) and KEY not in str(refusal.value)


def test_what_only_resembles_a_secret_is_kept():
    environment = {"TOKENIZERS_PARALLELISM": False, "HF_TOKEN_PATH": "/t", "NCCL_IB_PKEY": 1}
    profile = ClusterProfile(environment=environment, setup=["export HF_TOKEN=$(cat ~/token)"])
    job = Job("a", "data", ["--set", "corpus.end_token=<eos>", "/runs/task-sk-learn"])
    assert "export TOKENIZERS_PARALLELISM=false\n" in render(job, profile, Path("/run"))


@pytest.mark.parametrize(
    ("resources", "message"),
    [
        ({"time": "24:00"}, "minutes and seconds"),
        ({"time": "1 day"}, "such as 24:00:00"),
        ({"memory": 64}, "such as 64G"),
        ({"sbatch_options": ["--job-name=x"]}, "set by touchstone"),
        ({"sbatch_options": ["--comment=a\nb"]}, "one line"),
    ],
)
def test_mistakes_are_named(resources, message):
    with pytest.raises(UserError, match=f"stages.sft.*{message}"):
        ClusterProfile.checked({"stages": {"sft": resources}}, "profile")


def test_what_a_script_cannot_hold_is_refused():
    with pytest.raises(UserError, match="backslash"):
        render(Job("a", "data", ["x"]), ClusterProfile(), Path("/a\nb"))
    with pytest.raises(UserError, match="key or password"):
        render(Job("a", "data", [KEY]), ClusterProfile(), Path("/a"))


def test_slurms_six_ways_to_write_a_time():
    times = ["90", "1:30", "1:00:30", "2-3", "2-3:04", "2-3:04:05", "UNLIMITED"]
    assert [*map(units.seconds, times)] == [5400, 90, 3630, 183600, 183840, 183845, None]
