from pathlib import Path

import click

from touchstone_pipeline.commands._shared import EXISTING_FOLDER, EXISTING_PATH, PATH, json_option, print_json


@click.command()
@click.argument("path", type=EXISTING_PATH)
@click.option("--task", metavar="ID", help="The task that a file holds, or the one to pick from a folder.")
@click.option("--data", type=EXISTING_FOLDER, help="Imported data: the tags for ner, and your own tasks.")
@click.option("--out", type=PATH, help="Write a results folder here, for compare and report.")
@json_option
def command(path: Path, task: str | None, data: Path | None, out: Path | None, as_json: bool) -> None:
    """Score stored replies under both protocols.

    PATH is a results folder, a generated_predictions.jsonl from LlamaFactory, or a folder of
    DATASET/generated_predictions.jsonl. Nothing is written without --out, which may be PATH itself
    for a results folder.
    """
    from contextlib import nullcontext

    from touchstone_core.errors import UserError
    from touchstone_core.progress import listed
    from touchstone_core.store.locking import exclusive
    from touchstone_eval.scoring import score
    from touchstone_pipeline.commands._results_table import print_results

    in_place = out is not None and out.is_dir() and out.samefile(path)
    with exclusive(path) if in_place else nullcontext():
        results = score(path, task=task, data=data, out=out)
    if not (results.tasks or results.perplexity):
        reasons = [f"{id}: {reason}" for id, reason in results.not_scored.items()]
        raise UserError(f"Nothing in {path} can be scored. {listed(reasons, 2)}.")
    if as_json:
        print_json(results.document())
    else:
        print_results(results)
