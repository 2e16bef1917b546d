from pathlib import Path

import click

from touchstone_pipeline.commands._shared import EXISTING_FOLDER


@click.command()
@click.argument("folder", metavar="DIR", type=EXISTING_FOLDER)
def command(folder: Path) -> None:
    """Stop the Slurm jobs of a run or a study. Submitting again resumes it."""
    from touchstone_core.errors import UserError
    from touchstone_pipeline.cluster import slurm_folder
    from touchstone_pipeline.study import runs_in
    from touchstone_slurm import cancel

    home = runs_in(folder)[0].home
    if home != folder.resolve():
        raise UserError(f"{folder} shares its jobs with the other arms of a study. Cancel {home} instead.")
    stopped = cancel(slurm_folder(home))
    click.echo(f"Cancelled: {', '.join(stopped)}" if stopped else "No job of this folder is under way.")
