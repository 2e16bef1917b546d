"""Jobs as sbatch files. Nothing here needs Slurm."""

import re
import shlex
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from touchstone_core.errors import UserError
from touchstone_core.secrets import holds_secret
from touchstone_core.store.atomic import write_text
from touchstone_slurm.job import Job, JobFiles, in_order
from touchstone_slurm.profile import Allocation, ClusterProfile

if TYPE_CHECKING:
    from jinja2 import Template


def render(job: Job, profile: ClusterProfile, folder: Path) -> str:
    resources = profile.resources(job.stage)
    nodes = resources.nodes if job.distributed else 1
    return _template().render(
        job=job,
        profile=profile,
        directives=map(_directive, _sbatch_options(job, profile, resources, nodes, folder)),
        waits_for=", ".join(JobFiles(folder, name).stem for name in (*job.after_ok, *job.after_any)),
        command=_command(job, profile),
        state=str(JobFiles(folder, job.name).state),
        srun_options=_srun_options(nodes, resources, "--kill-on-bad-exit=1", *resources.srun_options),
        variables={
            "PYTHONUNBUFFERED": "1",
            **profile.environment,
            **(profile.nccl if resources.gpus_per_node else {}),
            "TOUCHSTONE_JOB_NODES": str(nodes),
            "TOUCHSTONE_JOB_PROCESSES": str(resources.processes_per_node),
        },
        **(_pause(job.in_pauses, profile, nodes, resources) if job.in_pauses else {}),
    )


def _command(job: Job, profile: ClusterProfile) -> str:
    resources = profile.resources(job.stage)
    command = job.command or [resources.python, "-m", "touchstone_pipeline", *job.arguments]
    if any(holds_secret(str(word)) for word in command):
        raise UserError(
            f"The command of job {job.name} seems to hold a key or password, which would be written into "
            "its script. Export it in the shell that you submit from; jobs inherit it."
        )
    return shlex.join(map(str, [*resources.container, *command]))


def _srun_options(nodes: int, resources: Allocation, *more: str) -> str:
    # Some clusters end a step soon after its first task, and one node may work on after the others.
    options = [f"--ntasks={nodes}", f"--cpus-per-task={resources.cpus}", "--wait=0", "--export=ALL"]
    return shlex.join([*options, *more])


def _pause(work: Job, profile: ClusterProfile, nodes: int, allocation: Allocation) -> dict[str, str]:
    """The work gets the whole allocation, for no longer than a job of its own would run."""
    own = profile.resources(work.stage)
    limit = min(own, allocation, key=lambda resources: resources.seconds).time
    options = ["--kill-on-bad-exit=0", f"--time={limit}", *own.srun_options]
    return {
        "pause_command": _command(work, profile),
        "pause_srun_options": _srun_options(nodes, allocation, *options),
    }


def write_scripts(jobs: Sequence[Job], profile: ClusterProfile, folder: Path) -> list[Path]:
    scripts = {JobFiles(folder, job.name): render(job, profile, folder) for job in in_order(jobs)}
    for files, text in scripts.items():
        write_text(files.script, text)
        # Without its log's folder a job fails before it can say why.
        files.log().parent.mkdir(exist_ok=True)
        files.state.mkdir(parents=True, exist_ok=True)
    return [files.script for files in scripts]


def _sbatch_options(
    job: Job, profile: ClusterProfile, resources: Allocation, nodes: int, folder: Path
) -> list[str]:
    files = JobFiles(folder, job.name)
    if re.search(r"[\\\x00-\x1f\ud800-\udfff]", str(files.log())):
        raise UserError(
            f"Slurm cannot write logs under {str(folder)!r}, whose path holds a backslash, a control "
            "character or bytes that are not UTF-8. Choose another --out."
        )
    log = str(files.log()).replace("%", "%%")
    at_once = f"%{resources.array_limit}" if resources.array_limit else ""
    gpu_type = f"{resources.gpu_type}:" if resources.gpu_type else ""
    values = {
        "job-name": files.slurm_name,
        "partition": resources.partition,
        "account": profile.account,
        "qos": resources.qos,
        "nodes": nodes,
        "ntasks-per-node": 1,
        "gpus-per-node": resources.gpus_per_node and f"{gpu_type}{resources.gpus_per_node}",
        "cpus-per-task": resources.cpus,
        "mem": resources.memory,
        "time": resources.time,
        "array": job.array and f"0-{job.array - 1}{at_once}",
        "output": log.removesuffix(".log") + ".%a.log" if job.array else log,
        "open-mode": "append",
        "signal": f"B:{profile.signal}@{profile.stop_margin(job.stage)}",
        "kill-on-invalid-dep": "yes",
        "export": "ALL",
    }
    options = [f"--{name}={value}" for name, value in values.items() if value]
    return [*options, "--requeue", *resources.sbatch_options]


def _directive(option: str) -> str:
    """sbatch reads these lines itself: it knows quotes and backslashes, and expands nothing."""
    name, _, value = option.partition("=")
    if not re.search(r"""[\s"'#\\]""", value):
        return option
    escaped = re.sub(r'["\\]', r"\\\g<0>", value)
    return f'{name}="{escaped}"'


@cache
def _template() -> "Template":
    from jinja2 import Environment, StrictUndefined

    environment = Environment(trim_blocks=True, keep_trailing_newline=True, undefined=StrictUndefined)
    environment.filters["quote"] = shlex.quote
    return environment.from_string(Path(__file__).with_name("job.sbatch.jinja").read_text(encoding="utf-8"))
