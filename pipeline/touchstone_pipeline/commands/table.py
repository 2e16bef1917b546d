from pathlib import Path
from typing import Literal

import click

from touchstone_core.errors import UserError
from touchstone_pipeline.commands._shared import EXISTING_FOLDER


@click.command()
@click.argument("folders", metavar="DIR...", nargs=-1, required=True, type=EXISTING_FOLDER)
@click.option(
    "--protocol", type=click.Choice(["strict", "paper"]), default="strict", help="How replies are scored."
)
@click.option(
    "--format", "layout", type=click.Choice(["latex", "markdown", "csv"]), default="latex", help="The markup."
)
@click.option("--tasks", multiple=True, help="Tasks and suites, separated by commas.  [default: all scored]")
@click.option("--metric", help="A metric to show where a task has it, in place of its headline metric.")
@click.option(
    "--models", type=click.Choice(["columns", "rows"]), default="columns", help="Where the models go."
)
@click.option("--name", "names", multiple=True, help="A model's name in the table; give one for each model.")
@click.option("--digits", type=click.IntRange(0, 6), default=1, help="Decimal places.")
@click.option("--details", is_flag=True, help="Add 95% intervals and the share of inferred answers.")
def command(
    folders: tuple[Path, ...],
    protocol: Literal["strict", "paper"],
    layout: str,
    tasks: tuple[str, ...],
    metric: str | None,
    models: str,
    names: tuple[str, ...],
    digits: int,
    details: bool,
) -> None:
    """Print one table of scores, for a paper.

    Each DIR is a results folder, or a run for its final model. Scores are percentages. The best is in
    bold only where its lead over every other model is real.
    """
    from touchstone_eval.report.paper_table import paper_table
    from touchstone_eval.report.sources import load_models
    from touchstone_eval.report.table_formats import latex, markdown, spreadsheet

    scored = load_models(folders)
    if names and not len(set(names)) == len(names) == len(scored):
        raise UserError(
            f"Give --name once for each of the {len(scored)} models, each time with another name."
        )
    for model, name in zip(scored, names, strict=False):
        model.name = name
    table = paper_table(
        scored,
        tasks,
        protocol=protocol,
        metric=metric,
        models_as_rows=models == "rows",
        digits=digits,
        details=details,
    )
    click.echo({"latex": latex, "markdown": markdown, "csv": spreadsheet}[layout](table).encode(), nl=False)
