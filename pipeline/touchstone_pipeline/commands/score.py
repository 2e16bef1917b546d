import re
from pathlib import Path

import click

from touchstone_pipeline.commands._shared import EXISTING_FOLDER, EXISTING_PATH, PATH, json_option, print_json


def _pairs(_: click.Context, __: click.Parameter, text: str | None) -> dict[str, str] | None:
    if text is None:
        return None
    pairs = [
        [side.strip() for side in pair.split("=", 1)]
        for pair in re.split(r"[,，](?=[^,，=]*=)", text.strip(" ,"))
    ]
    if not all(len(pair) == 2 and all(pair) for pair in pairs) or len(dict(pairs)) < len(pairs):
        raise click.BadParameter("write KEY=VALUE,KEY=VALUE, with each key once.")
    return dict(pairs)


@click.command()
@click.argument("path", type=EXISTING_PATH)
@click.option("--task", metavar="ID", help="The task that a file holds, or the one to pick from a folder.")
@click.option(
    "--data", type=EXISTING_FOLDER, help="Imported data, to match a file's rows to. Has your own tasks."
)
@click.option(
    "--columns",
    metavar="reply=C,gold=C,prompt=C",
    callback=_pairs,
    help="A table's columns, if not predict, label and prompt.",
)
@click.option("--labels", metavar="CODE=LABEL,...", callback=_pairs, help="What a table's label codes mean.")
@click.option("--name", help="The model's name in results. By default, the file's or its folder's.")
@click.option("--programs", is_flag=True, help="The replies hold Python programs: score their results.")
@click.option("--out", type=PATH, help="Write a results folder here, for compare and report.")
@json_option
def command(
    path: Path,
    task: str | None,
    data: Path | None,
    columns: dict[str, str] | None,
    labels: dict[str, str] | None,
    name: str | None,
    programs: bool,
    out: Path | None,
    as_json: bool,
) -> None:
    """Score stored replies under both protocols.

    PATH is a results folder, any table of replies (such as LlamaFactory's generated_predictions.jsonl), or
    a folder of DATASET/generated_predictions.jsonl. Nothing is written without --out, which may be PATH
    itself for a results folder.
    """
    from contextlib import nullcontext

    from touchstone_core.errors import UserError
    from touchstone_core.progress import listed
    from touchstone_core.store.locking import exclusive
    from touchstone_eval.scoring import score
    from touchstone_pipeline.commands._results_table import print_results

    in_place = out is not None and out.is_dir() and out.samefile(path)
    with exclusive(path) if in_place else nullcontext():
        results = score(
            path, task=task, data=data, out=out, columns=columns, labels=labels, name=name, programs=programs
        )
    if not (results.tasks or results.perplexity):
        reasons = [f"{id}: {reason}" for id, reason in results.not_scored.items()]
        raise UserError(f"Nothing in {path} can be scored. {listed(reasons, 2)}.")
    if as_json:
        print_json(results.document())
    else:
        print_results(results)
