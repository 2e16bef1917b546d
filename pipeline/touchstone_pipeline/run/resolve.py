"""Bind a recipe to a folder: work out the stages' keys, and refuse what would waste unfinished training."""

import os
import sys
from collections.abc import Callable
from pathlib import Path

from touchstone_core.errors import UserError
from touchstone_core.store.fingerprint import FileDigests, fingerprint
from touchstone_pipeline.config.recipe import Recipe
from touchstone_pipeline.run.folder import RUN_FILE, Run, RunRecord
from touchstone_pipeline.run.graph import build_graph
from touchstone_pipeline.run.outputs import LINKED_STAGES, SPLITS
from touchstone_pipeline.run.restart_guard import check_replacement
from touchstone_pipeline.stages.base_model import BaseSource, locate_base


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
        check_replacement(before, run, restart=restart)
    run.record.save(run.folder / RUN_FILE)
