from pathlib import Path

import click

from touchstone_pipeline.commands._runs import (
    default_folder,
    dry_run_option,
    out_option,
    print_dry_run,
    restart_option,
    submit_and_print,
)
from touchstone_pipeline.commands._shared import set_option


@click.command()
@click.argument("config")
@out_option
@set_option
@dry_run_option
@restart_option
def command(config: str, out: Path | None, overrides: tuple[str, ...], dry_run: bool, restart: bool) -> None:
    """Submit a recipe's unfinished stages to Slurm.

    --set cluster=FILE names your cluster's profile. A dry run needs no Slurm, data or weights.
    """
    from touchstone_pipeline.config.files import load_recipe
    from touchstone_pipeline.run.start import sketched, started

    recipe = load_recipe(config, overrides)
    folder = default_folder(out, recipe.name)
    if dry_run:
        print_dry_run(sketched({folder: recipe}, folder))
        return
    with started({folder: recipe}, folder, on_slurm=True, restart=restart) as runs:
        submit_and_print(runs)
