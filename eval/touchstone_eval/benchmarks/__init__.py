"""Every built-in task and suite, and the look-up of tasks by name."""

from collections.abc import Sequence
from pathlib import Path

from touchstone_core.errors import UserError, did_you_mean
from touchstone_core.formats.rows import imported_tasks, load_dataset
from touchstone_eval.benchmarks.fineval import FINEVAL, PART_SIZES
from touchstone_eval.benchmarks.golden_touchstone import GOLDEN_TOUCHSTONE, TASK_TYPES
from touchstone_eval.task import Task

__all__ = ["PART_SIZES", "SUITES", "TASKS", "TASK_TYPES", "get_task", "own_tasks", "resolve_tasks"]

TASKS: dict[str, Task] = {task.id: task for task in (*GOLDEN_TOUCHSTONE, *FINEVAL)}
SUITES: dict[str, list[str]] = {
    "touchstone": [task.id for task in GOLDEN_TOUCHSTONE],
    "en": [task.id for task in GOLDEN_TOUCHSTONE if task.language == "en"],
    "zh": [task.id for task in GOLDEN_TOUCHSTONE if task.language == "zh"],
    "fineval": [task.id for task in FINEVAL],
    **{
        f"fineval/{part}": [task.id for task in FINEVAL if task.id.startswith(f"fineval/{part}/")]
        for part in PART_SIZES
    },
}


def own_tasks(data: Path | None) -> dict[str, Task]:
    """The tasks that the user defined and imported into `data`."""
    if data is None:
        return {}
    datasets = (load_dataset(data, name) for name in imported_tasks(data) if name not in TASKS)
    return {
        dataset.task: Task.checked(dataset.definition, str(data / dataset.task))
        for dataset in datasets
        if dataset.definition
    }


def get_task(id: str, data: Path | None = None) -> Task:
    if id in TASKS:
        return TASKS[id]
    if id in SUITES:
        raise UserError(f"'{id}' is a suite. Name one of its tasks, such as '{SUITES[id][0]}'.")
    own = own_tasks(data)
    if id in own:
        return own[id]
    raise UserError(f"There is no task '{id}'. {_suggestion(id, [*SUITES, *TASKS, *own])}")


def resolve_tasks(names: Sequence[str], data: Path | None = None) -> list[Task]:
    """Tasks and suites by name, each task once, in the order given. A name may be a comma-separated list."""
    listed = names if isinstance(names, str) else ",".join(names)
    wanted = [name.strip() for name in listed.split(",") if name.strip()]
    if not wanted:
        raise UserError("No task was named. `touchstone tasks` lists the tasks and suites.")
    ids = dict.fromkeys(id for name in wanted for id in SUITES.get(name, [name]))
    return [get_task(id, data) for id in ids]


def _suggestion(name: str, known: list[str]) -> str:
    folded = name.casefold()
    aliases = {task.original_folder.casefold(): task.id for task in GOLDEN_TOUCHSTONE if task.original_folder}
    aliases |= {id.rpartition("/")[2]: id for id in reversed(known)}
    sentence = did_you_mean(aliases.get(folded, folded), known)
    listing = "`touchstone tasks` lists them; for a task of your own, pass the --data it was imported into."
    return sentence if sentence.startswith("Did") else listing
