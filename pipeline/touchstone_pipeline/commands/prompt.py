from pathlib import Path
from typing import Any

import click

from touchstone_pipeline.commands._model_options import given_settings, model_options
from touchstone_pipeline.commands._shared import json_option, print_json


@click.command()
@model_options
@click.option("--task", required=True, metavar="ID")
@click.option("--row", metavar="ID", help="A row's id. By default, the first row.")
@json_option
def command(
    model: str,
    data: Path,
    split: Any,
    task: str,
    row: str | None,
    overrides: tuple[str, ...],
    as_json: bool,
    **flags: Any,
) -> None:
    """Show exactly what `eval` gives the model for one row.

    It takes the same flags, and needs the model's tokenizer but not its weights.
    """
    import sys

    from touchstone_core.progress import printable, say
    from touchstone_eval.prompts.preview import show_prompt
    from touchstone_eval.settings import EvalSettings
    from touchstone_pipeline.checkpoint_eval.saved_model import saved_model

    settings = EvalSettings.checked(given_settings(flags, overrides), "touchstone prompt")
    if settings.runs_on.local and (folder := Path(model).expanduser()).is_dir():
        model = str(saved_model(folder.absolute()).tokenizer_folder)
    shown = show_prompt(model, settings, data, task, split, row)
    if as_json:
        print_json(shown.model_dump())
        return
    say(shown.summary)
    if shown.text is None:
        click.echo("\n".join(printable(f"[{turn['role']}]\n{turn['content']}") for turn in shown.messages))
    else:
        click.echo(printable(shown.text), nl=sys.stdout.isatty())
