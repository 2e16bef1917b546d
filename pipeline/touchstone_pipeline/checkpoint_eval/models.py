"""The models that a run evaluates: its base model and the checkpoints of its training stages."""

from dataclasses import dataclass
from pathlib import Path

from touchstone_core.store.manifest import read_manifest
from touchstone_core.training.checkpoints import (
    Checkpoint,
    checkpoint_at,
    numbered_checkpoints,
    scheduled_checkpoints,
)
from touchstone_pipeline.run.folder import Run
from touchstone_pipeline.run.graph import BASE, evaluation_stage


@dataclass(frozen=True)
class RunModel:
    run: Run
    # The training stage that saved it, or `BASE`.
    stage: str
    step: int = 0

    @property
    def name(self) -> str:
        return BASE if self.stage == BASE else f"{self.stage}-{self.step}"

    @property
    def evaluation_stage(self) -> str:
        return evaluation_stage(self.stage)

    @property
    def folder(self) -> Path:
        """Holds `eval/` and `validation/`, two results folders, and a manifest once both are done."""
        return self.run.path(self.evaluation_stage) / f"checkpoint-{self.step}"

    @property
    def checkpoint(self) -> Checkpoint:
        return checkpoint_at(self.run.path(self.stage), self.step)

    @property
    def evaluated(self) -> bool:
        """Results still count when the checkpoint is deleted, but not when its step is saved anew."""
        if not (manifest := read_manifest(self.folder)):
            return False
        return self.save_id in (None, manifest.counts.get("save_id") or "")

    @property
    def save_id(self) -> str | None:
        return None if self.stage == BASE or self.checkpoint.temporary else self.checkpoint.save_id


def stage_models(run: Run, stage: str) -> list[RunModel]:
    """The checkpoints that are due for evaluation, and those already evaluated, even if since deleted."""
    steps = {checkpoint.step for checkpoint in scheduled_checkpoints(run.path(stage))}
    which = run.recipe.hooks.checkpoints
    if which != "all":
        wanted = steps and which != "none" and (which == "last" or stage == run.recipe.training_stages[-1])
        steps &= {run.final_step(stage)} if wanted else set()
    begun = (
        RunModel(run, stage, found.step) for found in numbered_checkpoints(run.path(evaluation_stage(stage)))
    )
    steps |= {model.step for model in begun if model.evaluated}
    return [RunModel(run, stage, step) for step in sorted(steps)]


def all_models(run: Run) -> list[RunModel]:
    """The base model, and then each stage's checkpoints in the order of training."""
    checkpoints = (found for stage in run.recipe.training_stages for found in stage_models(run, stage))
    return [RunModel(run, BASE), *checkpoints]


def pending_models(run: Run) -> list[RunModel]:
    """The models that can be evaluated now and have not been."""

    def ready(model: RunModel) -> bool:
        needs = run.stages[model.evaluation_stage].needs
        return all(run.finished(need) for need in needs if need != model.stage)

    return [model for model in all_models(run) if not model.evaluated and ready(model)]


def last_model(run: Run) -> RunModel | None:
    """The model that the run ends with, once training has ended."""
    if not run.recipe.training_stages:
        return RunModel(run, BASE)
    stage = run.recipe.training_stages[-1]
    return RunModel(run, stage, run.final_step(stage)) if run.finished(stage) else None
