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
from touchstone_slurm.environment import launch_variables
from touchstone_slurm.job import Job, JobFiles, in_order
from touchstone_slurm.profile import Allocation, ClusterProfile

if TYPE_CHECKING:
    from jinja2 import Template


def render(job: Job, profile: ClusterProfile, folder: Path) -> str:
    resources = profile.resources(job.stage)
    nodes = resources.nodes if job.distributed else 1
    command = job.command or [resources.python, "-m", "touchstone_pipeline", *job.arguments]
    if any(holds_secret(str(word)) for word in command):
        raise UserError(
            f"The command of job {job.name} seems to hold a key or password, which would be written into "
            "its script. Export it in the shell that you submit from; jobs inherit it."
        )
    srun_options = [f"--ntasks={nodes}", f"--cpus-per-task={resources.cpus}", "--kill-on-bad-exit=1"]
    # Some clusters end a step soon after its first task, and the first node works on after the others.
    srun_options += ["--wait=0", "--export=ALL", *resources.srun_options]
    return _template().render(
        job=job,
        profile=profile,
        nodes=nodes,
        directives=map(_directive, _sbatch_options(job, profile, resources, nodes, folder)),
        waits_for=", ".join(JobFiles(folder, name).stem for name in (*job.after_ok, *job.after_any)),
        command=shlex.join(map(str, [*resources.container, *command])),
        state=str(JobFiles(folder, job.name).state),
        srun_options=shlex.join(srun_options),
        variables={
            "PYTHONUNBUFFERED": "1",
            **profile.environment,
            **(profile.nccl if resources.gpus_per_node else {}),
            **launch_variables(nodes, resources.processes_per_node),
        },
    )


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
    values = {
        "job-name": files.slurm_name,
        "partition": resources.partition,
        "account": profile.account,
        "qos": resources.qos,
        "nodes": nodes,
        "ntasks-per-node": 1,
        "gpus-per-node": resources.gpus_per_node,
        "cpus-per-task": resources.cpus,
        "mem": resources.memory,
        "time": resources.time,
        "array": job.array and f"0-{job.array - 1}{at_once}",
        "output": log.removesuffix(".log") + ".%a.log" if job.array else log,
        "open-mode": "append",
        "signal": f"B:{profile.signal}@{min(profile.signal_seconds, resources.seconds // 2)}",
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
