"""The stage graph. A stage's key digests all that decides its result, the keys of earlier stages included."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from touchstone_core.settings import Settings
from touchstone_core.store.fingerprint import fingerprint
from touchstone_pipeline.config.recipe import Recipe
from touchstone_pipeline.stages.base_model import BaseSource
from touchstone_pipeline.stages.types import BASE_MODEL, BENCHMARK_DATA, Inputs, Upstream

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

    @property
    def id(self) -> str:
        return f"{self.name}-{self.key[:12]}"

    @property
    def is_evaluation(self) -> bool:
        return self.name.startswith(evaluation_stage(""))


def build_graph(recipe: Recipe, base: BaseSource, digest: Callable[[Path], str]) -> dict[str, Stage]:
    """The stages in use, in the table's order, and then the evaluations."""
    stages: dict[str, Stage] = {}

    def add(name: str, revision: int, settings: Settings | None, declared: Inputs) -> None:
        read: dict[str, str] = {}

        def noted_digest(path: Path) -> str:
            read[str(path)] = read.get(str(path)) or digest(path)
            return read[str(path)]

        inputs = {
            "revision": revision,
            "settings": settings.identity(noted_digest) if settings else {},
            "files": [noted_digest(file) for file in declared.files],
            "stages": {earlier: stages[earlier].key for earlier in declared.after},
            **declared.values,
        }
        needs = [*declared.after, *declared.also_needs]
        stages[name] = Stage(
            name=name, key=fingerprint([name, inputs]), needs=needs, inputs=inputs, files=read
        )

    model = BASE_MODEL
    for stage in recipe.stage_types:
        settings = stage.settings(recipe) if stage.section else None
        add(stage.name, stage.revision, settings, stage.inputs(recipe, Upstream(base, model)))
        if stage.leaves_model:
            model = stage.name

    for trained_in in (BASE, *recipe.training_stages):
        asked = recipe.evaluation(tuned=recipe.is_tuned(trained_in))
        after = [BASE_MODEL if trained_in == BASE else trained_in, BENCHMARK_DATA]
        if asked.perplexity and not asked.perplexity.texts:
            after += [stage.name for stage in recipe.stage_types if stage.held_out_text]
        validated = recipe.hooks.pick_best and trained_in != BASE
        add(evaluation_stage(trained_in), 1, asked, Inputs(after, values={"validated": validated}))
    return stages
