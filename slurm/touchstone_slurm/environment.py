"""What a job learns from its environment, and what it must not pass on to the jobs that it submits."""

import os
import re

# Slurm's commands take options from variables, and these would beat the script's own.
_SLURM = re.compile(r"(SLURM|SLURMD|SBATCH|SRUN|SQUEUE|SCANCEL|SINFO|SACCT|TOUCHSTONE_JOB)_")
_KEPT = {
    *("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT"),
    *("SBATCH_ACCOUNT", "SBATCH_PARTITION", "SBATCH_QOS", "SBATCH_RESERVATION"),
}
_OF_ONE_PROCESS = re.compile(
    r"(LOCAL_|GROUP_|ROLE_|NODE_|CROSS_)?(RANK|WORLD_SIZE)|MASTER_(ADDR|PORT)|(TORCHELASTIC|PMIX?)_.*"
    r"|(CUDA|ROCR)_VISIBLE_DEVICES|GPU_DEVICE_ORDINAL|ZE_AFFINITY_MASK"
)


def array_index() -> int | None:
    index = os.environ.get("SLURM_ARRAY_TASK_ID")
    return None if index is None else int(index)


def clean_environment() -> dict[str, str]:
    """The user's variables, keys included, without those that describe the job that we may be in."""
    variables = {
        name: value
        for name, value in os.environ.items()
        if name in _KEPT or not (_SLURM.match(name) or _OF_ONE_PROCESS.fullmatch(name))
    }
    if "SLURM_JOB_ID" in os.environ:
        # Often a folder on this node, which is deleted when this job ends.
        variables.pop("TMPDIR", None)
    return variables
