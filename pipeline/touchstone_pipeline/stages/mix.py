"""The instruction data: the benchmark's train rows and general instructions."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from touchstone_core.formats.chat import ChatFormat
from touchstone_data_prep.mix.build import build_mix, check_mix
from touchstone_data_prep.mix.settings import MixSettings
from touchstone_eval.benchmarks import SHOTS_ONLY
from touchstone_eval.importer.stage import own_tasks_in
from touchstone_eval.prompts.templates import resolve_chat_format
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


def run_chat_format(run: "Run") -> ChatFormat:
    return resolve_chat_format(run.base_model(), run.recipe.model.template)


def _shots_only(recipe: "Recipe") -> frozenset[str]:
    """A task of the user's may have the name of a later built-in one."""
    return SHOTS_ONLY - {own.task.id for own in own_tasks_in(recipe.data.raw, recipe.data.own_tasks)}


class MixStage(BuildStage[MixSettings]):
    name = "mix"
    section = MixSettings
    description = "The instruction data."
    serves = "sft"
    revisions = ("teaches no answer that is marked as bad, and reads reasoning, tool calls and more layouts",)

    def inputs(self, recipe: "Recipe", upstream: Upstream) -> Inputs:
        values = {
            "tokenizer": upstream.base.tokenizer,
            "template": recipe.model.template,
            "seed": recipe.seed,
        }
        return Inputs([BENCHMARK_DATA], also_needs=[BASE_MODEL], values=values)

    def check(self, recipe: "Recipe", home: Path) -> None:
        check_mix(self.settings(recipe), _shots_only(recipe))

    def check_base(self, run: "Run") -> None:
        """A tokenizer without a chat template would otherwise show only when the corpus is done."""
        if run.record.base.folder:
            resolve_chat_format(run.record.base.folder, run.recipe.model.template)

    def named_tasks(self, recipe: "Recipe") -> Iterator[tuple[str, str]]:
        return (("mix.tasks", task) for task in self.settings(recipe).tasks or [])

    def build(self, run: "Run") -> StageCounts:
        return build_mix(
            self.settings(run.recipe),
            data=run.data,
            tokenizer=run.base_model(),
            chat=run_chat_format(run),
            seed=run.recipe.seed,
            out=run.path(self.name),
            shots_only=_shots_only(run.recipe),
        )


STAGE = MixStage()
