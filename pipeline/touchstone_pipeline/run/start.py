"""From recipes to runs that are checked, recorded and under way, alone or as a study, here or on Slurm."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path

from touchstone_core.errors import UserError
from touchstone_core.progress import warn
from touchstone_core.store.locking import exclusive
from touchstone_data_prep.hub.download import download_sources
from touchstone_pipeline.config.recipe import Recipe
from touchstone_pipeline.executors.machine import interpreter, stage_processes, visible_gpus
from touchstone_pipeline.executors.slurm import (
    active_jobs,
    cluster_world_sizes,
    profile_of,
    refuse_active_jobs,
)
from touchstone_pipeline.run.folder import Run, load_digests
from touchstone_pipeline.run.kept_base import keep_base, with_kept_base
from touchstone_pipeline.run.plan import local_memory_warnings, plan
from touchstone_pipeline.run.preflight import check_data, check_fit, check_this_machine, left_out
from touchstone_pipeline.run.resolve import check_folder, record_runs, resolve_run, sketch_run
from touchstone_pipeline.run.upgrades import Versions, announce_revisions
from touchstone_pipeline.stages.base_model import TOY_PARAMETERS, base_shape
from touchstone_pipeline.stages.registry import TRAINING_STAGES
from touchstone_slurm.profile import Allocation

# Each run's folder, and its recipe.
Recipes = Mapping[Path, Recipe]


def local_world_sizes(recipe: Recipe) -> dict[str, int]:
    return {name: stage_processes(recipe, name) for name in TRAINING_STAGES}


def check_for_cluster(recipes: Recipes, *, dry_run: bool) -> None:
    """`plan`'s checks, and those of the profile that need no cluster."""
    if len({profile_of(recipe).model_dump_json() for recipe in recipes.values()}) > 1:
        raise UserError("The arms of a study share their jobs, so they cannot set different cluster keys.")
    warnings = []
    for folder, recipe in recipes.items():
        planned = plan(with_kept_base(recipe, folder), cluster_world_sizes(recipe))
        profile = profile_of(recipe)
        warnings += planned["warnings"]
        for stage in recipe.training_stages:
            resources = TRAINING_STAGES[stage].resources
            sections = (profile.stages.get(resources), profile.stages.get("default"))
            if planned["parameters"] > TOY_PARAMETERS and all(
                not each or each.gpus_per_node is None for each in sections
            ):
                warnings.append(
                    f"Stage {stage} would get no GPU. Name a profile, as in --set cluster=one-gpu, or set "
                    f"cluster.stages.{resources}.gpus_per_node; 0 trains on CPUs."
                )
                if not dry_run:
                    raise UserError(warnings[-1])
            given = profile.resources(resources)
            if not dry_run:
                TRAINING_STAGES[stage].check_python(
                    recipe, _python_from_here(given), gpus=given.gpus_per_node > 0
                )
            if given.container:
                warnings.append(
                    f"Unless its container has sbatch, {stage} cannot submit evaluations, and keeps every "
                    f"checkpoint until it ends: {planned['stages'][stage]['disk_gb_unevaluated']} GB."
                )
    for warning in dict.fromkeys(warnings):
        warn(warning)


def _python_from_here(given: Allocation) -> list[str]:
    """Empty where only a job has it: in Pyxis's container, or on the path that the job sets up."""
    if given.container:
        return [*given.container, given.python]
    pyxis = any(option.startswith("--container") for option in given.srun_options)
    return [given.python] if Path(given.python).is_absolute() and not pyxis else []


def _check_builds(run: Run, *, on_slurm: bool) -> None:
    """A finished stage needs neither its libraries nor its keys again."""
    recipe, gpus_here = run.recipe, not on_slurm and bool(visible_gpus())
    for stage in recipe.stage_types:
        if stage.name in TRAINING_STAGES or run.finished(stage.name):
            continue
        if on_slurm:
            given = profile_of(recipe).resources(stage.resources_for(recipe))
            stage.check_python(recipe, _python_from_here(given), gpus=given.gpus_per_node > 0)
        else:
            stage.check_python(recipe, [interpreter(recipe.local, stage.name)], gpus=gpus_here)


def sketched(recipes: Recipes, home: Path) -> list[Run]:
    check_for_cluster(recipes, dry_run=True)
    return [sketch_run(recipe, folder, home) for folder, recipe in recipes.items()]


@contextmanager
def started(
    recipes: Recipes,
    home: Path,
    *,
    on_slurm: bool,
    restart: bool,
    versions: Versions,
    check: Callable[[Sequence[Run]], None] | None = None,
) -> Iterator[list[Run]]:
    """Check everything, then record the runs and hold `home`'s lock."""
    shapes = []
    for folder, given in recipes.items():
        recipe = with_kept_base(given, folder)
        if not on_slurm:
            check_this_machine(recipe)
        check_data(recipe, home, versions.edition)
        check_folder(recipe, folder)
        if not on_slurm:
            shapes.append(base_shape(recipe.model.base))
            check_fit(recipe, shapes[-1], local_world_sizes(recipe))
            for warning in left_out(recipe):
                warn(warning)
    if on_slurm:
        check_for_cluster(recipes, dry_run=False)
    digests = load_digests(home)
    queued = on_slurm and bool(active_jobs(home))
    runs = [
        resolve_run(recipe, folder, home, digests, versions, queued=queued)
        for folder, recipe in recipes.items()
    ]
    if check:
        check(runs)
    for run in runs:
        _check_builds(run, on_slurm=on_slurm)
    if not on_slurm:
        for run in runs:
            for stage in run.recipe.stage_types:
                if not run.finished(stage.name):
                    stage.check_base(run)
        for warning in dict.fromkeys(chain(*map(local_memory_warnings, runs, shapes))):
            warn(warning)
    with exclusive(home):
        if not on_slurm:
            refuse_active_jobs(home, "which a local run would disturb")
        elif not all(map(_is_recorded, runs)):
            refuse_active_jobs(home, "and they belong to another config or other data")
        digests.save()
        record_runs(runs, versions, restart=restart)
        announce_revisions(runs, versions)
        for run in runs:
            keep_base(run)
        _download(runs)
        yield runs


def _download(runs: Sequence[Run]) -> None:
    """Here and not in the jobs, whose nodes often have no internet."""
    due = [(run, kind) for run in runs for kind in run.recipe.stage_types if not run.finished(kind.name)]
    download_sources({run.path(kind.name): kind.sources(run.recipe) for run, kind in due})
    for run, kind in due:
        kind.check_downloads(run)


def _is_recorded(run: Run) -> bool:
    if not (before := Run.find(run.folder)):
        return False
    before_ids, ids = ([stage.id for stage in each.stages.values()] for each in (before, run))
    return (before.recipe, before_ids) == (run.recipe, ids)
