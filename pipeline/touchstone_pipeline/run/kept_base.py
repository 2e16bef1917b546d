"""A run that starts from another run's model keeps its own copy, as that run may delete the original."""

from pathlib import Path

from touchstone_core.errors import UserError
from touchstone_core.formats.lineage import LINEAGE_FILE
from touchstone_core.progress import say, warn
from touchstone_core.store.atomic import atomic_folder
from touchstone_core.store.fingerprint import FileDigests
from touchstone_core.training.checkpoints import Checkpoint, checkpoints_folder
from touchstone_eval.importer.stage import available_tasks
from touchstone_pipeline.checkpoint_eval.saved_model import saved_model
from touchstone_pipeline.config.recipe import Recipe
from touchstone_pipeline.run.folder import Run
from touchstone_pipeline.run.lineage import find_stage, inherited, trace, warn_of_unchecked
from touchstone_pipeline.stages.base_model import UNCONVERTED, BaseSource
from touchstone_pipeline.stages.record import BASE_MODEL


def keep_base(run: Run) -> None:
    """Call before any job is queued. The copy is of hard links where the file system allows."""
    if not (original := run.record.base.original) or original.is_relative_to(run.path(BASE_MODEL)):
        return
    saved, found = saved_model(original), find_stage(original)
    if not _copy(run) and (found or not saved.is_plain):
        checkpoint = Checkpoint(0, original.resolve())
        is_checkpoint = found and checkpoint.folder.parent == checkpoints_folder(found[1])
        if is_checkpoint and (damage := checkpoint.damage(weights_only=True)):
            raise UserError(f"model.base is damaged, or still being saved: {damage}")
        out = run.path(BASE_MODEL) / ("model" if saved.is_plain else UNCONVERTED)
        say(f"Keeping a copy of {original} in {out}.")
        with atomic_folder(out) as scratch:
            saved.link_into(scratch)
            if saved_model(scratch).digest(FileDigests()) != run.record.base.weights:
                raise UserError(f"model.base: {original} changed while it was copied. Run again.")
    if (lineage := trace(original)) and lineage != inherited(run):
        lineage.save(run.path(BASE_MODEL) / LINEAGE_FILE)
    if lineage:
        data = run.recipe.data
        warn_of_unchecked(lineage, available_tasks(data.raw, data.records))
        if lineage.tuned and run.recipe.hooks.untuned:
            warn(
                "model.base is a tuned model, and hooks.untuned asks it like an untuned one. That may "
                "overstate this run's gains. To ask all models alike, pass --set 'hooks.untuned={}'."
            )


def kept_source(recipe: Recipe, folder: Path) -> BaseSource | None:
    """The run's copy of its base, once the original is gone."""
    before = Run.find(folder)
    if not before or not before.record.base.original or before.recipe.model.base != recipe.model.base:
        return None
    if Path(recipe.model.base).expanduser().exists() or not (copy := _copy(before)):
        return None
    places = {"original": copy, "folder": saved_model(copy).tokenizer_folder}
    return before.record.base.model_copy(update=places)


def with_kept_base(recipe: Recipe, folder: Path) -> Recipe:
    """For the checks, which read the base model by its name."""
    if not (source := kept_source(recipe, folder)):
        return recipe
    return recipe.model_copy(update={"model": recipe.model.model_copy(update={"base": str(source.original)})})


def _copy(run: Run) -> Path | None:
    return next(filter(Path.is_dir, (run.path(BASE_MODEL) / name for name in ("model", UNCONVERTED))), None)
