from pathlib import Path

import click

from touchstone_pipeline.commands._runs import (
    dry_run_option,
    print_dry_run,
    requested_run,
    run_options,
    submit_and_print,
)


@click.command()
@click.argument("config")
@run_options
@dry_run_option
def command(
    config: str, out: Path | None, overrides: tuple[str, ...], dry_run: bool, restart: bool, upgrade: bool
) -> None:
    """Submit a recipe's unfinished stages to Slurm.

    --set cluster=FILE names your cluster's profile. A dry run needs no Slurm, data or weights.
    """
    from touchstone_pipeline.run.start import sketched, started

    folder, recipe, versions = requested_run(config, out, overrides, upgrade)
    if dry_run:
        print_dry_run(sketched({folder: recipe}, folder))
        return
    with started({folder: recipe}, folder, on_slurm=True, restart=restart, versions=versions) as runs:
        submit_and_print(runs)
