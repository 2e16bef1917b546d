"""Try each weight on validation rows, and keep the best. A second call does only what is missing."""

from pathlib import Path

from touchstone_core.errors import UserError
from touchstone_core.formats.merging import Trial
from touchstone_core.store.atomic import remove_folder
from touchstone_core.training.checkpoints import checkpoint_at
from touchstone_eval.runner.evaluation import evaluate_splits
from touchstone_eval.runner.gold_answers import validation_bits_per_byte
from touchstone_pipeline.checkpoint_eval.evaluate import model_settings
from touchstone_pipeline.checkpoint_eval.model_copies import copy_model
from touchstone_pipeline.checkpoint_eval.models import RunModel
from touchstone_pipeline.checkpoint_eval.ranking import score_by
from touchstone_pipeline.merging.weights import write_merged
from touchstone_pipeline.run.folder import Run
from touchstone_pipeline.run.graph import BASE
from touchstone_pipeline.stages.merge import CANDIDATES, INSTRUCT, STAGE, PlannedTrial, planned_trials


def merge(run: Run) -> None:
    """Leaves the chosen model in the stage's one checkpoint. At most two candidates are on disk at once."""
    settings, out = STAGE.settings(run.recipe), run.path(STAGE.name)
    models = [run.base_model(), run.model_before(STAGE.name)]
    if settings.instruct:
        models.append(run.other_model(INSTRUCT))
        STAGE.check_instruct(run, models[0])
    chat_from = models[2 if STAGE.brings_template(run.recipe) else 1]

    def folder(weight: float) -> Path:
        return out / CANDIDATES / f"weight-{weight}"

    def candidate(weight: float) -> Path:
        if not folder(weight).is_dir():
            write_merged(settings, weight, models, folder(weight), chat_from=chat_from)
        return folder(weight)

    # Each model to compare with, and the stage whose models are asked as it is.
    others = {
        "base": (models[0], BASE),
        "instruct": (models[-1], STAGE.name),
        "unmerged": (models[1], run.recipe.training_stages[-2]),
    }
    for planned in planned_trials(settings):
        if not (file := planned.file(out)).is_file():
            weight = planned.weight
            model, stage = others[planned.id] if weight is None else (candidate(weight), STAGE.name)
            _measure(run, model, stage, planned, file.parent).save(file)
        so_far = STAGE.trade_off(run)
        # A later score can bring one of these back, and it is then merged again.
        for beaten in {trial.weight for trial in so_far.trials if trial.weight} - {so_far.weight}:
            remove_folder(folder(beaten))
    copy_model(candidate(STAGE.trade_off(run).weight), checkpoint_at(out, 1).folder)


def _measure(run: Run, model: Path, stage: str, planned: PlannedTrial, out: Path) -> Trial:
    merging, best_by = STAGE.settings(run.recipe), run.recipe.hooks.best_by
    as_merged = model_settings(RunModel(run, STAGE.name))
    changes = {"tasks": as_merged.tasks, "limit": merging.rows, "perplexity": None}
    asked = model_settings(RunModel(run, stage)).model_copy(update=changes)
    (results,) = evaluate_splits(model, asked, data=run.data, outs={"validation": out / "scores"}).values()
    if (score := score_by(results, best_by)) is None:
        raise UserError(
            f"No validation rows give a score for {best_by}. Set hooks.best_by, or give one weight."
        )
    bits = None
    if STAGE.measures_general(run.recipe):
        bits = validation_bits_per_byte(model, asked, data=run.data, out=out / "general")
    interval = results.tasks[best_by].interval if best_by in results.tasks else None
    if not interval:
        interval = results.averages[best_by].low, results.averages[best_by].high
    return Trial(
        name=planned.name,
        weight=planned.weight,
        unmerged=planned.unmerged,
        asked_otherwise=asked != as_merged.model_copy(update=changes),
        score=score,
        interval=interval,
        bits_per_byte=bits,
    )
