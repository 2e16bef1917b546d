"""Bind a recipe to a folder: work out the stages' keys, and refuse what would waste unfinished training."""

import os
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from touchstone_core.errors import UserError
from touchstone_core.models import locate_model, model_fingerprint
from touchstone_core.store.fingerprint import FileDigests, fingerprint
from touchstone_pipeline.checkpoint_eval.ranking import SPLITS
from touchstone_pipeline.config.recipe import Recipe
from touchstone_pipeline.run.folder import RUN_FILE, OtherModel, Run, RunRecord
from touchstone_pipeline.run.graph import Digest, build_graph
from touchstone_pipeline.run.kept_base import kept_source
from touchstone_pipeline.run.outputs import LINKED_STAGES, link_outputs
from touchstone_pipeline.run.restart_guard import check_replacement
from touchstone_pipeline.run.upgrades import Versions
from touchstone_pipeline.stages.base_model import BaseSource, locate_base


def resolve_run(
    recipe: Recipe,
    folder: Path,
    home: Path,
    digests: FileDigests,
    versions: Versions | None = None,
    *,
    queued: bool = False,
) -> Run:
    """Reads every input, and writes nothing. `queued` says that Slurm has jobs for the recorded stages."""
    versions = versions or Versions.of(home)
    base = kept_source(recipe, folder) or locate_base(recipe.model.base, digests, versions.edition)
    found = {key: locate_model(name) for key, name in _other_models(recipe).items()}
    others = {key: OtherModel(folder=at, weights=model_fingerprint(at, digests)) for key, at in found.items()}
    return _run(recipe, folder, home, base, others, digests.of_path, versions, queued)


def sketch_run(recipe: Recipe, folder: Path, home: Path) -> Run:
    """For dry runs: keys come from the inputs' names, so that no input needs to exist."""
    base = BaseSource(weights=recipe.model.base, tokenizer=recipe.model.base)
    others = {key: OtherModel(folder=Path(name), weights=name) for key, name in _other_models(recipe).items()}
    return _run(
        recipe, folder, home, base, others, lambda path, _: str(path), Versions.latest(), queued=False
    )


def _other_models(recipe: Recipe) -> dict[str, str]:
    return {key: name for stage in recipe.stage_types for key, name in stage.other_models(recipe).items()}


def _run(
    recipe: Recipe,
    folder: Path,
    home: Path,
    base: BaseSource,
    others: dict[str, OtherModel],
    digest: Digest,
    versions: Versions,
    queued: bool,
) -> Run:
    folder = folder.resolve()
    before = Run.find(folder)
    choose = partial(versions.choose, home=home, before=before, queued=queued)
    weights = {key: model.weights for key, model in others.items()}
    record = RunRecord(
        config=recipe.model_dump(mode="json"),
        base=base,
        other_models=others,
        stages=build_graph(recipe, base, digest, versions.edition, choose, weights),
        python=sys.executable,
        home=os.path.relpath(home.resolve(), folder),
        group=before.record.group if before else f"{recipe.name}-{fingerprint(str(folder))[:6]}",
        edition=versions.edition,
    )
    return Run(folder, record)


def check_folder(recipe: Recipe, folder: Path) -> None:
    for key, path in recipe.input_paths():
        if folder.resolve().is_relative_to(path.resolve()):
            raise UserError(f"The output folder {folder} lies inside {key} ({path}). Choose another --out.")
    base = Path(recipe.model.base).expanduser().absolute()
    for path in (base, *base.parents):
        if path.name in (*LINKED_STAGES, "model") and path.parent.resolve() == folder.resolve():
            raise UserError(
                f"model.base lies in {folder / path.name}, a link that this run would move to its own new "
                "model. Choose another --out."
            )
    if not (folder / RUN_FILE).is_file():
        for name in (*LINKED_STAGES, *SPLITS, "model"):
            if (folder / name).exists():
                raise UserError(
                    f"{folder} is not a run folder and already holds '{name}'. Choose another --out."
                )


def record_runs(runs: Sequence[Run], versions: Versions, *, restart: bool) -> None:
    """Write every run's `run.json`, or none of them if one would waste training."""
    changed = []
    for run in runs:
        before = Run.find(run.folder)
        if not before or before.record != run.record:
            changed.append(run)
            if before:
                check_replacement(before, run, restart=restart)
    versions.keep_in(runs[0].home)
    for run in changed:
        # A copy may have folders for links. Only a link shows which finished model is being replaced.
        if (model := run.folder / "model").is_dir() and not model.is_symlink():
            link_outputs(Run.open(run.folder))
        run.record.save(run.folder / RUN_FILE)
