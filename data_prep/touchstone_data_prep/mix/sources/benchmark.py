"""Benchmark train splits as sources."""

from collections.abc import Collection, Iterator
from pathlib import Path

from touchstone_core.errors import UserError, did_you_mean
from touchstone_core.formats.rows import DatasetCard, imported_tasks, load_dataset, load_rows
from touchstone_data_prep.mix.examples import Example, SourceRows, turn
from touchstone_data_prep.mix.settings import MixSettings


def check_tasks(settings: MixSettings, shots_only: Collection[str]) -> None:
    for task in settings.tasks or []:
        if task in shots_only:
            raise UserError(f"'{task}' has no training data, only shots. Remove it from the mix's tasks.")


def task_names(settings: MixSettings, data: Path | None, shots_only: Collection[str]) -> list[str]:
    """The tasks that `tasks` selects. A weight or cap on any other would do nothing."""
    return (
        [dataset.task for dataset in _datasets(settings, data, shots_only)] if data else settings.tasks or []
    )


def read_tasks(
    settings: MixSettings, data: Path | None, shots_only: Collection[str], notes: list[str]
) -> Iterator[SourceRows]:
    if data is None:
        if settings.tasks:
            raise UserError("The mix names benchmark tasks, but the run has no benchmark data.")
        notes.append("There is no benchmark data: no train split is mixed in, and no leak was looked for.")
        return
    lacking = []
    partial: dict[str, list[str]] = {}
    for dataset in _datasets(settings, data, shots_only):
        task, why = dataset.task, dataset.partial.get("train")
        if dataset.language not in settings.languages:
            if settings.tasks:
                notes.append(f"{task} is left out, as `languages` does not have '{dataset.language}'.")
        elif dataset.rows.get("train"):
            if why:
                partial.setdefault(why, []).append(task)
            yield task_source(data, task)
        elif settings.tasks:
            raise UserError(
                f"The task '{task}' has no train split in {data}. {why or ''} "
                "Import one, or remove the task from the mix's tasks."
            )
        else:
            lacking.append(task)
    notes += [f"{', '.join(tasks)}: the train split is partial. {why}" for why, tasks in partial.items()]
    if lacking:
        notes.append(f"No train split was imported, so the mix has no rows, for: {', '.join(lacking)}.")


def _datasets(settings: MixSettings, data: Path, shots_only: Collection[str]) -> list[DatasetCard]:
    imported = [task for task in imported_tasks(data) if task not in shots_only]
    if settings.tasks is None:
        datasets = [load_dataset(data, task) for task in imported]
        return [dataset for dataset in datasets if dataset.definition is None]
    for task in settings.tasks:
        if task not in imported:
            raise UserError(
                f"The mix's task '{task}' is not imported in {data}. {did_you_mean(task, imported)}"
            )
    return [load_dataset(data, task) for task in sorted(settings.tasks)]


def task_source(data: Path, task: str) -> SourceRows:
    source = SourceRows.named(task)
    for row in load_rows(data, task, "train"):
        turns = [turn("user", row.prompt), turn("assistant", row.output)]
        source.examples.append(Example(row.id, turns, row.input, row.group or row.input or row.id))
    source.counts.read = len(source.examples)
    return source
