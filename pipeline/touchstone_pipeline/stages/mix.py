"""The instruction data: the benchmark's train rows and general instructions."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from touchstone_core.formats.chat import ChatFormat
from touchstone_core.formats.rows import imported_tasks, load_dataset
from touchstone_core.progress import warn
from touchstone_data_prep.hub.preview import Preview, preview_instructions
from touchstone_data_prep.mix.build import build_mix, check_mix
from touchstone_data_prep.mix.settings import GeneralSource, MixSettings
from touchstone_data_prep.mix.sources.distilled import DISTIL
from touchstone_data_prep.mix.sources.general import check_general, on_disk
from touchstone_eval.benchmarks import BENCHMARKS, SHOTS_ONLY, SUITES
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

# What `mix.tasks: null` stands for.
_TRAINED_SUITES = [name for name, benchmark in BENCHMARKS.items() if benchmark.has_training_data]


def run_chat_format(run: "Run") -> ChatFormat:
    chat = resolve_chat_format(run.base_model(), run.recipe.model.template)
    return chat.model_copy(update={"date": run.recipe.model.template_date or chat.date})


def template_inputs(recipe: "Recipe") -> dict[str, str | None]:
    """The date is left out unless it is set, so that stored runs keep their keys."""
    date = recipe.model.template_date
    return {"template": recipe.model.template, **({"template_date": date} if date else {})}


def shots_only_in(recipe: "Recipe") -> frozenset[str]:
    """A task of the user's may have the name of a later built-in one."""
    return SHOTS_ONLY - {own.task.id for own in own_tasks_in(recipe.data.raw, recipe.data.own_tasks)}


def _with_suites(settings: MixSettings, wanted: Callable[[str], bool]) -> MixSettings:
    """A suite in `tasks` stands for those of its tasks that are `wanted`."""
    if not any(name in SUITES for name in settings.tasks or []):
        return settings
    named = (filter(wanted, SUITES[name]) if name in SUITES else [name] for name in settings.tasks or [])
    return settings.model_copy(update={"tasks": list(dict.fromkeys(task for each in named for task in each))})


def trained_settings(run: "Run") -> MixSettings:
    """With each suite replaced by its tasks that have rows to train on."""
    shots_only = shots_only_in(run.recipe)
    imported = (task for task in imported_tasks(run.data) if task not in shots_only)
    trainable = {task for task in imported if load_dataset(run.data, task).rows.get("train")}
    return _with_suites(STAGE.settings(run.recipe), trainable.__contains__)


def _distils(recipe: "Recipe") -> bool:
    return any(stage.name == DISTIL for stage in recipe.stage_types)


class MixStage(BuildStage[MixSettings]):
    name = "mix"
    section = MixSettings
    description = "The instruction data."
    serves = "sft"
    revisions = ("teaches no answer that is marked as bad, and reads reasoning, tool calls and more layouts",)

    def inputs(self, recipe: "Recipe", upstream: Upstream) -> Inputs:
        inputs = self.row_inputs(recipe, upstream)
        return replace(inputs, after=[*inputs.after, DISTIL]) if _distils(recipe) else inputs

    def row_inputs(self, recipe: "Recipe", upstream: Upstream) -> Inputs:
        """What decides the tasks' rows, and which of them are held out."""
        values = {"tokenizer": upstream.base.tokenizer, **template_inputs(recipe), "seed": recipe.seed}
        return Inputs([BENCHMARK_DATA], also_needs=[BASE_MODEL], values=values)

    def check(self, recipe: "Recipe", home: Path) -> None:
        shots_only = shots_only_in(recipe)
        settings = _with_suites(self.settings(recipe), lambda task: task not in shots_only)
        check_mix(settings, shots_only, distils=_distils(recipe))
        named = {task for stage in recipe.stage_types for _, task in stage.named_tasks(recipe)}
        for own in own_tasks_in(recipe.data.raw, recipe.data.own_tasks):
            if "train" in own.files and own.task.id not in named:
                tasks = ", ".join([*(self.settings(recipe).tasks or _TRAINED_SUITES), own.task.id])
                warn(
                    f"Tuning leaves out the train rows of {own.task.id}. "
                    f"To use them, set mix.tasks to [{tasks}]."
                )

    def sources(self, recipe: "Recipe") -> Mapping[str, GeneralSource]:
        return self.settings(recipe).general_by_name

    def preview(self, recipe: "Recipe") -> Iterator[Preview]:
        return map(preview_instructions, self.settings(recipe).general)

    def check_downloads(self, run: "Run") -> None:
        for general in self.settings(run.recipe).general:
            if general.dataset:
                check_general(on_disk(general, run.path(self.name)))

    def check_base(self, run: "Run") -> None:
        """A tokenizer without a chat template would otherwise show only when the corpus is done."""
        if run.record.base.folder:
            resolve_chat_format(run.record.base.folder, run.recipe.model.template)

    def named_tasks(self, recipe: "Recipe") -> Iterator[tuple[str, str]]:
        return (("mix.tasks", task) for task in self.settings(recipe).tasks or [])

    def build(self, run: "Run") -> StageCounts:
        return build_mix(
            trained_settings(run),
            data=run.data,
            tokenizer=run.base_model(),
            chat=run_chat_format(run),
            seed=run.recipe.seed,
            out=run.path(self.name),
            shots_only=shots_only_in(run.recipe),
            distilled=run.path(DISTIL) if _distils(run.recipe) else None,
        )


STAGE = MixStage()
