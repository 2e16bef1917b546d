"""The rows of added tasks that the corpus holds. It was built without them, and so not cleaned of them."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from touchstone_core.settings import Settings
from touchstone_data_prep.corpus.decontaminate.search import CorpusSearch
from touchstone_pipeline.stages.added_tasks import added_ids
from touchstone_pipeline.stages.corpus import STAGE as CORPUS
from touchstone_pipeline.stages.record import (
    ADDED_TASKS,
    BASE_MODEL,
    BuildStage,
    Inputs,
    StageCounts,
    Upstream,
)

if TYPE_CHECKING:
    from touchstone_pipeline.config.recipe import Recipe
    from touchstone_pipeline.run.folder import Run


class LeakSearchStage(BuildStage[Settings]):
    name = "leak-search"
    serves = CORPUS.serves
    extra, modules = CORPUS.extra, CORPUS.modules
    marks_leaks = True

    @property
    def resources(self) -> str:
        return CORPUS.resources

    def in_use(self, recipe: "Recipe") -> bool:
        return bool(recipe.data.added_tasks) and super().in_use(recipe)

    def inputs(self, recipe: "Recipe", upstream: Upstream) -> Inputs:
        return Inputs([ADDED_TASKS, CORPUS.name], also_needs=[BASE_MODEL])

    def phases(self, recipe: "Recipe") -> Mapping[str, int]:
        return {"index": 1, "search": CORPUS.settings(recipe).shards, "collect": 1}

    def build(self, run: "Run") -> StageCounts:
        self.build_shard(run, "index", 0)
        self._search(run).search_all()
        return self._search(run).collect()

    def build_shard(self, run: "Run", phase: str, shard: int) -> StageCounts | None:
        search = self._search(run)
        if phase == "index":
            search.index(run.data, added_ids(run), run.base_model())
        elif phase == "search":
            search.search(shard)
        return search.collect() if phase == "collect" else None

    def _search(self, run: "Run") -> CorpusSearch:
        return CorpusSearch(CORPUS.settings(run.recipe), run.path(CORPUS.name), run.path(self.name))


STAGE = LeakSearchStage()
