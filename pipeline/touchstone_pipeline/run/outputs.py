"""What a user looks at in a run's folder: links with plain names, `summary.json` and the report."""

import os
import uuid
from pathlib import Path

from touchstone_core.formats.summaries import REPORT_FILE, RUN_SUMMARY_FILE, Curve, EvaluatedModel, RunSummary
from touchstone_core.progress import say, warn
from touchstone_core.store.atomic import link
from touchstone_core.store.locking import exclusive
from touchstone_core.store.manifest import read_manifest
from touchstone_core.store.stored import Stored
from touchstone_core.training.log import read_log
from touchstone_eval.results import RESULTS_FILE
from touchstone_eval.statistics.forgetting import forgetting
from touchstone_pipeline.checkpoint_eval.models import all_models, last_model
from touchstone_pipeline.checkpoint_eval.ranking import REPORTED, SPLITS, VALIDATION, rank
from touchstone_pipeline.packaged import is_packaged
from touchstone_pipeline.run.folder import Run
from touchstone_pipeline.run.wandb_log import track_finished_work
from touchstone_pipeline.stages.record import BENCHMARK_DATA
from touchstone_pipeline.stages.registry import STAGE_TYPES, TRAINING_STAGES

LINKED_STAGES = [name for name, stage in STAGE_TYPES.items() if stage.linked]
EARLIER_MODELS, COPIES = "earlier-models", "copies"


def link_outputs(run: Run) -> None:
    """Point the plain names at today's stages, and remove the links that would show an earlier config's."""
    targets = {run.folder / name: run.path(name) for name in LINKED_STAGES if name in run.stages}
    targets[run.folder / BENCHMARK_DATA] = run.data
    final_model = run.final_model()
    if final_model:
        targets[run.folder / "model"] = final_model
    final = last_model(run)
    for model in all_models(run):
        names = [model.name, "final"] if model == final else [model.name]
        if model.evaluated:
            targets |= {run.folder / split / name: model.folder / split for split in SPLITS for name in names}
    targets = {path: target for path, target in targets.items() if target.exists()}
    with exclusive(run.folder, "links-lock", wait=True):
        _keep_earlier_model(run, targets.get(run.folder / "model"))
        places = [run.folder / name for name in (*LINKED_STAGES, "model")]
        for path in (*places, *(path for split in SPLITS for path in (run.folder / split).glob("*"))):
            if path.is_symlink():
                if path not in targets:
                    path.unlink()
            elif path.is_dir() and (path in targets or path in places):
                _set_aside_copy(run, path)
        for path, target in targets.items():
            if path.resolve() != target.resolve():
                link(path, target)


def _keep_earlier_model(run: Run, target: Path | None) -> None:
    """Before a changed config moves the `model` link, link the finished model under another name."""
    name = run.folder / "model"
    if name.is_symlink() and name.exists() and (model := name.resolve()) != (target and target.resolve()):
        kept = run.folder / EARLIER_MODELS / model.parent.name
        if kept.is_dir() and not kept.is_symlink():
            _set_aside_copy(run, kept)
        link(kept, model)
        say(f"The earlier config's model stays at {kept}.")


def _set_aside_copy(run: Run, path: Path) -> None:
    """A copy made with `cp -L` has folders where the links were. They would go stale as the run goes on."""
    aside = run.folder / COPIES / f"{'-'.join(path.relative_to(run.folder).parts)}-{uuid.uuid4().hex[:6]}"
    if not aside.parent.is_dir():
        aside.parent.mkdir()
        warn(f"{run.folder} has folders where links belong, as after `cp -L`. They move to {aside.parent}.")
    path.rename(aside)


def summarise(run: Run) -> RunSummary:
    def relative(path: Path | None) -> str | None:
        return os.path.relpath(path, run.folder) if path and path.exists() else None

    trained = run.recipe.training_stages
    models, final = all_models(run), last_model(run)
    ranking = rank((model.folder for model in models), run.recipe.hooks.best_by)
    best = [ranking.best(model.folder for model in models if model.stage == stage) for stage in trained]
    logs = {stage: read_log(run.path(stage)) for stage in trained}
    manifests = {
        name: read_manifest(run.path(name)) for name, stage in run.stages.items() if not stage.is_evaluation
    }
    cards = [
        run.path(stage.name) / stage.data_card
        for stage in run.recipe.stage_types
        if stage.data_card and run.finished(stage.name)
    ]
    reported = {
        model.name: model.folder / REPORTED
        for model in models
        if model.evaluated and (model.folder / REPORTED / RESULTS_FILE).is_file()
    }
    base = reported.pop(models[0].name, None)
    return RunSummary(
        name=run.recipe.name,
        finished=all(manifests.values()) and all(model.evaluated for model in models),
        config=run.record.config,
        stages={stage: TRAINING_STAGES[stage].title for stage in trained},
        curves={
            stage: Curve(total_steps=total, records=records)
            for stage, (total, records) in logs.items()
            if total
        },
        models=[
            EvaluatedModel(
                name=model.name,
                stage=model.stage,
                step=model.step,
                results=relative(model.folder / REPORTED) if model.evaluated else None,
                score=ranking.scores.get(model.folder / REPORTED),
                validation_score=ranking.scores.get(model.folder / VALIDATION),
                best=model.folder in best,
                deleted=model.folder in best and not model.checkpoint.complete,
            )
            for model in models
        ],
        final=final.name if final else None,
        final_model=relative(run.final_model()),
        chat_tuned=any(map(run.recipe.is_tuned, trained)),
        made_up_rows=is_packaged(run.recipe.data.raw),
        data_card=relative(cards[0]) if cards else None,
        manifests={name: manifest for name, manifest in manifests.items() if manifest},
        best_by=run.recipe.hooks.best_by,
        forgetting=forgetting(base, reported) if base else None,
    )


def refresh(run: Run) -> RunSummary:
    """Bring the links and the summary up to date, and remove a report that they have outdated."""
    link_outputs(run)
    with exclusive(run.folder, "publish-lock", wait=True):
        summary = summarise(run)
        save_summary(summary, run.folder / RUN_SUMMARY_FILE)
    return summary


def publish(run: Run) -> RunSummary:
    summary = refresh(run)
    track_finished_work(run)
    write_missing_report(run.folder)
    return summary


def save_summary(summary: Stored, file: Path) -> None:
    if not file.is_file() or type(summary).load(file).document() != summary.document():
        # Gone first: a kill in between must not leave an old report beside a new summary.
        file.with_name(REPORT_FILE).unlink(missing_ok=True)
        summary.save(file)


def write_missing_report(folder: Path) -> None:
    with exclusive(folder, "publish-lock", wait=True):
        if not (folder / REPORT_FILE).is_file():
            from touchstone_eval.report.build import write_report

            write_report([folder], folder)
