"""What a run sends to W&B. Trainers never call it, so an outage cannot cost a step."""

from contextlib import AbstractContextManager
from pathlib import Path

from touchstone_core.store.atomic import write_text
from touchstone_core.store.locking import exclusive
from touchstone_core.tracking import WandbSettings, follow_training, log_evaluation
from touchstone_eval.results import load_results, load_scored_replies
from touchstone_pipeline.checkpoint_eval.models import all_models
from touchstone_pipeline.checkpoint_eval.ranking import REPORTED
from touchstone_pipeline.run.folder import Run
from touchstone_pipeline.run.graph import BASE, evaluation_stage

_ROWS_PER_TASK = 50
_COLUMNS = ["task", "id", "prompt", "reply", "answer", "gold", "score"]


def tracked_training(run: Run, stage: str) -> AbstractContextManager[object]:
    # Only what decides the result: a job that resumes under another layout continues the same curves.
    config = {"key": run.stages[stage].key, "seed": run.recipe.seed, "base": run.recipe.model.base}
    for each in run.recipe.stage_types:
        if each.section and stage in (each.name, each.serves):
            config[each.name] = each.settings(run.recipe).deciding_values()
    return follow_training(run.recipe.wandb, run.folder, run.record.group, stage, run.path(stage), config)


def track_finished_work(run: Run) -> None:
    """Send what this run has not sent, such as the stages that another arm of its study did."""
    if run.recipe.wandb.mode == "disabled":
        return
    with exclusive(run.folder, "tracking-lock", wait=True):
        for stage in run.recipe.training_stages:
            if run.finished(stage):
                with tracked_training(run, stage):
                    pass
        for model in all_models(run):
            # The base model is step 0 of the first stage's curve.
            first = next(iter(run.recipe.training_stages), BASE)
            curve = run.stages[evaluation_stage(first if model.stage == BASE else model.stage)]
            sent = run.folder / "wandb" / ".sent" / f"{curve.id}-{model.step}"
            if model.evaluated and not sent.exists():
                series = f"{curve.name.removeprefix('eval-')}-{curve.key[:6]}"
                if track_results(
                    run.recipe.wandb, run.folder, run.record.group, series, model.step, model.folder
                ):
                    write_text(sent, "")


def track_results(
    settings: WandbSettings, out: Path, group: str, series: str, step: int, folder: Path
) -> bool:
    """`folder` holds a checkpoint's `eval` and `validation` results."""
    results = load_results(folder / REPORTED)
    rows = [
        [task, reply.id, reply.prompt, reply.reply, row.answer or "", row.gold, row.score]
        for task in results.tasks
        for reply, row in load_scored_replies(folder / REPORTED, task, results)[:_ROWS_PER_TASK]
    ]
    return log_evaluation(
        settings, out, group, series, step, results.scalars(), {"replies": (_COLUMNS, rows)}
    )
