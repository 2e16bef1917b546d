"""The table of benchmarks, and the look-up of tasks and suites by name."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from touchstone_core.errors import UserError, did_you_mean
from touchstone_core.formats.rows import Split, imported_tasks, load_dataset
from touchstone_eval.benchmarks import finance_extra, fineval, general, touchstone
from touchstone_eval.benchmarks.record import Asking, Benchmark, Dataset
from touchstone_eval.task import OWN_BENCHMARK, Task, split_names

if TYPE_CHECKING:
    from touchstone_eval.results import TaskResult

_TABLE = (
    touchstone.BENCHMARK,
    fineval.BENCHMARK,
    general.BENCHMARK,
    finance_extra.BENCHMARK,
)

BENCHMARKS: dict[str, Benchmark] = {benchmark.name: benchmark for benchmark in _TABLE}
DATASETS: dict[str, Dataset] = {d.task.id: d for benchmark in _TABLE for d in benchmark.datasets}
TASKS: dict[str, Task] = {id: dataset.task for id, dataset in DATASETS.items()}
SUITES: dict[str, list[str]] = {
    name: list(ids)
    for benchmark in _TABLE
    for name, ids in {benchmark.name: benchmark.ids, **benchmark.suites}.items()
}
# The tasks whose train rows must not be tuned on.
SHOTS_ONLY = frozenset(id for benchmark in _TABLE if not benchmark.has_training_data for id in benchmark.ids)
# No task of a user's may have these names. One that has the name of a later task or suite takes its place.
RESERVED = frozenset(
    name
    for first in (touchstone.BENCHMARK, fineval.BENCHMARK)
    for name in (first.name, *first.suites, *first.ids)
)
# What users define themselves.
OWN = Benchmark(
    name=OWN_BENCHMARK, title="Own tasks", datasets=(), counts_in_overall=True, has_training_data=True
)


def benchmark_of(task: "Task | TaskResult") -> Benchmark:
    return OWN if task.benchmark == OWN.name else BENCHMARKS[task.benchmark]


def dataset_of(task: Task) -> Dataset:
    return Dataset(task=task) if task.is_own else DATASETS[task.id]


def paper_sizes(id: str) -> dict[Split, int]:
    """The rows of each split as the benchmark's paper counts them."""
    return dict(DATASETS[id].paper_sizes or {}) if id in DATASETS else {}


def asking_of(task: Task) -> Asking:
    return dataset_of(task).asking or benchmark_of(task).asking


def may_pick_checkpoints(task: Task, asked: Collection[str]) -> bool:
    """Validation rows that another of the `asked` tasks reports must not also pick checkpoints."""
    return set(asked).isdisjoint(SUITES.get(dataset_of(task).validation_reported_in or "", ()))


def own_tasks(data: Path | None) -> dict[str, Task]:
    """The tasks that the user defined and imported into `data`."""
    if data is None:
        return {}
    datasets = (load_dataset(data, name) for name in imported_tasks(data) if name not in RESERVED)
    return {
        dataset.task: Task.checked(dataset.definition, str(data / dataset.task))
        for dataset in datasets
        if dataset.definition
    }


def get_task(id: str, data: Path | None = None) -> Task:
    own = {} if id in RESERVED else own_tasks(data)
    if task := own.get(id) or TASKS.get(id):
        return task
    if id in SUITES:
        raise UserError(f"'{id}' is a suite. Name one of its tasks, such as '{SUITES[id][0]}'.")
    raise UserError(f"There is no task '{id}'. {_suggestion(id, [*SUITES, *TASKS, *own])}")


def resolve_tasks(names: Sequence[str], data: Path | None = None) -> list[Task]:
    """Tasks and suites by name, each task once, in the order given. A name may be a comma-separated list."""
    wanted = split_names(names)
    if not wanted:
        raise UserError("No task was named. `touchstone tasks` lists the tasks and suites.")
    own = {} if RESERVED.issuperset(wanted) else own_tasks(data)
    ids = dict.fromkeys(id for name in wanted for id in ([name] if name in own else SUITES.get(name, [name])))
    return [get_task(id, data) for id in ids]


def _suggestion(name: str, known: list[str]) -> str:
    folded = name.casefold()
    aliases = {task.original_folder.casefold(): task.id for task in TASKS.values() if task.original_folder}
    aliases |= {id.rpartition("/")[2]: id for id in reversed(known)}
    sentence = did_you_mean(aliases.get(folded, folded), known)
    listing = "`touchstone tasks` lists them; for a task of your own, pass the --data it was imported into."
    return sentence if sentence.startswith("Did") else listing
