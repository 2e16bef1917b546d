"""The checks of the rl stage that take too long for the tests. Each fails with an assertion.

python -m benchmarks.rl_checks seeds       true and shuffled rewards on the tiny task, over five seeds
python -m benchmarks.rl_checks processes   two processes: each ZeRO stage stopped, and one killed
python -m benchmarks.rl_checks slurm       two nodes of a local Slurm, requeued once; needs root
python -m benchmarks.rl_checks smollm2 RAW [KEY=VALUE]...   a few steps on FPB, whose files are in RAW/fpb
"""

import os
import shutil
import sys
import tempfile
from pathlib import Path

from tests.support.environment import touchstone, wait_until
from tests.support.rl_driver import Case, outcome, run_cases, variant
from tests.support.rl_task import TASK, write_recipe
from tests.support.runs import set_flags, start_touchstone, weights
from tests.support.slurm_cluster import SlurmCluster
from tests.support.wandb_files import read_parts
from touchstone_core.training.log import read_log
from touchstone_eval import compare, evaluate
from touchstone_pipeline.config.files import load_recipe
from touchstone_pipeline.executors.local import run_stages
from touchstone_pipeline.executors.slurm import active_jobs, slurm_folder
from touchstone_pipeline.run.folder import Run, load_digests
from touchstone_pipeline.run.resolve import resolve_run
from touchstone_pipeline.stages.rl import STAGE
from touchstone_slurm import job_states

# As on GPUs. Three groups of four replies do not divide between two processes.
SHARDED = [
    *("rl.zero_stage=2", "rl.precision=bf16", "rl.gradient_checkpointing=true"),
    *("rl.global_batch_size=12", "rl.micro_batch_size=3", "rl.steps=30", "rl.save_every=10"),
    *("local.cpu_processes=2", "hooks.checkpoints=final"),
]


def prepared(folder, overrides=()):
    recipe = write_recipe(folder)
    home = folder / "prepared"
    run = resolve_run(load_recipe(str(recipe), overrides), home, home, load_digests(folder))
    run_stages(run, ["model", "data", "rl_rows"])
    return recipe, run


def seeds(folder):
    _, run = prepared(folder)
    jobs = {
        (name, seed): variant(STAGE.job(run), folder / f"{name}-{seed}", seed, shuffle_rewards=name != "true")
        for name in ("true", "shuffled")
        for seed in range(5)
    }
    run_cases([Case(job=job) for job in jobs.values()], folder / "launch", processes=1)

    def scored(model, out):
        evaluate(model, TASK, data=run.data, out=out, max_new_tokens=4)
        return out

    before = scored(run.base_model(), folder / "before")
    surprises = []
    for (name, seed), job in jobs.items():
        gain = compare(before, scored(job.out / "model", job.out / "scores")).tasks[TASK]
        print(f"{name} {seed}: {gain.a:.2f} to {gain.b:.2f}, gain {gain.low:+.2f} to {gain.high:+.2f}")
        surprises += [(name, seed)] * ((gain.low > 0) != (name == "true"))
    assert not surprises, surprises


def processes(folder):
    recipe, run = prepared(folder, SHARDED)
    job = STAGE.job(run)
    ways = {
        "plain": ({"zero_stage": 0, "shuffle_rewards": True}, False),
        "zero-3": ({"zero_stage": 3, "kl_weight": 0.1}, False),
        "zero-2-vllm": ({}, True),
        "zero-3-vllm": ({"zero_stage": 3}, True),
    }
    cases = [Case(job=variant(job, folder / "unbroken"))]
    for name, (settings, vllm) in ways.items():
        whole, stopped = (
            variant(job, folder / name / end, steps=4, **settings) for end in ("whole", "stopped")
        )
        cases += [
            Case(job=whole, vllm=vllm),
            Case(job=stopped, vllm=vllm, stop_after=1),
            Case(job=stopped, vllm=vllm),
        ]
    run_cases(cases, folder / "launch", processes=2)
    for name in ways:
        whole, stopped = (weights(folder / name / end / "model") for end in ("whole", "stopped"))
        assert whole and whole == stopped, name
        print(f"{name}: the same weights after a stop")
    # The middle group is split between the ranks, and its advantages must still be taken over all of it.
    first_step = [row for rank in (0, 1) for row in outcome(folder / "unbroken", rank)["fed"][:6]]
    for prompt in {tuple(row[0]) for row in first_step}:
        advantages = [advantage for ids, _, advantage in first_step if tuple(ids) == prompt]
        assert len(advantages) == 4 and abs(sum(advantages)) < 1e-4

    arguments = ["rl", recipe, "--out", folder / "killed", *set_flags(*SHARDED)]
    process = start_touchstone(*arguments, log=folder / "log")
    wait_until(lambda: process.poll() is not None or len(read_log(folder / "killed" / "rl")[1]) > 12)
    process.kill()
    assert process.wait() == -9 and "RL goes on from step" in touchstone(*arguments).stderr
    assert weights(folder / "killed" / "rl" / "model") == weights(folder / "unbroken" / "model")
    print("zero-2: the same weights after a kill")


