"""The pretraining text, cleaned and tokenised."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from touchstone_core.formats.corpus import DATA_CARD_FILE
from touchstone_core.store.listing import walk
from touchstone_data_prep.corpus.build import build_corpus, check_corpus, corpus_counts, phases, run_phase
from touchstone_data_prep.corpus.layout import Layout
from touchstone_data_prep.corpus.settings import CorpusSettings, Source
from touchstone_data_prep.hub.preview import Preview, preview_corpus
from touchstone_pipeline.stages.record import (
    BASE_MODEL,
    BENCHMARK_DATA,
    BuildStage,
    Inputs,
    StageCounts,
    Upstream,
)

if TYPE_CHECKING:
    from touchstone_pipeline.config.recipe import Recipe
    from touchstone_pipeline.run.folder import Run

_TEXT_BYTES_PER_TOKEN = 4
_STORED_BYTES_PER_TOKEN = 4
# Two compressed copies of the text and the signatures, as measured on 39 MB of real text.
_SCRATCH_BYTES_PER_TOKEN = 4


class CorpusStage(BuildStage[CorpusSettings]):
    name = "corpus"
    section = CorpusSettings
    description = "Reading, cleaning and tokenising the pretraining text."
    serves = "pretrain"
    extra, modules = "data", ("datatrove",)
    revisions = ("leaves XBRL and scripts out of filings, keeps tables in columns, and cuts whole sentences",)
    held_out_text = "validation"
    data_card = DATA_CARD_FILE
    cache = Layout(Path()).kept.name

    @property
    def resources(self) -> str:
        return self.name

    def inputs(self, recipe: "Recipe", upstream: Upstream) -> Inputs:
        after = [BENCHMARK_DATA] if self.settings(recipe).decontaminate else []
        return Inputs(after, also_needs=[BASE_MODEL], values={"tokenizer": upstream.base.tokenizer})

    def check(self, recipe: "Recipe", home: Path) -> None:
        check_corpus(self.settings(recipe))

    def sources(self, recipe: "Recipe") -> Mapping[str, Source]:
        return self.settings(recipe).sources

    def preview(self, recipe: "Recipe") -> Iterator[Preview]:
        check_corpus(self.settings(recipe))
        return preview_corpus(self.settings(recipe))

    def build(self, run: "Run") -> StageCounts:
        return build_corpus(self.settings(run.recipe), **self._folders(run))

    def phases(self, recipe: "Recipe") -> Mapping[str, int]:
        return dict(phases(self.settings(recipe)))

    def build_shard(self, run: "Run", phase: str, shard: int) -> StageCounts | None:
        run_phase(self.settings(run.recipe), phase, shard, **self._folders(run))
        return corpus_counts(run.path(self.name)) if phase == [*self.phases(run.recipe)][-1] else None

    def tokens(self, recipe: "Recipe") -> int:
        """A guess from the size of the files that exist."""
        paths = (path for path in self.settings(recipe).text_paths() if path.exists())
        return sum(file.size() for path in paths for file in walk(path)) // _TEXT_BYTES_PER_TOKEN

    def disk(self, recipe: "Recipe") -> tuple[int, int]:
        from touchstone_pipeline.stages.blend import STAGE as BLEND

        tokens = self.tokens(recipe) or BLEND.settings(recipe).token_budget or 0
        return tokens * _STORED_BYTES_PER_TOKEN, tokens * _SCRATCH_BYTES_PER_TOKEN

    def _folders(self, run: "Run") -> dict[str, Any]:
        data = run.path(BENCHMARK_DATA) if self.settings(run.recipe).decontaminate else None
        out = run.path(self.name)
        # Mending a file gives the stage a new folder, and most shards of the old one still hold.
        others = sorted(out.parent.glob(f"{self.name}-*"))
        return {
            "tokenizer": run.base_model(),
            "data": data,
            "out": out,
            "others": others,
            "digests": run.digests(),
        }


STAGE = CorpusStage()
