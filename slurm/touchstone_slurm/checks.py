"""Ask the live cluster whether jobs could ever start. Slurm accepts many that it then holds for ever."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from touchstone_core.errors import UserError, did_you_mean
from touchstone_slurm import units
from touchstone_slurm.client import NoSlurm, SlurmError, slurm, table
from touchstone_slurm.job import Job
from touchstone_slurm.profile import Allocation, ClusterProfile

# Each partition's settings, by its name.
_Partitions = dict[str, dict[str, str]]


@dataclass(frozen=True)
class _Node:
    name: str
    partition: str
    cpus: int
    megabytes: int
    # Counts by type. GPUs without a type are under "".
    gpus: dict[str, int]

    def size(self, gpu_type: str | None = None) -> tuple[int, int, int]:
        return self.cpus, self.megabytes, self.gpus.get(gpu_type, 0) if gpu_type else sum(self.gpus.values())

    def fits(self, resources: Allocation) -> bool:
        sizes = zip(self.size(resources.gpu_type), _asked(resources), strict=True)
        return all(has >= needs for has, needs in sizes)


def check_profile(profile: ClusterProfile, jobs: Sequence[Job]) -> list[str]:
    """Refuse a profile under which one of `jobs` could never start. Returns warnings."""
    partitions, nodes = _partitions(), _nodes()
    wanted = {job.stage: profile.resources(job.stage) for job in jobs}
    training = {job.stage for job in jobs if job.distributed}
    problems, warnings = [], []
    for stage, resources in wanted.items():
        count = resources.nodes if stage in training else 1
        obstacles = []
        for name in _partition_names(resources, partitions):
            if name not in partitions:
                lack = f"has no partition '{name}'" if name else "has no default partition; name one"
                problems.append(f"{stage}: the cluster {lack}. {did_you_mean(name, list(partitions))}")
                continue
            if partitions[name].get("State") != "UP":
                warnings.append(f"Partition {name} is not up, so its jobs will wait.")
            if stage in training:
                warnings += _preemption_warnings(name, partitions, profile.stop_margin(stage))
            own = [node for node in nodes if node.partition == name]
            found = [*_shortages(resources, count, own), *_bans(profile, resources, partitions[name])]
            obstacles.append([f"{stage}: partition {name} {obstacle}" for obstacle in found])
            if limits := [*_limits(resources, count, partitions[name])]:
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


def leaves_room(large: Allocation, small: Allocation) -> bool:
    """Whether the cluster can run a job of one node while it runs one of `large.nodes`."""
    partitions, nodes = _partitions(), _nodes()

    def candidates(resources: Allocation) -> dict[str, _Node]:
        names = _partition_names(resources, partitions)
        return {node.name: node for node in nodes if node.partition in names and node.fits(resources)}

    taken, usable = candidates(large), candidates(small)
    # A cluster may hide its nodes from users.
    if not taken or len(taken) > large.nodes or usable.keys() - taken.keys():
        return True
    if any(each.memory == "0" or "--exclusive" in each.sbatch_options for each in (large, small)):
        return False
    together = [first + second for first, second in zip(_asked(large), _asked(small), strict=True)]
    return any(
        all(has >= needs for has, needs in zip(node.size(), together, strict=True))
        for node in usable.values()
    )


def _partitions() -> _Partitions:
    lines = slurm("scontrol", "--oneliner", "--all", "show", "partition").stdout.splitlines()
    described = (dict(re.findall(r"(\w+)=(\S*)", line)) for line in lines)
    return {facts["PartitionName"]: facts for facts in described if "PartitionName" in facts}


def _partition_names(resources: Allocation, partitions: _Partitions) -> list[str]:
    default = next((name for name, facts in partitions.items() if facts.get("Default") == "YES"), "")
    return (resources.partition or os.environ.get("SBATCH_PARTITION") or default).split(",")


def _nodes() -> list[_Node]:
    """A node comes once for each of its partitions."""
    rows = table("sinfo", "--noheader", "--all", "--Node", "--format=%N|%R|%c|%m|%G")
    return [
        _Node(name, partition, int(cpus.rstrip("+")), int(memory.rstrip("+")), _gpus(gres))
        for name, partition, cpus, memory, gres in rows
    ]


def _gpus(gres: str) -> dict[str, int]:
    """From a node's `gpu:a100:8(S:0-1),shard:16`."""
    counts: dict[str, int] = {}
    for kind, count in re.findall(r"(?:^|,)gpu:(?:([^,(:]*):)?(?:no_consume:)?(\d+)(?=[,(]|$)", gres):
        counts[kind] = counts.get(kind, 0) + int(count)
    return counts


def _asked(resources: Allocation) -> tuple[int, int, int]:
    return resources.cpus, units.megabytes(resources.memory or "0") or 0, resources.gpus_per_node


def _shortages(resources: Allocation, count: int, nodes: list[_Node]) -> Iterator[str]:
    fitting = sum(node.fits(resources) for node in nodes)
    # A cluster may hide its nodes from users.
    if not nodes or fitting >= count:
        return
    types = sorted({kind for node in nodes for kind in node.gpus if kind})
    if resources.gpus_per_node and resources.gpu_type and resources.gpu_type not in types:
        cure = did_you_mean(resources.gpu_type, types) if types else "It names no types: set it to null."
        yield f"has no GPUs of gpu_type '{resources.gpu_type}'. {cure}"
        return
    describe = "{} CPUs, {} MB and {} GPUs".format
    largest = map(max, zip(*(node.size(resources.gpu_type) for node in nodes), strict=True))
    yield (
        f"has {fitting} nodes with {describe(*_asked(resources))}, and the stage needs {count}. "
        f"Its {len(nodes)} nodes have up to {describe(*largest)}. Lower nodes, cpus, memory or gpus_per_node."
    )


def _preemption_warnings(name: str, partitions: _Partitions, margin: int) -> Iterator[str]:
    """Without a GraceTime, a preempted job has only KillWait, which is usually shorter than a step."""
    facts = partitions[name]
    loss = "it may be ended before it has saved, and then goes on from its last checkpoint"
    if re.search(r"PreemptType\s*= preempt/qos", slurm("scontrol", "show", "config").stdout):
        yield f"If training is preempted and its QOS's GraceTime is under {margin} s, {loss}."
        return
    outranked = any(int(other["PriorityTier"]) > int(facts["PriorityTier"]) for other in partitions.values())
    ends_jobs = re.search("CANCEL|REQUEUE", facts.get("PreemptMode", ""))
    if outranked and ends_jobs and int(facts["GraceTime"]) < margin:
        yield (
            f"Partition {name} gives a preempted job a GraceTime of {facts['GraceTime']} s, and "
            f"signal_seconds allows {margin} s for a step and a save. If training is preempted, {loss}."
        )


def _limits(resources: Allocation, count: int, facts: dict[str, str]) -> Iterator[str]:
    longest = units.seconds(facts.get("MaxTime", ""))
    if longest and resources.seconds > longest:
        yield f"allows {facts['MaxTime']}, not {resources.time}. Lower time; a job that needs more requeues."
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
