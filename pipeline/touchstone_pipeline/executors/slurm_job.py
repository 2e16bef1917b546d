"""What runs inside a Slurm job."""

from dataclasses import replace
from pathlib import Path

from touchstone_core.errors import UserError
from touchstone_core.models import read_model_shape
from touchstone_core.training.launch import Launch
from touchstone_pipeline.checkpoint_eval.retention import settle_holds
from touchstone_pipeline.config.study import publish_study
from touchstone_pipeline.executors.slurm import evaluation_hook, profile_of, submit_evaluations
from touchstone_pipeline.run.folder import Run, is_study, runs_in
from touchstone_pipeline.run.outputs import link_outputs, publish, summarise
from touchstone_pipeline.run.wandb_log import tracked_training
from touchstone_pipeline.run.work import run_shard, run_stage
from touchstone_pipeline.stages.base_model import TOY_PARAMETERS
from touchstone_pipeline.stages.table import TRAINING_STAGES
from touchstone_slurm import array_index, launch_from_environment


def stage_job(folder: Path, stage_id: str, phase: str | None) -> None:
    run = Run.open(folder)
    stage = next((stage for stage in run.stages.values() if stage.id == stage_id), None)
    if stage is None:
        raise UserError(
            f"{folder} no longer has a stage {stage_id}. Use `touchstone submit` to make new jobs."
        )
    launch = launch_from_environment() or Launch()
    if stage.name in TRAINING_STAGES and profile_of(run.recipe).resources(stage.name).gpus_per_node:
        launch = replace(launch, needs_gpu=read_model_shape(run.base_model()).parameters > TOY_PARAMETERS)
    if phase:
        run_shard(run, stage.name, phase, array_index() or 0)
    elif stage.is_evaluation:
        submit_evaluations([run], stage.name.removeprefix("eval-"), known=set())
    elif stage.name in TRAINING_STAGES and launch.node_rank == 0:
        run.path(stage.name).mkdir(parents=True, exist_ok=True)
        link_outputs(run)
        with evaluation_hook(run, stage.name), tracked_training(run, stage.name):
            run_stage(run, stage.name, launch)
    else:
        run_stage(run, stage.name, launch)


def report_job(home: Path) -> None:
    runs = runs_in(home)
    for run in runs:
        for stage in run.recipe.training_stages:
            settle_holds(run, stage)
        publish(run)
    if is_study(home):
        publish_study(home)
    if not all(summarise(run).finished for run in runs):
        raise UserError(
            f"The report shows unfinished work. `touchstone status {home}` names the job that failed and "
            "its log; submitting again goes on from there."
        )
