from pathlib import Path

import click

from touchstone_pipeline.commands._shared import PATH


@click.command()
@click.argument("folder", metavar="DIR", type=PATH)
def command(folder: Path) -> None:
    """Write a recipe, a trial of it, a cluster profile and an example task to start from."""
    import shlex

    from touchstone_core.errors import UserError
    from touchstone_core.store.atomic import write_text
    from touchstone_core.store.fingerprint import visible_files
    from touchstone_pipeline.packaged import CONFIGS

    project = CONFIGS / "project"
    files = {folder / file.relative_to(project): file for file in visible_files(project)}
    if taken := next((path for path in files if path.exists()), None):
        raise UserError(f"{taken} exists already, and nothing was written. Choose another folder.")
    for path, file in files.items():
        write_text(path, file.read_text(encoding="utf-8"))
        click.echo(path)
    click.echo(f"Next: cd {shlex.quote(str(folder))}, put your documents in text/, and run")
    click.echo("  touchstone run trial.yaml")
