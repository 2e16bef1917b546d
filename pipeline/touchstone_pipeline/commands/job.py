from pathlib import Path

import click

from touchstone_pipeline.commands._shared import EXISTING_FOLDER

_folder = click.argument("folder", type=EXISTING_FOLDER)
_names = click.argument("names", nargs=-1, required=True)


@click.group(hidden=True)
def command() -> None:
    """Internal: what Slurm jobs and background evaluations run."""


@command.command()
@_folder
@click.argument("stage_id")
@click.option("--phase")
def stage(folder: Path, stage_id: str, phase: str | None) -> None:
    from touchstone_core.errors import TouchstoneError
    from touchstone_core.store.locking import Busy
    from touchstone_pipeline.executors.slurm_job import stage_job

    try:
        stage_job(folder, stage_id, phase)
    except Busy as error:
        # Worth another try: a node that died can keep its lock for a while.
        raise TouchstoneError(str(error)) from None


@command.command("eval")
@_folder
@_names
@click.option("--report", is_flag=True)
def evaluate_models(folder: Path, names: tuple[str, ...], report: bool) -> None:
    from touchstone_pipeline.checkpoint_eval.evaluate import evaluate_by_name
    from touchstone_pipeline.executors.slurm_job import evaluate_and_report
    from touchstone_pipeline.run.folder import Run
    from touchstone_pipeline.run.outputs import refresh
    from touchstone_pipeline.run.wandb_log import track_finished_work

    run = Run.open(folder)
    if report:
        evaluate_and_report(run, names)
        return
    for name in names:
        evaluate_by_name(run, name)
    refresh(run)
    track_finished_work(run)


@command.command()
@_folder
def due(folder: Path) -> None:
    from touchstone_pipeline.executors.slurm_job import evaluate_due

    evaluate_due(folder)


@command.command("merge")
@_folder
def merge_models(folder: Path) -> None:
    from touchstone_pipeline.merging.trials import merge
    from touchstone_pipeline.run.folder import Run

    merge(Run.open(folder))


@command.command("report")
@_folder
def write_reports(folder: Path) -> None:
    from touchstone_pipeline.executors.slurm_job import report_job

    report_job(folder)


@command.command()
@_folder
@_names
def watched(folder: Path, names: tuple[str, ...]) -> None:
    from touchstone_pipeline.checkpoint_eval.watch import Watch

    watch = Watch(folder)
    for name in names:
        watch.evaluate(name)
    watch.publish()
