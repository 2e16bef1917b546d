"""Calls to Slurm's commands."""

import subprocess
from collections.abc import Mapping
from pathlib import Path

from touchstone_core.errors import TouchstoneError, UserError
from touchstone_slurm.environment import clean_environment
from touchstone_slurm.profile import ClusterProfile


class SlurmError(TouchstoneError):
    """A command failed. It says nothing about the jobs, which may well be running."""


class NoSlurm(UserError):
    """This machine lacks Slurm's commands."""


def slurm(
    *command: str, variables: Mapping[str, str | None] | None = None, patience: int = 180
) -> subprocess.CompletedProcess[str]:
    """Run a command in the clean environment, with `variables` set, or removed where they are None."""
    environment = {**clean_environment(), **(variables or {})}
    try:
        done = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            env={name: value for name, value in environment.items() if value is not None},
            timeout=patience,
        )
    except FileNotFoundError:
        raise NoSlurm(
            f"Slurm's {command[0]} is not on the PATH. Run this on the cluster's login node. "
            "Without Slurm, `touchstone submit --dry-run` writes the scripts and `touchstone run` runs here."
        ) from None
    except subprocess.TimeoutExpired:
        raise SlurmError(f"{command[0]} gave no answer in {patience} s. Try again.") from None
    if done.returncode:
        raise SlurmError(f"{command[0]} failed: {(done.stderr or done.stdout).strip()}")
    return done


def table(*command: str) -> list[list[str]]:
    return [line.split("|") for line in slurm(*command).stdout.splitlines() if line.strip()]


def sbatch(script: Path, profile: ClusterProfile, stage: str, *options: str) -> str:
    """What sbatch answers. SBATCH_ACCOUNT and its like count only where the profile is silent."""
    resources = profile.resources(stage)
    chosen = {"ACCOUNT": profile.account, "PARTITION": resources.partition, "QOS": resources.qos}
    overruled = {f"SBATCH_{name}": None for name, value in chosen.items() if value}
    try:
        done = slurm("sbatch", *options, str(script), variables=overruled)
    except SlurmError as error:
        raise UserError(
            f"{error}\nThe script is {script}. Check the cluster profile's settings for stage '{stage}', "
            "then submit again; jobs that are already queued are kept."
        ) from None
    return (done.stdout or done.stderr).strip()
