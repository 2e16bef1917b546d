"""Refuse, before any stage starts, what would stop a later one."""

import shutil
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

from touchstone_core.errors import UserError, require_extra
from touchstone_core.models import ModelShape, looks_like_path
from touchstone_core.progress import listed, warn
from touchstone_eval.benchmarks import SUITES, TASKS, benchmark_of, resolve_tasks
from touchstone_eval.importer.stage import available_tasks, own_tasks_in, validated_tasks
from touchstone_pipeline.checkpoint_eval.ranking import OVERALL, check_best_by, deciding_tasks
from touchstone_pipeline.config.recipe import EVALUATION, Recipe
from touchstone_pipeline.executors.machine import check_gpus, interpreter, visible_gpus
from touchstone_pipeline.packaged import is_packaged
from touchstone_pipeline.stages.data import datasets_of
from touchstone_pipeline.stages.mix import STAGE as MIX
from touchstone_pipeline.stages.registry import STAGE_TYPES, TRAINING_STAGES

_GENERAL_TASKS = "eval.general.tasks"


def absent_inputs(recipe: Recipe) -> list[str]:
    """A sentence for each path of the stages in use that does not exist."""
    unused = tuple(f"{name}." for name, stage in STAGE_TYPES.items() if not stage.in_use(recipe))
    paths = [(key, path) for key, path in recipe.input_paths() if not key.startswith(unused)]
    if looks_like_path(recipe.model.base):
        paths.append(("model.base", Path(recipe.model.base).expanduser()))
    own_only = " For tasks of your own alone, set it to null." if recipe.data.own_tasks else ""
    return [
        f"{key} is {path}, which does not exist. Put the files there, or name another with --set {key}=PATH."
        + own_only * (key == "data.raw")
        for key, path in paths
        if not path.exists()
    ]


def check_fit(recipe: Recipe, shape: ModelShape, world_sizes: dict[str, int]) -> None:
    """Do the batches, layouts and lengths suit the model and the number of processes?"""
    for name in recipe.training_stages:
        TRAINING_STAGES[name].check_fit(recipe, shape, world_sizes[name])


def _named_tasks(recipe: Recipe) -> Iterator[tuple[str, str]]:
    for key, settings in {"eval": recipe.eval, "hooks.untuned": recipe.evaluation(tuned=False)}.items():
        if not recipe.scores_own_tasks(settings):
            yield from ((f"{key}.tasks", name) for name in settings.tasks)
    if recipe.eval.general and recipe.eval.general.required:
        yield from ((_GENERAL_TASKS, name) for name in recipe.eval.general.tasks)
    for stage in recipe.stage_types:
        yield from stage.named_tasks(recipe)


def check_task_names(recipe: Recipe) -> None:
    """Where the data is absent, a name can only be judged if the user has no tasks of their own."""
    names = [name for _, name in _named_tasks(recipe)]
    records = recipe.data.records
    if not all(path.exists() for path in records):
        return
    raw = recipe.data.raw if recipe.data.raw and recipe.data.raw.exists() else None
    available = available_tasks(raw, records)
    if unseen := [name for name in names if name not in available]:
        resolve_tasks(unseen)


def left_out(recipe: Recipe) -> list[str]:
    """A warning wherever the settings keep a task of the user's out of tuning or evaluation."""
    warnings = list(MIX.left_out(recipe)) if MIX.in_use(recipe) else []
    named = recipe.eval.tasks
    unscored = [own.task.id for own in own_tasks_in(None, recipe.data.own_tasks) if own.task.id not in named]
    if unscored and not recipe.scores_own_tasks(recipe.eval):
        cure = f"set eval.tasks to [{', '.join([*named, *unscored])}]"
        warnings.append(f"Evaluation leaves out the rows of {listed(unscored)}. To score them, {cure}.")
    return warnings


def check_data(recipe: Recipe, home: Path, edition: int) -> None:
    if absent := absent_inputs(recipe):
        raise UserError("\n  ".join(absent))
    for stage in recipe.stage_types:
        stage.check(recipe, home.resolve())
    known = datasets_of(edition)
    available = available_tasks(recipe.data.raw, recipe.data.records, known)
    seen: set[str] = set()
    for key, name in _named_tasks(recipe):
        if name not in seen:
            seen.add(name)
            if name not in available and any(
                id in TASKS and id not in known for id in SUITES.get(name, [name])
            ):
                raise UserError(
                    f"{key}: this run began before {name} was added. Score its model with `touchstone eval`, "
                    "or pass --upgrade, which imports the data and trains again."
                )
            _check_available(key, name, available, recipe.data.raw)
    _warn_of_absent_general(recipe, available)
    _check_judge_is_used(recipe)
    _check_best_by(recipe, known)


