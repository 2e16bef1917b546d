"""`touchstone data fetch`, `import` and `list`."""

from pathlib import Path
from typing import Any

import click

from touchstone_pipeline.commands._shared import (
    EXISTING_FOLDER,
    json_option,
    print_json,
    print_table,
)

_MOST_FAILURES_SHOWN = 4
_FOLDER = click.Path(file_okay=False, path_type=Path)
_tasks_option = click.option("--tasks", metavar="A,B", help="Only these tasks or suites.  [default: all]")


@click.group("data")
def command() -> None:
    """Fetch, import and list benchmark data."""


@command.command("fetch")
@click.option(
    "--out", type=_FOLDER, default="data/raw", metavar="RAW", help="The folder for the publishers' files."
)
@_tasks_option
@click.option(
    "--mirror",
    metavar="URL",
    help="Get GitHub's files from URL/OWNER/REPOSITORY/COMMIT/PATH. For the hub, set HF_ENDPOINT.",
)
@json_option
def fetch(out: Path, tasks: str | None, mirror: str | None, as_json: bool) -> None:
    """Download the publishers' files. Run it again to get what is still missing."""
    from touchstone_core.errors import TouchstoneError
    from touchstone_core.progress import say
    from touchstone_eval.fetch.fetcher import fetch_data, select_sources

    result = fetch_data(out, select_sources(None if tasks is None else [tasks]), mirror)
    datasets = result["datasets"]
    if as_json:
        print_json(result)
    else:
        rows = ((name, entry["state"], entry["licence"]) for name, entry in datasets.items())
        print_table(f"Datasets in {out}", ["Dataset", "State", "Licence"], rows)
    for name, entry in datasets.items():
        shown = entry["to_do"][:_MOST_FAILURES_SHOWN]
        if more := len(entry["to_do"]) - len(shown):
            shown.append(f"{more} more files failed; --json lists them all.")
        for line in filter(None, [*shown, entry["remark"]]):
            say(f"{name}: {line}")
    if failed := [name for name, entry in datasets.items() if entry["state"] == "failed"]:
        raise TouchstoneError(
            f"Not fetched whole: {', '.join(failed)}. The same command tries only those again."
        )
    say(f"Next: touchstone data import {out} --out DATA")


@command.command("import")
@click.argument("raw", type=EXISTING_FOLDER, required=False)
@click.option("--out", type=_FOLDER, required=True, metavar="DATA", help="The folder for the imported rows.")
@_tasks_option
@click.option(
    "--task-file",
    "task_files",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    multiple=True,
    help="The YAML record of a task of your own. Records inside RAW are found without it.",
)
@click.option(
    "--full-security", is_flag=True, help="Score FinEval's full security files, not the paper's sample."
)
@json_option
def import_(
    raw: Path | None,
    out: Path,
    tasks: str | None,
    task_files: tuple[Path, ...],
    full_security: bool,
    as_json: bool,
) -> None:
    """Turn the files in RAW, a folder for each dataset, into rows that can be evaluated."""
    from touchstone_core.progress import say
    from touchstone_eval.importer.inventory import by_suite, describe
    from touchstone_eval.importer.stage import import_data

    if raw is None and not task_files:
        raise click.UsageError("Give a RAW folder, a --task-file, or both.")
    names = None if tasks is None else [tasks]
    result = import_data(raw, out, tasks=names, own_tasks=task_files, full_security=full_security)
    if as_json:
        print_json(result)
    else:
        _print_tasks({id: entry for id, entry in describe(out)["tasks"].items() if id in result["tasks"]})
    if result["missing"]:
        lacking = ", ".join(by_suite(result["missing"]))
        say(f"{raw} lacks: {lacking}. `touchstone data fetch --out {raw}` gets them, or says where they are.")


@command.command("list")
@click.option("--data", type=EXISTING_FOLDER, required=True, help="The folder that `data import` wrote.")
@json_option
def list_(data: Path, as_json: bool) -> None:
    """Show each task's rows beside the paper's, and what it lacks."""
    from touchstone_eval.importer.inventory import by_suite, describe

    listing = describe(data)
    if as_json:
        print_json(listing)
        return
    _print_tasks(listing["tasks"])
    remarks = [(id, remark) for id, entry in listing["tasks"].items() for remark in _remarks(entry)]
    if remarks:
        print_table("Notes", ["Task", "Note"], remarks)
    if listing["missing"]:
        click.echo(f"Not imported: {', '.join(by_suite(listing['missing']))}.")


def _print_tasks(tasks: dict[str, dict[str, Any]]) -> None:
    header = [
        "Task",
        "Train",
        "Paper",
        "Validation",
        "Eval",
        "Paper",
        "Eval in train",
        "Unanswered",
        "Partial",
    ]
    rows = (
        (
            id,
            _count(entry["train"]),
            _count(entry["paper"].get("train")),
            _count(entry["validation"]) + ("*" if entry["validation_from_train"] else ""),
            _count(entry["eval"]),
            _count(entry["paper"].get("eval")),
            f"{entry['eval_in_train']:,} ({entry['eval_in_train_share']:.0%})" if entry["train"] else "-",
            _count(entry["unanswered"]),
            _partial(entry["partial"]),
        )
        for id, entry in tasks.items()
    )
    print_table("Rows (* set apart from the train rows, and counted among them)", header, rows)


def _count(rows: int | None) -> str:
    return f"{rows:,}" if rows else "-"


def _partial(lacks: dict[str, str]) -> str:
    """Splits that lack the same are named together."""
    splits = {why: ", ".join(split for split in lacks if lacks[split] == why) for why in lacks.values()}
    return "\n".join(f"{names}: {why}" for why, names in splits.items())


def _remarks(entry: dict[str, Any]) -> list[str]:
    dropped = [
        f"The {split} split drops {count:,} of its rows, because {reason}."
        for split, reasons in entry["dropped"].items()
        for reason, count in reasons.items()
    ]
    return [*entry["notes"], *dropped]
