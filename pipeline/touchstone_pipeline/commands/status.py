from dataclasses import asdict
from pathlib import Path

import click

from touchstone_pipeline.commands._shared import EXISTING_FOLDER, cell, json_option, print_json, print_table


@click.command()
@click.argument("folder", metavar="DIR", type=EXISTING_FOLDER)
@json_option
def command(folder: Path, as_json: bool) -> None:
    """Show each stage of a run or a study: job, state, step, loss, time left and log."""
    import os
    from itertools import groupby

    from touchstone_core.formats.summaries import RUN_SUMMARY_FILE, RunSummary
    from touchstone_core.progress import duration, printable
    from touchstone_pipeline.run.folder import runs_in
    from touchstone_pipeline.run.status import statuses

    found = statuses(runs_in(folder), folder)
    if as_json:
        print_json({"stages": [asdict(status) for status in found]})
        return
    for run, stages in groupby(found, key=lambda status: status.run):
        rows = [
            [
                status.stage,
                status.job or "-",
                f"{status.state} ({status.detail})" if status.detail else status.state,
                f"{status.step}/{status.total_steps}" if status.step else "-",
                cell(status.loss) if status.reward is None else f"reward {status.reward:.2f}",
                duration(status.seconds_left) if status.seconds_left else "-",
                os.path.relpath(status.log) if status.log else "-",
            ]
            for status in stages
        ]
        print_table(run, ["stage", "job", "state", "step", "loss", "time left", "log"], rows)
    if (folder / RUN_SUMMARY_FILE).is_file() and (
        general := RunSummary.load(folder / RUN_SUMMARY_FILE).forgetting
    ):
        click.echo(printable(f"{general.latest} against the base model. {general.line(general.latest)}"))
