from pathlib import Path

import click

from touchstone_pipeline.commands._shared import EXISTING_FOLDER


@click.command()
@click.argument("folder", metavar="DIR", type=EXISTING_FOLDER)
@click.option("--now", is_flag=True, help="Do not wait for training to save a checkpoint.")
def command(folder: Path, now: bool) -> None:
    """Stop the Slurm jobs of a run or a study. Submitting again resumes it."""
    from touchstone_core.errors import UserError
    from touchstone_pipeline.executors.slurm import cancel_runs
    from touchstone_pipeline.run.folder import runs_in

    runs = runs_in(folder)
    home = runs[0].home
    if home != folder.resolve():
        raise UserError(f"{folder} shares its jobs with the other arms of a study. Cancel {home} instead.")
    stopped = cancel_runs(runs, save=not now)
    click.echo(f"Cancelled: {', '.join(stopped)}" if stopped else "No job of this folder is under way.")
