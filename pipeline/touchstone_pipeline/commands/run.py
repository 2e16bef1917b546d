from pathlib import Path

import click

from touchstone_pipeline.commands._runs import default_folder, out_option, print_run, restart_option
from touchstone_pipeline.commands._shared import set_option


@click.command()
@click.argument("config")
@out_option
@set_option
@restart_option
def command(config: str, out: Path | None, overrides: tuple[str, ...], restart: bool) -> None:
    """Run or resume a recipe on this machine.

    CONFIG is a YAML file or a built-in name, such as quickstart or touchstone-gpt-7b.
    """
    from touchstone_pipeline.config.files import load_recipe
    from touchstone_pipeline.executors.local import run_locally
    from touchstone_pipeline.run.start import started

    recipe = load_recipe(config, overrides)
    folder = default_folder(out, recipe.name)
    with started({folder: recipe}, folder, on_slurm=False, restart=restart) as (run,):
        run_locally([run])
        print_run(run)