def slurm(folder):
    recipe, run = prepared(folder, SHARDED)
    run_cases([Case(job=variant(STAGE.job(run), folder / "unbroken"))], folder / "launch", processes=2)
    # munge wants its socket on a short path that everyone may enter.
    cluster, out = SlurmCluster(Path(tempfile.mkdtemp(prefix="slurm-", dir="/tmp"))), folder / "run"
    cluster.folder.chmod(0o755)
    os.environ["SLURM_CONF"] = str(cluster.config)
    profile = ["cluster.retries=0", "cluster.stages.rl.nodes=2", "cluster.environment.GLOO_SOCKET_IFNAME=lo"]
    watched = ["wandb.mode=offline", "hooks.checkpoints=all"]
    try:
        cluster.start()
        touchstone("submit", recipe, "--out", out, *set_flags(*SHARDED, *profile, *watched))
        (job,) = (job for job in job_states(slurm_folder(out)).values() if job.stage == "rl")
        stage = Run.open(out).path("rl")
        cluster.wait_until(lambda: read_log(stage)[1] or not active_jobs(out), 1500)
        cluster.run("scancel", "--signal=USR1", "--batch", job.job_id)
        cluster.wait_until(lambda: not active_jobs(out), 1500)
        assert {job.state for job in job_states(slurm_folder(out)).values()} == {"completed"}
    finally:
        cluster.stop()
        shutil.rmtree(cluster.folder)
    assert job.log.read_text().count("Requeueing") == 1
    assert weights(out / "model") == weights(folder / "unbroken" / "model")
    assert all((out / "eval" / f"rl-{step}" / "results.json").is_file() for step in (10, 20, 30))
    logged = [row for part in read_parts(out) for row in part["rows"]]
    for figure in ("reward", "reply_tokens", "unparsed_share"):
        assert sorted(row["step"] for row in logged if f"train/{figure}" in row) == list(range(1, 31))
    print("The same weights after a requeue on two nodes, each checkpoint scored, and each step in W&B")


def smollm2(folder, raw, *overrides):
    shutil.copytree(Path(raw) / "fpb", folder / "raw" / "fpb")
    flags = set_flags(
        *(f"data.raw={folder}/raw", "pretrain=null", "sft=null", "eval.limit=16", "rl.tasks=fpb"),
        *("rl.steps=3", "rl.samples=4", "rl.global_batch_size=16", "rl.micro_batch_size=4"),
        *("rl.max_new_tokens=24", "rl.temperature=0.7", "rl.learning_rate=1.0e-5", "rl.zero_stage=0"),
        *("rl.precision=fp32", "rl.gradient_checkpointing=false", *overrides),
    )
    print(touchstone("run", "smollm2-cpu", "--out", folder / "run", *flags).stdout)
    for record in read_log(folder / "run" / "rl")[1]:
        print(record.model_dump(exclude_none=True))


if __name__ == "__main__":
    checks = {check.__name__: check for check in (seeds, processes, slurm, smollm2)}
    if not sys.argv[1:] or sys.argv[1] not in checks:
        sys.exit(__doc__)
    # Another number of threads adds in another order.
    os.environ["OMP_NUM_THREADS"] = "1"
    print(f"Working in {(root := Path(tempfile.mkdtemp(prefix='rl-')))}")
    checks[sys.argv[1]](root, *sys.argv[2:])
    shutil.rmtree(root)
