from pathlib import Path

import click

from touchstone_pipeline.commands._runs import print_run, requested_run, run_options


@click.command()
@click.argument("config")
@run_options
def command(config: str, out: Path | None, overrides: tuple[str, ...], restart: bool, upgrade: bool) -> None:
    """Run or resume a recipe on this machine.

    CONFIG is a YAML file or a built-in name, such as quickstart or touchstone-gpt-7b.
    """
    from touchstone_pipeline.executors.local import run_locally
    from touchstone_pipeline.run.start import started

    folder, recipe, versions = requested_run(config, out, overrides, upgrade)
    with started({folder: recipe}, folder, on_slurm=False, restart=restart, versions=versions) as (run,):
        run_locally([run])
        print_run(run)
