"""This machine's GPUs, found without importing torch, and how a local run shares them out."""

import os
import re
import shutil
import subprocess
import sys
from functools import cache

from touchstone_core.errors import UserError
from touchstone_core.training.launch import Launch
from touchstone_pipeline.config.recipe import LocalSettings, Recipe
from touchstone_pipeline.stages.registry import TRAINING_STAGES


@cache
def visible_gpus() -> list[str]:
    """The GPUs that this process may use, as CUDA_VISIBLE_DEVICES names them."""
    if not shutil.which("nvidia-smi"):
        return []
    listing = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True).stdout
    count = sum(line.startswith("GPU ") for line in listing.splitlines())
    chosen = os.environ.get("CUDA_VISIBLE_DEVICES")
    if chosen is None or not count:
        return [str(index) for index in range(count)]
    return [name for name in map(str.strip, chosen.split(",")) if name and name != "-1"]


def training_processes(local: LocalSettings) -> int:
    return local.gpus or len(visible_gpus()) or local.cpu_processes


def stage_processes(recipe: Recipe, stage: str) -> int:
    """Unlike GPUs, processes on a CPU are there for the asking, so a stage gets those that it needs."""
    processes = training_processes(recipe.local)
    if recipe.local.gpus or visible_gpus() or stage not in recipe.training_stages:
        return processes
    return max(processes, TRAINING_STAGES[stage].least_processes(recipe))


def check_gpus(local: LocalSettings) -> None:
    if local.gpus and local.gpus > len(visible_gpus()):
        raise UserError(
            f"local.gpus is {local.gpus}, and this machine shows {len(visible_gpus())} GPUs. "
            "Lower it, or set it to null to use what there is."
        )


def training_memory_gib(local: LocalSettings) -> float | None:
    """Of the smallest GPU that trains. None where nvidia-smi does not tell, as for MIG slices."""
    names = visible_gpus()[: training_processes(local)]
    if not names:
        return None
    query = ["nvidia-smi", "--query-gpu=index,uuid,memory.total", "--format=csv,noheader"]
    listing = subprocess.run(query, capture_output=True, text=True).stdout
    sizes = (
        int(mib) / 1024
        for index, uuid, mib in re.findall(r"^(\d+), (\S+), (\d+) MiB", listing, re.MULTILINE)
        if any(name == index or uuid.startswith(name) for name in names)
    )
    return min(sizes, default=None)


def spare_gpus(local: LocalSettings) -> list[str]:
    return visible_gpus()[training_processes(local) :]


def interpreter(local: LocalSettings, stage: str) -> str:
    return local.python.get(stage, sys.executable)


def local_launch(recipe: Recipe, stage: str) -> Launch:
    return Launch(
        processes_per_node=stage_processes(recipe, stage),
        python=interpreter(recipe.local, stage),
        needs_gpu=bool(visible_gpus()),
    )
