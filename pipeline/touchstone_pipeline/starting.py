"""Bind a recipe to a folder: work out the stages' keys, and refuse what would waste unfinished training."""

import os
import sys
from collections.abc import Callable
from pathlib import Path

from touchstone_core.checkpoints import complete_checkpoints
from touchstone_core.errors import UserError
from touchstone_core.fingerprint import FileDigests, fingerprint
from touchstone_core.progress import say
from touchstone_pipeline.base_model import BaseSource, locate_base
from touchstone_pipeline.graph import TRAINING_STAGES, build_graph
from touchstone_pipeline.publishing import LINKED_STAGES, SPLITS
from touchstone_pipeline.recipe import Recipe
from touchstone_pipeline.run_folder import RUN_FILE, Run, RunRecord


def resolve_run(recipe: Recipe, folder: Path, home: Path, digests: FileDigests) -> Run:
    """Reads every input, and writes nothing."""
    return _run(recipe, folder, home, locate_base(recipe.model.base, digests), digests.of_path)


def sketch_run(recipe: Recipe, folder: Path, home: Path) -> Run:
    """For dry runs: keys come from the inputs' names, so that no input needs to exist."""
    base = BaseSource(weights=recipe.model.base, tokenizer=recipe.model.base)
    return _run(recipe, folder, home, base, str)


def _run(recipe: Recipe, folder: Path, home: Path, base: BaseSource, digest: Callable[[Path], str]) -> Run:
    folder = folder.resolve()
    known = (folder / RUN_FILE).is_file()
    record = RunRecord(
        config=recipe.model_dump(mode="json"),
        base=base,
        stages=build_graph(recipe, base, digest),
        python=sys.executable,
        home=os.path.relpath(home.resolve(), folder),
        group=Run.open(folder).record.group if known else f"{recipe.name}-{fingerprint(str(folder))[:6]}",
    )
    return Run(folder, record)


def check_folder(recipe: Recipe, folder: Path) -> None:
    for key, path in recipe.input_paths():
        if folder.resolve().is_relative_to(path.resolve()):
            raise UserError(f"The output folder {folder} lies inside {key} ({path}). Choose another --out.")
    if not (folder / RUN_FILE).is_file():
        for name in (*LINKED_STAGES, *SPLITS, "model"):
            if (folder / name).exists():
                raise UserError(
                    f"{folder} is not a run folder and already holds '{name}'. Choose another --out."
                )


def record_run(run: Run, *, restart: bool) -> None:
    if (run.folder / RUN_FILE).is_file():
        before = Run.open(run.folder)
        if before.record == run.record:
            return
        for name in TRAINING_STAGES:
            if name in before.stages and name in run.stages:
                _check_replacement(name, before, run, restart)
    run.record.save(run.folder / RUN_FILE)


def _check_replacement(name: str, before: Run, run: Run, restart: bool) -> None:
    checkpoints = complete_checkpoints(before.path(name))
    if before.stages[name].key == run.stages[name].key or not checkpoints:
        return
    changed = _changed_files(name, before, run)
    if changed and not before.finished(name) and not restart and not run.path(name).exists():
        raise UserError(
            f"Stage {name} stopped at step {checkpoints[-1].step}, and its data has changed since: "
            f"{', '.join(changed)}. Restore the data to resume, or pass --restart to train from the start."
        )
    say(f"The inputs of {name} have changed. Its earlier checkpoints stay in {before.path(name)}.")


def _changed_files(name: str, before: Run, run: Run) -> list[str]:
    """The user's files behind a stage that kept their path and changed their content."""
    if name not in before.stages or before.stages[name].key == run.stages[name].key:
        return []
    old, new = before.stages[name].files, run.stages[name].files
    changed = [path for path, digest in new.items() if old.get(path, digest) != digest]
    if name == "model" and before.recipe.model.base == run.recipe.model.base:
        changed.append(run.recipe.model.base)
    earlier = (path for need in run.stages[name].needs for path in _changed_files(need, before, run))
    return sorted({*changed, *earlier})
