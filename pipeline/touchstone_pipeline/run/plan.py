"""What a recipe will take, from its config and its model's dimensions alone."""

from dataclasses import asdict
from typing import Any

from touchstone_core.models import ModelShape
from touchstone_core.store.fingerprint import visible_files
from touchstone_pipeline.config.recipe import Recipe
from touchstone_pipeline.run.preflight import absent_inputs, check_fit, check_task_names
from touchstone_pipeline.stages.base_model import base_shape
from touchstone_pretrain.estimate import estimate_pretraining
from touchstone_pretrain.throughput import A100_FLOPS
from touchstone_sft.estimate import estimate_tuning

_GIB = 2**30
_CARDS_GIB = (40, 80)
_BYTES_PER_TOKEN = 4
# The paper's count, and a typical length of its rows. The true ones are known only once the mix is built.
_INSTRUCTION_ROWS, _TOKENS_PER_ROW = 300_000, 400
# The CUDA context, NCCL's buffers and the allocator's slack, which the tuning estimate leaves out.
_TUNING_OVERHEAD = 3 * _GIB


def plan(recipe: Recipe, world_sizes: dict[str, int], mfu: float = 0.5) -> dict[str, Any]:
    shape = base_shape(recipe.model.base)
    check_fit(recipe, shape, world_sizes)
    check_task_names(recipe)
    warnings = absent_inputs(recipe)
    stages: dict[str, dict[str, Any]] = {}
    if recipe.pretrain:
        stages["pretrain"] = _pretraining(recipe, shape, world_sizes["pretrain"], mfu, warnings)
    if recipe.sft:
        stages["sft"] = _tuning(recipe, shape, world_sizes["sft"], mfu)
    for name, stage in stages.items():
        if not any(stage["fits"].values()):
            cure = "tensor_parallel or recompute_layers" if name == "pretrain" else "zero_stage"
            warnings.append(
                f"Stage {name} needs about {stage['memory_gb']} GB a GPU, more than an 80 GB card has. "
                f"Lower {name}.micro_batch_size, or raise {name}.{cure}."
            )
    totals = {key: [stage[key] for stage in stages.values()] for key in ("days", "gpu_hours", "disk_gb")}
    return {
        "name": recipe.name,
        "model": recipe.model.base,
        "parameters": shape.parameters,
        "stages": stages,
        **{key: None if None in values else round(sum(values), 2) for key, values in totals.items()},
        "assumptions": [
            f"Times are for A100s at {mfu:.0%} MFU, without queueing, data preparation and evaluation.",
            f"Tuning is taken to have {_INSTRUCTION_ROWS:,} rows of {_TOKENS_PER_ROW} tokens on average.",
            "Memory is calculated for the longest input. `touchstone check-gpu` measures it on your GPUs.",
        ],
        "warnings": warnings,
    }


def _pretraining(
    recipe: Recipe, shape: ModelShape, gpus: int, mfu: float, warnings: list[str]
) -> dict[str, Any]:
    settings = recipe.pretrain
    assert settings
    text_bytes = sum(
        file.stat().st_size
        for _, path in recipe.corpus.input_paths()
        if path.exists()
        for file in visible_files(path)
    )
    budget = recipe.blend.token_budget or text_bytes // _BYTES_PER_TOKEN
    estimate = estimate_pretraining(settings, shape, gpus, max(budget, 1))
    saves = -(-estimate.steps // settings.save_every)
    # Besides the last ones: the best, and the one being written.
    kept = min(saves, (settings.keep_last or saves) + 2)
    token_files = 4 * (text_bytes // _BYTES_PER_TOKEN or budget)
    disk = kept * (estimate.checkpoint_bytes + estimate.export_bytes) + token_files
    most = disk + (saves - kept) * estimate.checkpoint_bytes
    parts = asdict(estimate.memory)
    figures = _figures(gpus, estimate.steps, estimate.tokens, parts, estimate.gpu_hours(mfu), (disk, most))
    if not budget and not settings.steps:
        warnings.append(
            "Pretraining's length is unknown until the corpus exists or blend.token_budget is set."
        )
        figures |= dict.fromkeys(("steps", "tokens", "days", "gpu_hours", "disk_gb", "disk_gb_unevaluated"))
    return figures


def _tuning(recipe: Recipe, shape: ModelShape, gpus: int, mfu: float) -> dict[str, Any]:
    settings = recipe.sft
    assert settings
    estimate = estimate_tuning(settings, shape, gpus, recipe.mix.max_length, _INSTRUCTION_ROWS)
    tokens = estimate.steps * settings.global_batch_size * min(_TOKENS_PER_ROW, recipe.mix.max_length)
    gpu_hours = 6 * shape.parameters * tokens / (mfu * A100_FLOPS) / 3600
    parts = estimate.memory | {"overhead": _TUNING_OVERHEAD}
    most = -(-estimate.steps // settings.save_every) * estimate.checkpoint_bytes + estimate.model_bytes
    return _figures(gpus, estimate.steps, tokens, parts, gpu_hours, (estimate.disk_bytes, most))


def _figures(
    gpus: int, steps: int, tokens: int, memory: dict[str, int], gpu_hours: float, disk: tuple[int, int]
) -> dict[str, Any]:
    total = sum(memory.values())
    return {
        "gpus": gpus,
        "steps": steps,
        "tokens": tokens,
        "memory_gb": round(total / _GIB, 1),
        "memory_parts_gb": {name: round(size / _GIB, 2) for name, size in memory.items()},
        "fits": {f"{card}gb": total <= card * _GIB for card in _CARDS_GIB},
        "days": round(gpu_hours / gpus / 24, 2),
        "gpu_hours": round(gpu_hours, 1),
        "disk_gb": round(disk[0] / _GIB, 1),
        # Checkpoints are kept until they have been evaluated.
        "disk_gb_unevaluated": round(disk[1] / _GIB, 1),
    }
