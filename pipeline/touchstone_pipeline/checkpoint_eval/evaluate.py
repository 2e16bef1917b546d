"""Evaluate one of a run's models, exactly once."""

from pathlib import Path

from touchstone_core.errors import TouchstoneError, UserError, did_you_mean
from touchstone_core.formats.corpus import LEAKS_FILE, Leaks
from touchstone_core.formats.rows import Split
from touchstone_core.store.locking import exclusive
from touchstone_core.store.manifest import write_manifest
from touchstone_eval.runner.evaluation import evaluate_splits
from touchstone_eval.settings import EvalSettings
from touchstone_pipeline.checkpoint_eval.exports import exported
from touchstone_pipeline.checkpoint_eval.models import Subject, all_subjects
from touchstone_pipeline.checkpoint_eval.retention import settle_holds
from touchstone_pipeline.run.folder import Run


def evaluate_by_name(run: Run, name: str) -> None:
    subjects = {subject.name: subject for subject in all_subjects(run)}
    if name not in subjects:
        raise UserError(
            f"{run.folder} has no model '{name}' to evaluate. {did_you_mean(name, list(subjects))}"
        )
    subject = subjects[name]
    with exclusive(subject.folder, wait=True):
        if not subject.evaluated:
            _evaluate(subject)
    if subject.stage != "base":
        settle_holds(run, subject.stage)


def _evaluate(subject: Subject) -> None:
    run, stage = subject.run, subject.run.stages[subject.evaluation_stage]
    settings = _settings(subject)
    splits: list[Split] = ["eval", "validation"] if stage.inputs["validated"] else ["eval"]
    results = evaluate_splits(
        _model(subject),
        settings,
        data=run.path("data"),
        outs={split: subject.folder / split for split in splits},
        leaked=Leaks.load(run.path("mix") / LEAKS_FILE).rows if subject.stage == "sft" else None,
        name=subject.name,
    )
    run.check_files_unchanged(stage.name)
    counts = {"step": subject.step, "overall": {split: scored.overall for split, scored in results.items()}}
    write_manifest(
        subject.folder, stage.name, stage.key, stage.inputs, settings.model_dump(mode="json"), counts
    )


def _model(subject: Subject) -> Path:
    if subject.stage == "base":
        return subject.run.base_model()
    settle_holds(subject.run, subject.stage)
    if damage := subject.checkpoint.damage():
        raise TouchstoneError(
            f"{subject.name} cannot be evaluated: {damage}. Restore or delete the checkpoint."
        )
    return exported(subject.checkpoint) if subject.stage == "pretrain" else subject.checkpoint.folder


def _settings(subject: Subject) -> EvalSettings:
    settings = subject.run.recipe.evaluation(tuned=subject.stage == "sft")
    if not settings.perplexity or settings.perplexity.texts:
        return settings
    held_out = settings.perplexity.model_copy(update={"texts": [subject.run.path("corpus") / "validation"]})
    return settings.model_copy(update={"perplexity": held_out})
