"""Refuse, before any stage starts, what would stop a later one."""

import os
import shutil
from pathlib import Path

from touchstone_core.errors import UserError, require_extra
from touchstone_core.models import ModelShape, looks_like_path
from touchstone_core.progress import warn
from touchstone_data_prep.corpus.build import check_corpus
from touchstone_data_prep.corpus.read.discovery import discover
from touchstone_data_prep.mix.build import check_mix
from touchstone_eval.benchmarks import SUITES, TASKS, resolve_tasks
from touchstone_eval.importer.stage import available_tasks
from touchstone_pipeline.config.recipe import Recipe
from touchstone_pipeline.executors.machine import check_gpus
from touchstone_pretrain.layout import check_layout
from touchstone_sft.estimate import check_batch

_ENGINES = {"pretrain": ("torch", "megatron"), "sft": ("torch", "llamafactory", "deepspeed")}


def absent_inputs(recipe: Recipe) -> list[str]:
    """A sentence for each path of the stages in use that does not exist."""
    unused = ("corpus.",) * (recipe.pretrain is None) + ("mix.",) * (recipe.sft is None)
    paths = [(key, path) for key, path in recipe.input_paths() if not key.startswith(unused)]
    if looks_like_path(recipe.model.base):
        paths.append(("model.base", Path(recipe.model.base).expanduser()))
    return [
        f"{key} is {path}, which does not exist. Put the files there, or name another with --set {key}=PATH."
        for key, path in paths
        if not path.exists()
    ]


def check_fit(recipe: Recipe, shape: ModelShape, world_sizes: dict[str, int]) -> None:
    """Do the batches, layouts and lengths suit the model and the number of processes?"""
    if recipe.pretrain:
        check_layout(recipe.pretrain, shape, world_sizes["pretrain"])
    if recipe.sft:
        check_batch(recipe.sft, world_sizes["sft"])
        if recipe.mix.max_length > (most := shape.max_position_embeddings):
            raise UserError(f"mix.max_length is {recipe.mix.max_length}, and the model reads at most {most}.")


def check_task_names(recipe: Recipe) -> None:
    """Where the data is absent, a name can only be judged if the user has no tasks of their own."""
    names = [*recipe.eval.tasks, *recipe.evaluation(tuned=False).tasks, *(recipe.mix.tasks or [])]
    if not all(path.exists() for path in recipe.data.own_tasks):
        return
    raw = recipe.data.raw if recipe.data.raw.exists() else None
    available = available_tasks(raw, recipe.data.own_tasks) if raw or recipe.data.own_tasks else []
    if unseen := [name for name in names if name not in available]:
        resolve_tasks(unseen)


def _check_general_share(recipe: Recipe) -> None:
    """The blend would refuse this too, but only after the whole corpus has been built."""
    sources = recipe.corpus.sources.values()
    if recipe.blend.general_share and not any(source.dataset for source in sources):
        found, _ = discover(recipe.corpus, Path(os.devnull))
        if not any(source.domain == "general" for source in found.values()):
            raise UserError(
                f"blend.general_share is {recipe.blend.general_share}, and the corpus has no general text. "
                "Put some in a folder with 'general' in its name, or set blend.general_share to null."
            )


def check_data(recipe: Recipe) -> None:
    if absent := absent_inputs(recipe):
        raise UserError("\n  ".join(absent))
    if recipe.pretrain:
        check_corpus(recipe.corpus)
        _check_general_share(recipe)
    if recipe.sft:
        check_mix(recipe.mix)
    available = available_tasks(recipe.data.raw, recipe.data.own_tasks)
    wanted = {f"eval.tasks: {name}": name for name in recipe.eval.tasks}
    wanted |= {f"hooks.untuned.tasks: {name}": name for name in recipe.evaluation(tuned=False).tasks}
    if recipe.sft:
        wanted |= {f"mix.tasks: {name}": name for name in recipe.mix.tasks or []}
    seen: set[str] = set()
    for where, name in wanted.items():
        if name not in seen:
            seen.add(name)
            _check_available(where, name, available, recipe.data.raw)


def _check_available(where: str, name: str, available: list[str], raw: Path) -> None:
    if name in available:
        return
    if name not in TASKS and name not in SUITES:
        resolve_tasks([name])
    absent = [task for task in SUITES.get(name, [name]) if task not in available]
    if len(absent) == len(SUITES.get(name, [name])):
        raise UserError(f"{where} has no files in data.raw ({raw}). `touchstone data fetch` gets them.")
    if absent:
        warn(f"{where} lacks {', '.join(absent)} in {raw}. Results will say so.")


def check_this_machine(recipe: Recipe) -> None:
    check_gpus(recipe.local)
    for stage, python in recipe.local.python.items():
        if not shutil.which(python):
            raise UserError(f"local.python.{stage} is {python}, which is not a program.")
    for stage in recipe.training_stages:
        if stage not in recipe.local.python:
            require_extra("train", f"Stage {stage}", *_ENGINES[stage])
    require_extra("train" if recipe.training_stages else "models", "A run", "torch", "transformers")
    if recipe.pretrain:
        require_extra("data", "Stage corpus", "datatrove")
    if "eval" not in recipe.local.python:
        for settings in (recipe.evaluation(tuned=True), recipe.evaluation(tuned=False)):
            for model in filter(None, (settings, settings.judge)):
                model.check_installation()
