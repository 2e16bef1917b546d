"""The stage graph. A stage's key digests all that decides its result, the keys of earlier stages included."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from touchstone_core.settings import Settings
from touchstone_core.store.fingerprint import fingerprint
from touchstone_eval.importer.stage import own_task_files
from touchstone_pipeline.config.recipe import Recipe, TrainingStage
from touchstone_pipeline.stages.base_model import BaseSource

TRAINING_STAGES: tuple[TrainingStage, ...] = ("pretrain", "sft")
# Raise a stage's number when the same inputs should give another result, so that the old one is not reused.
_REVISIONS: dict[str, int] = {}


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
        """`eval-base`, `eval-pretrain` and `eval-sft` each hold a folder for every model they evaluate."""
        return self.name.startswith("eval-")


def build_graph(recipe: Recipe, base: BaseSource, digest: Callable[[Path], str]) -> dict[str, Stage]:
    """The stages in an order that can be run. All data comes first, so that its faults show early."""
    graph = _Graph(digest)
    tokenizer: dict[str, Any] = {"tokenizer": base.tokenizer}
    graph.add("model", weights=base.weights)
    own_files = [
        file for record in recipe.data.own_tasks if record.is_file() for file in own_task_files(record)
    ]
    graph.add("data", settings=recipe.data, files=own_files)
    if recipe.pretrain:
        after = ["data"] if recipe.corpus.decontaminate else []
        graph.add("corpus", *after, settings=recipe.corpus, also_needs=["model"], **tokenizer)
        graph.add("blend", "corpus", settings=recipe.blend)
    chat: dict[str, Any] = {"template": recipe.model.template, "seed": recipe.seed}
    if recipe.sft:
        graph.add("mix", "data", settings=recipe.mix, also_needs=["model"], **tokenizer, **chat)
    if recipe.pretrain:
        graph.add(
            "pretrain", "model", "blend", settings=recipe.pretrain, also_needs=["data"], seed=recipe.seed
        )
        graph.add("export", "pretrain")
    if recipe.sft:
        graph.add("sft", "export" if recipe.pretrain else "model", "mix", settings=recipe.sft, **chat)

    for model in ("base", *recipe.training_stages):
        settings = recipe.evaluation(tuned=model == "sft")
        held_out = ["corpus"] if settings.perplexity and not settings.perplexity.texts else []
        source = "model" if model == "base" else model
        validated = recipe.hooks.pick_best and model != "base"
        graph.add(f"eval-{model}", source, "data", *held_out, settings=settings, validated=validated)
    return graph.stages


class _Graph:
    def __init__(self, digest: Callable[[Path], str]) -> None:
        self.stages: dict[str, Stage] = {}
        self._digest = digest

    def add(
        self,
        name: str,
        *after: str,
        settings: Settings | None = None,
        files: list[Path] | None = None,
        also_needs: list[str] | None = None,
        **values: Any,
    ) -> None:
        """`after` stages decide the result. `also_needs` must only be finished first."""
        read: dict[str, str] = {}

        def digest(path: Path) -> str:
            read[str(path)] = read.get(str(path)) or self._digest(path)
            return read[str(path)]

        inputs = {
            "revision": _REVISIONS.get(name, 1),
            "settings": settings.identity(digest) if settings else {},
            "files": [digest(file) for file in files or []],
            "stages": {earlier: self.stages[earlier].key for earlier in after},
            **values,
        }
        needs = [*after, *(also_needs or [])]
        key = fingerprint([name, inputs])
        self.stages[name] = Stage(name=name, key=key, needs=needs, inputs=inputs, files=read)
