"""What a recipe will take, from its config and its model's dimensions alone."""

from collections.abc import Iterator
from itertools import filterfalse
from typing import Any

from touchstone_core.gpus import A100, Gpu, find_gpu
from touchstone_core.models import ModelShape
from touchstone_core.progress import say
from touchstone_data_prep.hub.listing import origin
from touchstone_data_prep.hub.preview import Preview
from touchstone_pipeline.config.recipe import Recipe
from touchstone_pipeline.executors.machine import training_memory_gib, training_processes
from touchstone_pipeline.executors.slurm import profile_of
from touchstone_pipeline.run.folder import Run
from touchstone_pipeline.run.preflight import absent_inputs, check_fit, check_task_names, left_out
from touchstone_pipeline.stages.base_model import base_shape
from touchstone_pipeline.stages.record import BuildStage, Cost, Hardware
from touchstone_pipeline.stages.registry import TRAINING_STAGES

_GIB = 2**30
_USUAL_CARDS_GIB = (40, 80)


def plan(recipe: Recipe, world_sizes: dict[str, int], mfu: float | None = None) -> dict[str, Any]:
    shape = base_shape(recipe.model.base)
    check_fit(recipe, shape, world_sizes)
    check_task_names(recipe)
    warnings = [*absent_inputs(recipe), *left_out(recipe)]
    stages: dict[str, dict[str, Any]] = {}
    assumptions: list[str] = []
    for name in recipe.training_stages:
        hardware = Hardware(world_sizes[name], stage_gpu(recipe, name, warnings), mfu)
        cost = TRAINING_STAGES[name].cost(recipe, shape, hardware)
        builders = [
            each for each in recipe.stage_types if isinstance(each, BuildStage) and each.serves == name
        ]
        stages[name] = _figures(cost, hardware, [each.disk(recipe) for each in builders])
        (warnings if cost.steps is None else assumptions).append(cost.assumption)
        if not stages[name]["fits"][f"{hardware.gpu.memory_gib}gb"]:
            warnings.append(_lack_of_memory(name, cost, f"the {hardware.gpu.name}", hardware.gpu.memory_gib))
    requests = {stage.name: most for stage in recipe.stage_types if (most := stage.requests(recipe))}
    assumptions += (
        f"Stage {name} asks for at most {most:,} replies, second tries included. It reuses stored ones."
        for name, most in requests.items()
    )
    return {
        "name": recipe.name,
        "model": recipe.model.base,
        "parameters": shape.parameters,
        "stages": stages,
        **_totals(list(stages.values())),
        "requests": requests,
        "licences": [
            str(origin(name, each)) for name, each in recipe.sources.items() if each.is_on_hub or each.licence
        ],
        "assumptions": [
            *assumptions,
            "Times leave out queueing, data preparation and evaluation.",
            "Memory is calculated for the longest input. `touchstone check-gpu` measures it on your GPUs.",
        ],
        "warnings": list(dict.fromkeys(warnings)),
    }


def local_memory_warnings(run: Run, shape: ModelShape) -> Iterator[str]:
    """For each training stage that is still to run, and that would not fit on this machine's GPUs."""
    recipe = run.recipe
    if not (gib := training_memory_gib(recipe.local)):
        return
    # The kind of GPU decides only the speed.
    hardware = Hardware(training_processes(recipe.local), A100)
    for name in filterfalse(run.finished, recipe.training_stages):
        cost = TRAINING_STAGES[name].cost(recipe, shape, hardware)
        if sum(cost.memory.values()) > gib * _GIB:
            yield _lack_of_memory(name, cost, "one of this machine's", round(gib, 1))


def _lack_of_memory(stage: str, cost: Cost, card: str, gib: float) -> str:
    needed = round(sum(cost.memory.values()) / _GIB, 1)
    return f"Stage {stage} needs about {needed} GB a GPU, and {card} has {gib:g} GB. {cost.memory_cure}"


def read_sources(recipe: Recipe) -> tuple[list[Preview], list[str]]:
    """The first rows of every source, and the warnings that they and the sources' sizes give."""
    previews = []
    for preview in (each for stage in recipe.stage_types for each in stage.preview(recipe)):
        say(f"{preview.source}: {'cannot be read' if preview.error else preview.start or 'read'}")
        previews.append(preview)
    warnings = [f"{preview.source}: {warning}" for preview in previews for warning in preview.warnings]
    if not any(preview.error for preview in previews):
        warnings += (
            warning for stage in recipe.stage_types for warning in stage.shortfalls(recipe, previews)
        )
    return previews, warnings


def stage_gpu(recipe: Recipe, stage: str, warnings: list[str]) -> Gpu:
    named = profile_of(recipe).resources(TRAINING_STAGES[stage].resources).gpu_type
    known = find_gpu(named) if named else A100
    if not known:
        warnings.append(f"The plan knows A100, H100 and H200, and not '{named}'. Its figures are the A100's.")
    return known or A100


def _figures(cost: Cost, hardware: Hardware, data_disks: list[tuple[int, int]]) -> dict[str, Any]:
    memory, data = sum(cost.memory.values()), sum(kept for kept, _ in data_disks)
    by_length = {
        "steps": cost.steps,
        "tokens": cost.tokens,
        "days": round(cost.gpu_hours / hardware.gpus / 24, 2),
        "gpu_hours": round(cost.gpu_hours, 1),
        "disk_gb": round((cost.disk + data) / _GIB, 1),
        "disk_gb_unevaluated": round((max(cost.disk, cost.disk_unevaluated) + data) / _GIB, 1),
        # The most that its data takes while it is being prepared, before there is any checkpoint.
        "disk_gb_preparing": round((data + sum(scratch for _, scratch in data_disks)) / _GIB, 1),
    }
    cards = sorted({*_USUAL_CARDS_GIB, hardware.gpu.memory_gib})
    return {
        "gpus": hardware.gpus,
        "gpu": hardware.gpu.name,
        "memory_gb": round(memory / _GIB, 1),
        "memory_parts_gb": {name: round(size / _GIB, 2) for name, size in cost.memory.items()},
        "fits": {f"{card}gb": memory <= card * _GIB for card in cards},
        **(dict.fromkeys(by_length) if cost.steps is None else by_length),
    }


def _totals(stages: list[dict[str, Any]]) -> dict[str, float | None]:
    totals = {key: sum(stage[key] or 0 for stage in stages) for key in ("days", "gpu_hours", "disk_gb")}
    # The scratch files are gone before training starts, so the disk must hold the larger of the two.
    totals["disk_gb"] = max(totals["disk_gb"], sum(stage["disk_gb_preparing"] or 0 for stage in stages))
    known = all(stage["steps"] is not None for stage in stages)
    return {key: round(total, 2) if known else None for key, total in totals.items()}
