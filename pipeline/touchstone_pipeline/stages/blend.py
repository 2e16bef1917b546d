"""The share of each corpus source in pretraining."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from touchstone_core.errors import UserError
from touchstone_data_prep.corpus.blend import BlendSettings, build_blend
from touchstone_data_prep.corpus.read.discovery import discover
from touchstone_pipeline.stages.corpus import STAGE as CORPUS
from touchstone_pipeline.stages.record import BuildStage, Inputs, StageCounts, Upstream

if TYPE_CHECKING:
    from touchstone_data_prep.hub.preview import Preview
    from touchstone_pipeline.config.recipe import Recipe
    from touchstone_pipeline.run.folder import Run


class BlendStage(BuildStage[BlendSettings]):
    name = "blend"
    section = BlendSettings
    description = "How much of each source pretraining sees."
    serves = "pretrain"

    def inputs(self, recipe: "Recipe", upstream: Upstream) -> Inputs:
        return Inputs([CORPUS.name])

    def check(self, recipe: "Recipe", home: Path) -> None:
        """The blend would refuse this too, but only after the whole corpus has been built."""
        share, corpus = self.settings(recipe).general_share, CORPUS.settings(recipe)
        if share and not any(source.dataset for source in corpus.sources.values()):
            found, inputs = discover(corpus, Path(os.devnull))
            if not any(found[item.source].domain == "general" for item in inputs if not item.left_out):
                raise UserError(
                    f"blend.general_share is {share}, and the corpus has no general text. "
                    "Put some in a folder with 'general' in its name, or set blend.general_share to null."
                )

    def shortfalls(self, recipe: "Recipe", previews: Sequence["Preview"]) -> Iterator[str]:
        """A source is taken to be divided among the languages as its first rows are."""
        blend, held = self.settings(recipe), Counter[str]()
        for each in (preview for preview in previews if preview.languages):
            held.update({"all": each.tokens, each.kind: each.tokens})
            for language, documents in each.languages.items():
                held[language] += each.tokens * documents // sum(each.languages.values())
        shares: dict[str, float] = {
            "all": 1,
            **{str(name): share for name, share in blend.language_shares.items()},
        }
        if blend.general_share is not None:
            shares |= {"general": blend.general_share, "finance": 1 - blend.general_share}
        for name, share in shares.items():
            if (drawn := share * (blend.token_budget or held["all"])) > blend.max_repeats * held[name]:
                yield (
                    f"The blend draws {drawn:,.0f} tokens of {name} text, and the sources hold about "
                    f"{held[name]:,}: more passes than blend.max_repeats ({blend.max_repeats:g})."
                )

    def build(self, run: "Run") -> StageCounts:
        return build_blend(self.settings(run.recipe), corpus=run.path(CORPUS.name), out=run.path(self.name))


STAGE = BlendStage()
