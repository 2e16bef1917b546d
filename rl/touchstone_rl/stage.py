"""The RL stage. It imports no engine: those run in the workers."""

from statistics import fmean
from typing import Any

from touchstone_core.errors import UserError
from touchstone_core.progress import say, warn
from touchstone_core.store.atomic import atomic_folder
from touchstone_core.store.stored import Stored
from touchstone_core.training.batches import check_batch
from touchstone_core.training.checkpoints import checkpoint_at
from touchstone_core.training.launch import Launch, run_workers
from touchstone_core.training.log import read_log
from touchstone_core.training.resume import find_resume_point
from touchstone_core.training.saved_models import share_model_files
from touchstone_rl.job import MODEL_FOLDER, RlJob

WORKER_ENVIRONMENT = {
    # All inputs are local. TRL and vLLM would report their use to a server.
    **dict.fromkeys(("HF_HUB_OFFLINE", "HF_DATASETS_OFFLINE", "VLLM_NO_USAGE_STATS"), "1"),
    # vLLM refuses to give its memory back where segments are expandable.
    **dict.fromkeys(("PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF"), "expandable_segments:False"),
}
_PROCESSES_FILE = "processes.json"
_MOSTLY_FLAT = 0.9


class _Processes(Stored):
    """How many processes wrote the checkpoints beside it."""

    FORMAT = "touchstone-rl-processes"

    count: int


def reinforce(job: RlJob, launch: Launch) -> dict[str, Any]:
    """Train `job.base` into `job.out/model`, or go on doing so. Call it once on each node."""
    if prepare_job(job, launch):
        run_workers("rl", "touchstone_rl.worker", job, job.out, launch, WORKER_ENVIRONMENT)
    return finish_job(job) if launch.node_rank == 0 else {}


def prepare_job(job: RlJob, launch: Launch) -> bool:
    """Check the job and clear the way for its workers. False when no step is left."""
    check_batch("rl", job.settings, launch.world_size)
    if (job.out / MODEL_FOLDER).is_dir():
        return False
    final = checkpoint_at(job.out, job.settings.steps)
    point = find_resume_point(job.out, lambda found: found.damage(weights_only=found == final))
    last = point.checkpoint
    if (
        last
        and last != final
        and (count := _Processes.load(job.out / _PROCESSES_FILE).count) != launch.world_size
    ):
        raise UserError(
            f"The checkpoints in {job.out} hold the state of {count} processes and cannot resume on "
            f"{launch.world_size}. Use {count}, or delete that folder to start RL again."
        )
    if launch.node_rank == 0:
        point.clear_the_way()
        point.warn_of_damage()
        if last:
            say(f"RL goes on from step {last.step}.")
        else:
            _Processes(count=launch.world_size).save(job.out / _PROCESSES_FILE)
            say(f"Starting TRL: {job.settings.steps:,} steps of {job.settings.global_batch_size:,} replies.")
    return last != final


def finish_job(job: RlJob) -> dict[str, Any]:
    if not (job.out / MODEL_FOLDER).is_dir():
        with atomic_folder(job.out / MODEL_FOLDER) as folder:
            share_model_files(checkpoint_at(job.out, job.settings.steps).folder, folder)
    steps, records = read_log(job.out)
    rewards, tenth = [record.reward or 0.0 for record in records], max(1, steps // 10)
    flat = fmean(record.no_spread_share or 0.0 for record in records)
    if flat >= _MOSTLY_FLAT:
        warn(
            f"In {flat:.0%} of the groups all replies had one reward ({fmean(rewards):.2f} on average), so "
            "RL had little to learn from. The rows are too hard, or the model knows them from tuning."
        )
    return {
        "steps": steps,
        "replies": steps * job.settings.global_batch_size,
        # Each is the mean over a tenth of the steps.
        "first_reward": fmean(rewards[:tenth]),
        "last_reward": fmean(rewards[-tenth:]),
        "no_spread_share": flat,
    }
