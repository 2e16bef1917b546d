"""`touchstone data import`: from a folder of raw files to one folder of rows a task."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from touchstone_core.errors import UserError
from touchstone_core.formats.rows import imported_tasks, write_dataset
from touchstone_core.progress import listed, progress, warn
from touchstone_core.reading import read_text
from touchstone_core.store.atomic import atomic_folder
from touchstone_core.store.locking import exclusive
from touchstone_eval.benchmarks import DATASETS, TASKS, benchmark_of, resolve_tasks
from touchstone_eval.benchmarks.record import Dataset
from touchstone_eval.importer.inventory import by_suite
from touchstone_eval.importer.origin import Origin
from touchstone_eval.importer.own_tasks import OwnTask, records_in
from touchstone_eval.importer.splits import ImportedCard, assemble
from touchstone_eval.task import Task, split_names

# Its text marks everything imported from that RAW folder as partial.
_CAVEAT_FILE = "partial.txt"


@dataclass(frozen=True)
class _Candidate:
    task: Task
    root: Path
    find: Callable[[], list[Origin]]
    caveat: str | None = None


def import_data(
    raw: Path | None,
    out: Path,
    *,
    tasks: Sequence[str] | None = None,
    own_tasks: Sequence[Path] = (),
    full_security: bool = False,
    datasets: Sequence[str] | None = None,
) -> dict[str, Any]:
    """Import the named tasks and suites, or all. A bad file is refused once the other tasks are done.

    `datasets` limits the built-in tasks and suites that are looked for, as a run does to keep its first set.
    """
    candidates = _candidates(raw, own_tasks, full_security, datasets)
    wanted = list(candidates) if tasks is None else _ids(tasks, candidates)
    cards: dict[str, ImportedCard] = {}
    missing, refused = [], []
    with exclusive(out), progress("Importing", len(wanted)) as advance:
        earlier = set(imported_tasks(out))
        for id in wanted:
            candidate = candidates.get(id)
            try:
                if candidate and (origins := candidate.find()):
                    if id not in earlier and (out / id).exists() and any((out / id).iterdir()):
                        raise UserError(
                            f"{out / id} holds other files, which would be lost. Use another --out."
                        )
                    card, splits = assemble(candidate.task, origins, candidate.root, candidate.caveat)
                    with atomic_folder(out / id) as folder:
                        write_dataset(folder, card, splits)
                    cards[id] = card
                else:
                    missing.append(id)
                    if raw and (names := _unplaced_files(raw, TASKS[id])):
                        warn(f"{id}: no split is in {listed(names, 5)}. docs/data.md lists the names.")
            except UserError as error:
                kept = " Its earlier import is still in place." if id in earlier else ""
                refused.append(f"{id}: {error}{kept}")
            advance(1, id)
    if refused:
        raise UserError("\n".join([f"Imported {len(cards)} tasks, but not these:", *refused]))
    if not cards:
        raise UserError(
            f"{raw or 'RAW'} lacks {', '.join(by_suite(missing))}. It needs a folder for each dataset, "
            "which `touchstone data fetch` makes."
        )
    return {
        "tasks": {id: card.rows for id, card in cards.items()},
        "partial": {id: card.partial for id, card in cards.items() if card.partial},
        "missing": missing,
    }


def available_tasks(
    raw: Path | None, own_tasks: Sequence[Path] = (), datasets: Sequence[str] | None = None
) -> list[str]:
    """The tasks that an import would give rows to score, judged by file names and first rows."""
    candidates = _candidates(raw, own_tasks, False, datasets)
    return [id for id, found in candidates.items() if any(origin.split == "eval" for origin in found.find())]


def validated_tasks(raw: Path | None, own_tasks: Sequence[Path], datasets: Sequence[str]) -> list[Task]:
    """The tasks that an import would give validation rows: their own, or some drawn from the train rows."""
    return [
        found.task
        for found in _candidates(raw, own_tasks, False, datasets).values()
        if "validation" in (splits := {origin.split for origin in found.find()})
        or ("train" in splits and benchmark_of(found.task).has_training_data)
    ]


def own_tasks_in(raw: Path | None, records: Sequence[Path]) -> list[OwnTask]:
    """The user's tasks: the records in RAW, and those of `records` that exist."""
    return [OwnTask.load(path) for path in (*(records_in(raw) if raw else ()), *records) if path.is_file()]


def own_task_files(record: Path) -> list[Path]:
    """The data files that a user's task record names."""
    return list(OwnTask.load(record).files.values())


def _candidates(
    raw: Path | None, records: Sequence[Path], full: bool, datasets: Sequence[str] | None
) -> dict[str, _Candidate]:
    candidates = {}
    if raw is not None:
        caveat = " ".join(read_text(raw / _CAVEAT_FILE).split()) if (raw / _CAVEAT_FILE).is_file() else None
        for task in TASKS.values() if datasets is None else resolve_tasks(datasets):
            candidates[task.id] = _Candidate(task, raw, partial(_find, DATASETS[task.id], raw, full), caveat)
        records = [*records_in(raw), *records]
    defined_in: dict[str, Path] = {}
    for path in {path.resolve(): path for path in records}.values():
        own = OwnTask.load(path).fitted_to_rows()
        if (other := defined_in.setdefault(own.task.id.casefold(), path)) != path:
            raise UserError(f"{path} and {other} both define the task '{own.task.id}'. Rename one.")
        candidates[own.task.id] = _Candidate(own.task, path.parent, own.origins)
    return candidates


def _find(dataset: Dataset, raw: Path, full: bool) -> list[Origin]:
    origins = list(((full and dataset.find_full) or dataset.find)(dataset, raw))
    # Shots alone are no dataset.
    usable = benchmark_of(dataset.task).has_training_data or any(
        origin.split != "train" for origin in origins
    )
    return origins if usable else []


def _unplaced_files(raw: Path, task: Task) -> list[str]:
    """For a task that was not found: what its folders hold all the same."""
    # A folder name can be one task's id and another's original name.
    names = {task.id} | ({task.original_folder or task.id} - TASKS.keys())
    paths = (path for name in names for path in raw.glob(f"{name}/[!.]*"))
    return sorted(path.relative_to(raw).as_posix() for path in paths)


def _ids(names: Sequence[str], candidates: dict[str, _Candidate]) -> list[str]:
    asked = split_names(names)
    own = [name for name in asked if name in candidates and name not in TASKS]
    built_in = [name for name in asked if name not in own]
    ids = [task.id for task in resolve_tasks(built_in)] if built_in or not own else []
    return list(dict.fromkeys([*ids, *own]))
