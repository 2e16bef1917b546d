"""Finds the task of each `generated_predictions.jsonl` from LlamaFactory, by the name of its folder."""

from pathlib import Path

from touchstone_core.errors import UserError
from touchstone_core.store.fingerprint import visible_files
from touchstone_eval.benchmarks import DATASETS, TASKS, get_task, own_tasks

PREDICTIONS_FILE = "generated_predictions.jsonl"

_ORIGINAL_NAMES = {task.original_folder: task.id for task in TASKS.values() if task.original_folder}
_ORIGINAL_NAMES |= {name: id for id, dataset in DATASETS.items() for name in dataset.other_folders}
# The folder names that are one task's id and another's name in the authors' evaluation, with both tasks.
_AMBIGUOUS = {name: (name, id) for name, id in _ORIGINAL_NAMES.items() if name in TASKS and name != id}


def find_predictions(
    path: Path, task: str | None, data: Path | None
) -> tuple[dict[str, Path], dict[str, str]]:
    """The file of each task, and the folders that are no task's."""
    files = [file for file in visible_files(path) if file == path or file.name == PREDICTIONS_FILE]
    if task and len(files) == 1 and path in (files[0], files[0].parent):
        return {get_task(task, data).id: files[0]}, {}
    known = {*TASKS, *own_tasks(data)}
    found: dict[str, Path] = {}
    unknown = []
    for file in files:
        folder = file.absolute().parent
        id = _task_of(folder, known)
        if id is None and (either := _AMBIGUOUS.get(folder.name)):
            if task is None:
                ours, theirs = either
                raise UserError(
                    f"{folder} may be {TASKS[ours].title}, or {TASKS[theirs].title} as the authors name it, "
                    f"and the folders beside it do not tell. Pass --task {ours} or --task {theirs}."
                )
            id = task if task in either else None
        if id is None:
            unknown.append(file)
        elif found.setdefault(id, file) != file:
            raise UserError(f"{found[id]} and {file} are both {id}. Score one model's folder at a time.")
    if task:
        id = get_task(task, data).id
        if id not in found and len(files) > 1:
            raise UserError(f"{path} has no folder for {id}. Give the path of its {PREDICTIONS_FILE}.")
        return {id: found.get(id, files[0])} if files else {}, {}
    if unknown and not found:
        raise UserError(
            f"The folder of {unknown[0]} does not say which task it is. Pass --task ID; "
            "`touchstone tasks` lists them."
        )
    reason = "no task has this name; score it with --task ID"
    return found, {file.parent.relative_to(path).as_posix(): reason for file in unknown}


def _task_of(folder: Path, known: set[str]) -> str | None:
    nested = ("/".join(folder.parts[-depth:]) for depth in (3, 2))
    if id := next((name for name in nested if name in known), None):
        return id
    if folder.name not in _AMBIGUOUS:
        names = {name.lower(): id for name, id in _ORIGINAL_NAMES.items()}
        return folder.name if folder.name in known else names.get(folder.name.lower())
    by_id, by_original = _AMBIGUOUS[folder.name]
    beside = {sibling.name for sibling in folder.parent.iterdir() if sibling.is_dir()}
    original, ours = beside & (_ORIGINAL_NAMES.keys() - TASKS), beside & (TASKS.keys() - _ORIGINAL_NAMES)
    if bool(original) != bool(ours):
        return by_original if original else by_id
    # Names of both sorts: the other task's folder tells, if just one is there.
    others = {TASKS[by_id].original_folder: by_original, by_original: by_id}
    told = [id for name, id in others.items() if name in beside]
    return told[0] if len(told) == 1 else None
