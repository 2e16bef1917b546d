from pathlib import Path

import click

from touchstone_pipeline.commands._runs import out_option, restart_option, run_one_stage, upgrade_option
from touchstone_pipeline.commands._shared import set_option


@click.command()
@click.argument("config")
@out_option
@set_option
@restart_option
@upgrade_option
def command(config: str, out: Path | None, overrides: tuple[str, ...], restart: bool, upgrade: bool) -> None:
    """Run instruction tuning alone, after the data stages that it needs.

    It starts from the run's pretrained model, or with --set pretrain=null from model.base.
    """
    run_one_stage("sft", config, out, overrides, restart, upgrade)
