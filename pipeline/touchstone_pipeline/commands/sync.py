"""`touchstone sync`."""

from pathlib import Path

import click

from touchstone_pipeline.commands._shared import EXISTING_FOLDER, json_option, print_json


@click.command()
@click.argument("run", type=EXISTING_FOLDER)
@click.option("--project", help="Upload to this W&B project, and not to the one in the run's config.")
@click.option("--entity", help="Upload to this W&B team or user.")
@click.option("--again", is_flag=True, help="Also upload the files that are marked as uploaded.")
@click.option("--new-ids", is_flag=True, help="Upload a run that was deleted in W&B whole, under a new id.")
@json_option
def command(
    run: Path, project: str | None, entity: str | None, again: bool, new_ids: bool, as_json: bool
) -> None:
    """Upload the offline W&B files of a run or a study."""
    from touchstone_core.tracking.upload import upload

    counts = upload(run, project, entity, again=again, new_ids=new_ids)
    if as_json:
        print_json(counts)
        return
    click.echo(f"Uploaded {counts['uploaded']} files; {counts['uploaded_before']} had been uploaded before.")
    if counts["in_use"]:
        click.echo(f"{counts['in_use']} are still being written. Run this again when their jobs have ended.")