def _warn_of_absent_general(recipe: Recipe, available: list[str]) -> None:
    """Release 0.1.0 ran the same recipes on data without these tasks, so that must still work."""
    general = recipe.eval.general
    wanted = general.resolved(None) if general and not general.required else []
    if absent := [task.id for task in wanted if task.id not in available]:
        warn(
            f"Forgetting will NOT be measured on {listed(absent)}, which data.raw lacks. `touchstone data "
            "fetch --tasks general` gets them. Do that before training, as new data trains a run again."
        )


def _check_best_by(recipe: Recipe, datasets: list[str]) -> None:
    needs = {stage: TRAINING_STAGES[stage].validation_need(recipe) for stage in recipe.training_stages}
    if recipe.hooks.best_by == OVERALL and not any(needs.values()):
        return
    data = recipe.data
    validated = validated_tasks(data.raw, data.records, datasets)
    added = [own.task.id for own in own_tasks_in(None, data.added_tasks)]
    for stage, cure in needs.items():
        settings = recipe.evaluation(tuned=recipe.is_tuned(stage))
        named = [task.id for task in validated] if recipe.scores_own_tasks(settings) else settings.tasks
        settings = settings.model_copy(update={"tasks": [*named, *added]})
        counted = (
            benchmark_of(task).counts_in_overall for task in deciding_tasks(settings, validated).values()
        )
        if cure and recipe.hooks.best_by == OVERALL and not any(counted):
            raise UserError(
                f"{stage} needs an overall score on validation rows, and eval.tasks give none. "
                f"Add a task that does, such as fpb, set hooks.best_by, or {cure}."
            )
        check_best_by(recipe.hooks.best_by, settings, validated, f"the checkpoints of {stage}")


def _check_judge_is_used(recipe: Recipe) -> None:
    """The kind of a user's own task is known only after import, when the evaluation warns."""
    ids = [id for name in recipe.eval.tasks for id in SUITES.get(name, [name])]
    own = recipe.data.added_tasks or recipe.scores_own_tasks(recipe.eval)
    if recipe.eval.judge and not own and all(id in TASKS and not TASKS[id].rubric for id in ids):
        recipe.eval.judge.warn_unused()


def _check_available(key: str, name: str, available: list[str], raw: Path | None) -> None:
    if name in available:
        return
    if name not in TASKS and name not in SUITES:
        resolve_tasks([name])
    absent = [task for task in SUITES.get(name, [name]) if task not in available]
    where = f"{key}: {name}"
    if len(absent) == len(SUITES.get(name, [name])):
        without = ", and --set eval.general=null does without" * (key in (_GENERAL_TASKS, "merge"))
        out, then = (
            raw,
            "If a run has begun on that folder, fetch into a copy: new data would train it again.",
        )
        if not raw or is_packaged(raw):
            out, then = Path("RAW"), "Then pass --set data.raw=RAW."
        raise UserError(
            f"{where} has no files in data.raw ({raw or 'null'}). "
            f"`touchstone data fetch --tasks {name} --out {out}` gets them{without}. {then}"
        )
    if absent:
        warn(f"{where} lacks {', '.join(absent)} in {raw}. Results will say so.")


def check_this_machine(recipe: Recipe) -> None:
    check_gpus(recipe.local)
    for name, python in recipe.local.python.items():
        if not shutil.which(python):
            raise UserError(f"local.python.{name} is {python}, which is not a program.")
    here = (stage for stage in recipe.stage_types if stage.name not in recipe.local.python)
    lacking = [stage for stage in here if not all(map(find_spec, stage.modules))]
    for stage in lacking:
        # One extra holds what all the stages need.
        require_extra(stage.extra if len(lacking) == 1 else "train", f"Stage {stage.name}", *stage.modules)
    require_extra("models", "A run", "torch", "transformers")
    for name in recipe.training_stages:
        TRAINING_STAGES[name].check_python(
            recipe, [interpreter(recipe.local, name)], gpus=bool(visible_gpus())
        )
    if EVALUATION not in recipe.local.python:
        for settings in (recipe.evaluation(tuned=True), recipe.evaluation(tuned=False)):
            for model in filter(None, (settings, settings.judge)):
                model.check_installation()
