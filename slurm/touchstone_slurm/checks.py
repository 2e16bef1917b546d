"""Ask the live cluster whether jobs could ever start. Slurm accepts many that it then holds for ever."""

import os
import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from touchstone_core.errors import UserError, did_you_mean
from touchstone_slurm import units
from touchstone_slurm.client import NoSlurm, SlurmError, sbatch, slurm, table
from touchstone_slurm.job import Job, in_order
from touchstone_slurm.profile import STAGES, Allocation, ClusterProfile
from touchstone_slurm.scripts import write_scripts

_TRAINING = ("pretrain", "sft")


def test_only(jobs: Sequence[Job], profile: ClusterProfile, folder: Path) -> dict[str, str]:
    """Slurm's answer to each script, with nothing submitted."""
    scripts = zip(in_order(jobs), write_scripts(jobs, profile, folder), strict=True)
    return {job.name: sbatch(script, profile, job.stage, "--test-only") for job, script in scripts}


def check_profile(profile: ClusterProfile, stages: Collection[str] | None = None) -> list[str]:
    """Refuse a profile under which one of `stages` could never start. Returns warnings."""
    lines = slurm("scontrol", "--oneliner", "--all", "show", "partition").stdout.splitlines()
    described = (dict(re.findall(r"(\w+)=(\S*)", line)) for line in lines)
    partitions = {facts["PartitionName"]: facts for facts in described if "PartitionName" in facts}
    default = next((name for name, facts in partitions.items() if facts.get("Default") == "YES"), "")
    nodes = table("sinfo", "--noheader", "--all", "--Node", "--format=%R|%c|%m|%G")
    wanted = {stage: profile.resources(stage) for stage in STAGES if stages is None or stage in stages}
    problems, warnings = [], []
    for stage, resources in wanted.items():
        names = (resources.partition or os.environ.get("SBATCH_PARTITION") or default).split(",")
        obstacles = []
        for name in names:
            if name not in partitions:
                lack = f"has no partition '{name}'" if name else "has no default partition; name one"
                problems.append(f"{stage}: the cluster {lack}. {did_you_mean(name, list(partitions))}")
                continue
            if partitions[name].get("State") != "UP":
                warnings.append(f"Partition {name} is not up, so its jobs will wait.")
            found = [*_shortages(stage, resources, nodes, name), *_bans(profile, resources, partitions[name])]
            obstacles.append([f"{stage}: partition {name} {obstacle}" for obstacle in found])
            if limits := [*_limits(stage, resources, partitions[name])]:
                texts = [f"{stage}: partition {name} {limit}" for limit in limits]
                # A QOS can lift a partition's limits.
                (warnings if resources.qos else obstacles[-1]).extend(texts)
        # One partition of several is enough.
        problems += obstacles[0] if obstacles and all(obstacles) else []
    try:
        problems += _unknown_names("account", {profile.account})
        problems += _unknown_names("qos", {resources.qos for resources in wanted.values()})
    except (NoSlurm, SlurmError):
        warnings.append("The cluster's accounting does not answer, so the account and QOS are not checked.")
    if problems:
        raise UserError("The cluster profile does not fit this cluster.\n  " + "\n  ".join(problems))
    return list(dict.fromkeys(warnings))


def _node_count(stage: str, resources: Allocation) -> int:
    return resources.nodes if stage in _TRAINING else 1


def _shortages(stage: str, resources: Allocation, nodes: list[list[str]], partition: str) -> Iterator[str]:
    sizes = [
        (int(cpus.rstrip("+")), int(memory.rstrip("+")), _gpus(gres))
        for name, cpus, memory, gres in nodes
        if name == partition
    ]
    asked = (resources.cpus, units.megabytes(resources.memory or "0") or 0, resources.gpus_per_node)
    fitting = sum(all(has >= needs for has, needs in zip(size, asked, strict=True)) for size in sizes)
    # A cluster may hide its nodes from users.
    if sizes and fitting < _node_count(stage, resources):
        describe = "{} CPUs, {} MB and {} GPUs".format
        yield (
            f"has {fitting} nodes with {describe(*asked)}, and the stage needs "
            f"{_node_count(stage, resources)}. Its {len(sizes)} nodes have up to "
            f"{describe(*map(max, zip(*sizes, strict=True)))}. Lower nodes, cpus, memory or gpus_per_node."
        )


def _gpus(gres: str) -> int:
    """The count in a node's `gpu:a100:8(S:0-1),shard:16`."""
    return sum(map(int, re.findall(r"(?:^|,)gpu:(?:[^,(]*:)?(\d+)(?=[,(]|$)", gres)))


def _limits(stage: str, resources: Allocation, facts: dict[str, str]) -> Iterator[str]:
    longest = units.seconds(facts.get("MaxTime", ""))
    if longest and resources.seconds > longest:
        yield f"allows {facts['MaxTime']}, not {resources.time}. Lower time; a job that needs more requeues."
    count = _node_count(stage, resources)
    if facts.get("MaxNodes", "").isdigit() and count > int(facts["MaxNodes"]):
        yield f"allows {facts['MaxNodes']} nodes for a job, not {count}. Lower nodes."
    if facts.get("MinNodes", "").isdigit() and count < int(facts["MinNodes"]):
        yield f"takes only jobs of {facts['MinNodes']} nodes or more. Choose another partition."


def _bans(profile: ClusterProfile, resources: Allocation, facts: dict[str, str]) -> Iterator[str]:
    # AllowAccounts is left to Slurm: it also admits the accounts below those that it lists.
    if profile.account in facts.get("DenyAccounts", "").split(","):
        yield f"is closed to account {profile.account}."
    allowed = facts.get("AllowQos", "ALL").split(",")
    denied = facts.get("DenyQos", "").split(",")
    if resources.qos and (resources.qos in denied or not {"ALL", resources.qos} & set(allowed)):
        yield f"is closed to QOS {resources.qos}."


def _unknown_names(kind: str, names: set[str | None]) -> list[str]:
    if not any(names):
        return []
    listing = table("sacctmgr", "--noheader", "--parsable2", "show", kind)
    known = [row[0] for row in listing]
    return [
        f"The cluster has no {kind} '{name}'. {did_you_mean(name, known)}"
        for name in sorted(filter(None, names))
        if known and name.lower() not in map(str.lower, known)
    ]
