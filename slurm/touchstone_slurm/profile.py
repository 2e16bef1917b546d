"""A cluster's names and limits, and what each stage asks of it."""

import re
import sys
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, field_validator

from touchstone_core.secrets import holds_secret, is_secret_name
from touchstone_core.settings import Settings
from touchstone_slurm import units

# The scripts set these, and submitting, requeueing and cancelling rely on them.
_OWN_OPTIONS = {
    *("job-name", "output", "error", "open-mode", "dependency", "kill-on-invalid-dep", "array", "signal"),
    *("requeue", "no-requeue", "wait", "wrap", "clusters", "nodes", "ntasks", "ntasks-per-node", "time"),
}


def _line(text: str) -> str:
    if not text.isprintable():
        raise ValueError("must be one line, without control characters.")
    if holds_secret(text):
        raise ValueError(
            "seems to hold a key or password, which would be written into the job scripts. "
            "Export it in the shell that you submit from; jobs inherit it."
        )
    return text


def _option(text: str) -> str:
    match = re.fullmatch(r"--([a-z][a-z-]*)(=.*)?", text)
    if not match:
        raise ValueError("write each option in its long form, such as --constraint=a100.")
    if match[1] in _OWN_OPTIONS:
        raise ValueError(f"--{match[1]} is set by touchstone or by another key. Remove it.")
    return text


def _spelled(value: Any) -> Any:
    return str(value).lower() if isinstance(value, bool) else value


Line = Annotated[str, BeforeValidator(_spelled), AfterValidator(_line)]
Option = Annotated[Line, AfterValidator(_option)]
Name = Annotated[str, Field(pattern=r"^[\w.,@+:/-]+$")]


class Resources(Settings):
    """What one stage's jobs ask for. A key that is left out comes from the stage named `default`."""

    nodes: int | None = Field(None, ge=1)
    """Nodes for a training job; 1 if unset. Other jobs always take one."""
    gpus_per_node: int | None = Field(None, ge=0)
    """GPUs on each node; none if unset."""
    gpu_type: str | None = Field(None, pattern=r"^[\w.+-]+$")
    """The GPU type as `sinfo -o %G` shows it; any if unset. `plan` estimates for this type."""
    processes_per_node: int | None = Field(None, ge=1)
    """Training processes on each node; one per GPU if unset."""
    cpus: int | None = Field(None, ge=1)
    """CPUs on each node; one per process if unset."""
    memory: str | None = None
    """Memory on each node, such as 64G. 0 takes all of it; unset leaves it to the cluster."""
    time: str | None = None
    """The time limit, as hours:minutes:seconds or days-hours; 24 hours if unset."""
    partition: Name | None = None
    """Replaces the profile's partition for this stage."""
    qos: Name | None = None
    """Replaces the profile's QOS for this stage."""
    array_limit: int | None = Field(None, ge=1)
    """The most tasks of one job array that run at once."""
    python: Line | None = None
    """The interpreter that has touchstone-gpt installed. If unset: `python` in a container, or this one."""
    container: list[Line] | None = None
    """A command that starts a container and takes the program to run: [apptainer, exec, --nv, a.sif]."""
    sbatch_options: list[Option] | None = None
    """More options for sbatch, such as --exclusive or --constraint=a100."""
    srun_options: list[Option] | None = None
    """More options for srun, such as --container-image=... for Pyxis."""

    @field_validator("time")
    @classmethod
    def _is_time(cls, time: str | None) -> str | None:
        if time is not None and re.fullmatch(r"\d+:\d+", time):
            raise ValueError(f"Slurm reads {time} as minutes and seconds. Write {time}:00 or 00:{time}.")
        if time is not None and (units.seconds(time) or 0) < 60:
            raise ValueError("write a limit of a minute or more, such as 24:00:00 or 2-00:00:00.")
        return time

    @field_validator("memory")
    @classmethod
    def _is_memory(cls, memory: str | None) -> str | None:
        if memory not in (None, "0") and (memory.isdigit() or units.megabytes(memory) is None):
            raise ValueError("write a whole number and M, G or T, such as 64G; or 0 for all of a node's.")
        return memory and memory.upper().removesuffix("B")


@dataclass(frozen=True)
class Allocation:
    """A stage's `Resources`, with every default filled in."""

    processes_per_node: int
    cpus: int
    python: str
    nodes: int = 1
    gpus_per_node: int = 0
    gpu_type: str | None = None
    memory: str | None = None
    time: str = "24:00:00"
    partition: str | None = None
    qos: str | None = None
    array_limit: int | None = None
    container: list[str] = field(default_factory=list)
    sbatch_options: list[str] = field(default_factory=list)
    srun_options: list[str] = field(default_factory=list)

    @property
    def seconds(self) -> int:
        return units.seconds(self.time) or 0


class ClusterProfile(Settings):
    """How to run jobs on one Slurm cluster."""

    partition: Name | None = None
    """The partition for every stage that names none; the cluster's default if unset."""
    account: Name | None = None
    """The account to charge."""
    qos: Name | None = None
    """The quality of service for every stage that names none."""
    modules: list[Line] = []
    """Environment modules to load in each job."""
    setup: list[Line] = []
    """Shell lines to run in each job, after the modules."""
    environment: dict[str, Line] = {}
    """Environment variables for each job. Values are taken literally."""
    nccl: dict[str, Line] = {}
    """NCCL's variables, such as NCCL_SOCKET_IFNAME, for jobs that have GPUs."""
    signal: Literal["USR1", "USR2"] = "USR1"
    """The signal that asks a job to save and stop: `USR1` or `USR2`."""
    signal_seconds: int = Field(600, ge=1, le=65535)
    """How long before the time limit a job stops, up to half the limit. Allow for one step and one save."""
    retries: int = Field(3, ge=0, le=100)
    """How often a job that fails without making progress is run again."""
    evaluations: Literal["auto", "jobs", "pauses"] = "auto"
    """Score checkpoints in `jobs` of their own, or in `pauses` of training. `auto` chooses."""
    stages: dict[str, Resources] = {}
    """Resources for data, corpus, distil, pretrain, sft, rl, merge, eval and report, and a `default`."""

    @field_validator("environment", "nccl")
    @classmethod
    def _are_plain_variables(cls, variables: dict[str, str]) -> dict[str, str]:
        for name in variables:
            if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
                raise ValueError(f"{name!r} is not a variable's name. Use letters, digits and _.")
            if is_secret_name(name):
                raise ValueError(
                    f"{name} would be written into the job scripts. Remove it, and export it in the "
                    "shell that you submit from; jobs inherit it."
                )
        return variables

    def stop_margin(self, stage: str) -> int:
        """Seconds before its time limit at which a job is asked to stop."""
        return min(self.signal_seconds, self.resources(stage).seconds // 2)

    def resources(self, stage: str) -> Allocation:
        values: dict[str, Any] = {"partition": self.partition, "qos": self.qos}
        for name in ("default", stage):
            values |= self.stages.get(name, Resources()).model_dump(exclude_none=True)
        values.setdefault("processes_per_node", values.get("gpus_per_node") or 1)
        values.setdefault("cpus", values["processes_per_node"])
        pyxis = any(option.startswith("--container") for option in values.get("srun_options", ()))
        values.setdefault("python", "python" if values.get("container") or pyxis else sys.executable)
        return Allocation(**values)
