"""Evaluate one of a run's models, exactly once."""

from pathlib import Path

from touchstone_core.errors import TouchstoneError, UserError, did_you_mean
from touchstone_core.formats.rows import Split, imported_tasks
from touchstone_core.store.locking import exclusive
from touchstone_core.store.manifest import write_manifest
from touchstone_eval.runner.evaluation import evaluate_splits
from touchstone_eval.settings import EvalSettings
from touchstone_pipeline.checkpoint_eval.models import RunModel, all_models
from touchstone_pipeline.checkpoint_eval.retention import settle_holds
from touchstone_pipeline.run.folder import Run
from touchstone_pipeline.run.graph import BASE
from touchstone_pipeline.run.lineage import inherited, leaked_ids
from touchstone_pipeline.stages.added_tasks import added_ids
from touchstone_pipeline.stages.registry import TRAINING_STAGES


def evaluate_by_name(run: Run, name: str) -> None:
    models = {model.name: model for model in all_models(run)}
    if name not in models:
        raise UserError(f"{run.folder} has no model '{name}' to evaluate. {did_you_mean(name, list(models))}")
    model = models[name]
    with exclusive(model.folder, wait=True):
        if not model.evaluated:
            _evaluate(model)
    if model.stage != BASE:
        settle_holds(run, model.stage)


def _evaluate(model: RunModel) -> None:
    run, stage = model.run, model.run.stages[model.evaluation_stage]
    settings, save_id = model_settings(model), model.save_id
    splits: list[Split] = ["eval", "validation"] if stage.inputs["validated"] else ["eval"]
    results = evaluate_splits(
        _model(model),
        settings,
        data=run.data,
        outs={split: model.folder / split for split in splits},
        leaked=_leaks(model),
        name=model.name,
    )
    run.check_files_unchanged(stage.name)
    overall = {split: scored.overall for split, scored in results.items()}
    counts = {"step": model.step, "overall": overall, "save_id": save_id}
    write_manifest(
        model.folder, stage.name, stage.key, stage.inputs, settings.model_dump(mode="json"), counts
    )


def _model(model: RunModel) -> Path:
    if model.stage == BASE:
        return model.run.base_model()
    settle_holds(model.run, model.stage)
    if damage := model.checkpoint.damage(weights_only=True):
        raise TouchstoneError(
            f"{model.name} cannot be evaluated: {damage}. Restore or delete the checkpoint."
        )
    return TRAINING_STAGES[model.stage].loadable(model.checkpoint)


def _leaks(model: RunModel) -> dict[str, list[str]] | None:
    """The evaluation rows that any of its training has seen."""
    lineage = inherited(model.run)
    seen = leaked_ids(lineage, model.run.data) if lineage else {}
    for stage in model.run.recipe.training_through(model.stage):
        for task, ids in stage.leaks(model.run).items():
            seen[task] = list(dict.fromkeys([*seen.get(task, []), *ids]))
    return seen or None


def model_settings(model: RunModel) -> EvalSettings:
    run = model.run
    settings = run.recipe.evaluation(tuned=run.recipe.is_tuned(model.stage))
    named = imported_tasks(run.data) if run.recipe.scores_own_tasks(settings) else settings.tasks
    settings = settings.model_copy(update={"tasks": list(dict.fromkeys([*named, *added_ids(run)]))})
    if not settings.perplexity or settings.perplexity.texts:
        return settings
    texts = [
        run.path(each.name) / each.held_out_text for each in run.recipe.stage_types if each.held_out_text
    ]
    return settings.model_copy(update={"perplexity": settings.perplexity.model_copy(update={"texts": texts})})
