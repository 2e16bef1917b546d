from pathlib import Path

import click

from touchstone_pipeline.commands._shared import EXISTING_FOLDER, PATH


@click.command()
@click.argument("folders", metavar="DIR...", nargs=-1, required=True, type=EXISTING_FOLDER)
@click.option("--out", type=PATH, help="The report's folder.  [default: DIR/report, or ./report for several]")
def command(folders: tuple[Path, ...], out: Path | None) -> None:
    """Write report.html, tables and figures.

    Each DIR is a results folder, a run or a study. With several, each is compared with the first.
    """
    from touchstone_core.progress import printable
    from touchstone_eval.report.build import write_report

    default = (folders[0] if len(folders) == 1 else Path()) / "report"
    click.echo(printable(str(write_report(folders, out or default))))
