from pathlib import Path

import click

from touchstone_pipeline.commands._runs import run_one_stage, run_options


@click.command()
@click.argument("config")
@run_options
def command(config: str, out: Path | None, overrides: tuple[str, ...], restart: bool, upgrade: bool) -> None:
    """Run reinforcement learning alone, after the data stages that it needs.

    It starts from the run's tuned model, or without earlier training from model.base.
    """
    run_one_stage("rl", config, out, overrides, restart, upgrade)
