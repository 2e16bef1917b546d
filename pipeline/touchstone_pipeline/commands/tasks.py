from pathlib import Path

import click

from touchstone_pipeline.commands._shared import EXISTING_FOLDER, json_option, print_json, print_table


@click.command()
@click.option("--data", type=EXISTING_FOLDER, help="Also list your own tasks, imported into this folder.")
@json_option
def command(data: Path | None, as_json: bool) -> None:
    """List the tasks and suites that --tasks accepts."""
    from touchstone_eval.benchmarks import SUITES, TASKS, own_tasks

    tasks = {
        id: {
            **task.model_dump(mode="json", include={"title", "language", "type", "kind", "original_folder"}),
            "benchmark": task.benchmark,
            "labels": list(task.labels),
            "headline": task.headline,
            "metrics": list(task.answer_kind.metrics),
        }
        for id, task in (TASKS | own_tasks(data)).items()
    }
    if as_json:
        print_json({"tasks": tasks, "suites": SUITES})
        return
    columns = ["title", "language", "type", "kind", "headline"]
    print_table(
        "Tasks", ["id", *columns], ([id, *(task[key] for key in columns)] for id, task in tasks.items())
    )
    print_table("Suites", ["name", "tasks"], ([name, len(ids)] for name, ids in SUITES.items()))
