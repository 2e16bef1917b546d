from pathlib import Path

import click

from touchstone_core.progress import printable
from touchstone_pipeline.commands._runs import requested_run, run_options


@click.command()
@click.argument("config")
@run_options
def command(config: str, out: Path | None, overrides: tuple[str, ...], restart: bool, upgrade: bool) -> None:
    """Run or resume a recipe on this machine.

    CONFIG is a YAML file or a built-in name, such as quickstart or touchstone-gpt-7b.
    """
    from touchstone_pipeline.commands._last_screen import last_screen
    from touchstone_pipeline.executors.local import run_locally
    from touchstone_pipeline.run.start import started

    folder, recipe, versions = requested_run(config, out, overrides, upgrade)
    with started({folder: recipe}, folder, on_slurm=False, restart=restart, versions=versions) as (run,):
        (summary,) = run_locally([run])
        click.echo(printable("\n".join(last_screen(summary, folder))))
