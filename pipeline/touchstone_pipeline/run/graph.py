"""The stage graph. A stage's key digests all that decides its result, the keys of earlier stages included."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from touchstone_core.settings import Settings
from touchstone_core.store.fingerprint import fingerprint
from touchstone_pipeline.config.recipe import Recipe
from touchstone_pipeline.packaged import LATEST_EDITION
from touchstone_pipeline.stages.base_model import BaseSource
from touchstone_pipeline.stages.record import ADDED_TASKS, BASE_MODEL, BENCHMARK_DATA, Inputs, Upstream

# What evaluations call the base model, where a checkpoint has its training stage's name.
BASE = "base"


def evaluation_stage(trained_in: str) -> str:
    """The stage that holds a folder for each evaluated checkpoint of a training stage, or for `BASE`."""
    return f"eval-{trained_in}"


class Stage(BaseModel):
    name: str
    key: str
    needs: list[str]
    inputs: dict[str, Any]
    # The user's files that it reads, with their digests when the key was made.
    files: dict[str, str] = {}
    # Folders inside those that the digests leave out.
    unread: list[Path] = []

    @property
    def revision(self) -> int:
        return int(self.inputs["revision"])

    @property
    def id(self) -> str:
        return f"{self.name}-{self.key[:12]}"

    @property
    def is_evaluation(self) -> bool:
        return self.name.startswith(evaluation_stage(""))


# The digest of a path, without some folders inside it.
Digest = Callable[[Path, Collection[Path]], str]


def build_graph(
    recipe: Recipe,
    base: BaseSource,
    digest: Digest,
    edition: int = LATEST_EDITION,
    choose: Callable[[Sequence[Stage]], Stage] = lambda candidates: candidates[-1],
    other_models: Mapping[str, str] | None = None,
) -> dict[str, Stage]:
    """The stages in use, in the table's order, and then the evaluations.

    `choose` picks among the keys that any release would have given a stage. Today's comes last.
    """
    stages: dict[str, Stage] = {}

    def candidates(name: str, revision: int, settings: Settings | None, declared: Inputs) -> Iterator[Stage]:
        needs = [*declared.after, *declared.also_needs]
        # A folder that is unread today still counts in the key of a run that began with it there.
        for unread in ([], list(declared.unread)) if declared.unread else ([],):
            files, inputs = _digested(settings, declared, digest, unread)
            inputs["stages"] = {earlier: stages[earlier].key for earlier in declared.after}
            for each in range(1, revision + 1):
                revised = {"revision": each, **inputs}
                key = fingerprint([name, revised])
                yield Stage(name=name, key=key, needs=needs, inputs=revised, files=files, unread=unread)

    def add(name: str, revision: int, settings: Settings | None, declared: Inputs) -> None:
        if ADDED_TASKS in stages and BENCHMARK_DATA in declared.after:
            declared = replace(declared, after=[*declared.after, ADDED_TASKS])
        stages[name] = choose(list(candidates(name, revision, settings, declared)))

    model = BASE_MODEL
    for stage in recipe.stage_types:
        settings = stage.settings(recipe) if stage.section else None
        upstream = Upstream(base, model, edition, other_models or {})
        add(stage.name, stage.revision, settings, stage.inputs(recipe, upstream))
        if stage.leaves_model:
            model = stage.name

    for trained_in in (BASE, *recipe.training_stages):
        asked = recipe.evaluation(tuned=recipe.is_tuned(trained_in))
        after = [BASE_MODEL if trained_in == BASE else trained_in, BENCHMARK_DATA]
        if asked.perplexity and not asked.perplexity.texts:
            after += [stage.name for stage in recipe.stage_types if stage.held_out_text]
        trained = [stage.name for stage in recipe.training_through(trained_in)]
        after += [stage.name for stage in recipe.stage_types if stage.marks_leaks and stage.serves in trained]
        validated = recipe.hooks.pick_best and trained_in != BASE
        # A run of the first edition knows its judge by name alone, and so keeps its evaluations.
        judge = asked.judge.folders if asked.judge and edition > 1 else []
        add(
            evaluation_stage(trained_in),
            1,
            asked,
            Inputs(after, files=judge, values={"validated": validated}),
        )
    return stages


def _digested(
    settings: Settings | None, declared: Inputs, digest: Digest, unread: Collection[Path]
) -> tuple[dict[str, str], dict[str, Any]]:
    """Each path with its digest, and a stage's own inputs with the digests in place of the paths."""
    files: dict[str, str] = {}

    def noted(path: Path) -> str:
        files[str(path)] = files.get(str(path)) or digest(path, unread)
        return files[str(path)]

    identity = settings.identity(noted) if settings else {}
    return files, {"settings": identity, "files": [noted(file) for file in declared.files], **declared.values}
