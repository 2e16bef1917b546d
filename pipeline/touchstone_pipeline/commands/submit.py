from pathlib import Path

import click

from touchstone_pipeline.commands._runs import (
    dry_run_option,
    out_option,
    print_dry_run,
    requested_run,
    restart_option,
    submit_and_print,
    upgrade_option,
)
from touchstone_pipeline.commands._shared import set_option


@click.command()
@click.argument("config")
@out_option
@set_option
@dry_run_option
@restart_option
@upgrade_option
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
