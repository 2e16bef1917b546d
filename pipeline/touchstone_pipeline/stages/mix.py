"""The instruction data: the benchmark's train rows and general instructions."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from touchstone_core.errors import UserError
from touchstone_core.formats.chat import ChatFormat
from touchstone_core.formats.rows import imported_tasks, load_dataset
from touchstone_core.progress import listed
from touchstone_data_prep.hub.preview import Preview, preview_instructions
from touchstone_data_prep.mix.build import build_mix, check_mix, free_rows
from touchstone_data_prep.mix.examples import SourceRows
from touchstone_data_prep.mix.settings import GeneralSource, MixSettings
from touchstone_data_prep.mix.sources.distilled import DISTIL
from touchstone_data_prep.mix.sources.general import check_general, on_disk
from touchstone_eval.benchmarks import BENCHMARKS, SHOTS_ONLY, SUITES, own_tasks
from touchstone_eval.importer.origin import Remarks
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
    chat = resolve_chat_format(run.base_tokenizer(), run.recipe.model.template)
    return chat.model_copy(update={"date": run.recipe.model.template_date or chat.date})


def template_inputs(recipe: "Recipe") -> dict[str, str | None]:
    """The date is left out unless it is set, so that stored runs keep their keys."""
    date = recipe.model.template_date
    return {"template": recipe.model.template, **({"template_date": date} if date else {})}


def shots_only_in(recipe: "Recipe") -> frozenset[str]:
    """A task of the user's may have the name of a later built-in one."""
    return SHOTS_ONLY - {own.task.id for own in recipe.data.own()}


def _with_suites(recipe: "Recipe", settings: MixSettings, wanted: Callable[[str], bool]) -> MixSettings:
    """A suite stands for those of its tasks that are `wanted`. The narrowest weight or cap wins."""
    suites = SUITES.keys() - {own.task.id for own in recipe.data.own()} - settings.general_by_name.keys()

    def members(name: str) -> list[str]:
        return list(filter(wanted, SUITES[name])) if name in suites else [name]

    tasks = settings.tasks and list(dict.fromkeys(task for name in settings.tasks for task in members(name)))

    def by_source(values: Mapping[str, float]) -> dict[str, float]:
        spread: dict[str, float] = {}
        for name in sorted(values, key=lambda name: -len(SUITES.get(name, ()))):
            sources = [task for task in members(name) if tasks is None or task in tasks]
            # A name that stands for no source stays, and is refused.
            spread |= dict.fromkeys(sources or [name], values[name])
        return spread

    changes = {"tasks": tasks, "weights": by_source(settings.weights), "caps": by_source(settings.caps)}
    return settings.model_copy(update=changes)


def _joining(recipe: "Recipe") -> list[str]:
    """The user's tasks that `mix.tasks: null` takes. Beside a benchmark, `own_tasks` must be named."""
    own = own_tasks_in(None, recipe.data.added_tasks) if recipe.data.raw else recipe.data.own()
    return [each.task.id for each in own if each.record.files.train]


def trained_settings(run: "Run") -> MixSettings:
    """With each suite replaced by its tasks that have rows to train on."""
    shots_only = shots_only_in(run.recipe)
    imported = (task for task in imported_tasks(run.data) if task not in shots_only)
    trainable = {task for task in imported if load_dataset(run.data, task).rows.get("train")}
    settings = STAGE.settings(run.recipe)
    if settings.tasks is None and (joining := _joining(run.recipe)):
        built_in = sorted(trainable - own_tasks(run.data).keys())
        settings = settings.model_copy(update={"tasks": [*built_in, *joining]})
    return _with_suites(run.recipe, settings, trainable.__contains__)


def askable_rows(run: "Run", tasks: Sequence[str]) -> dict[str, SourceRows]:
    """The train rows that a teacher or RL may be asked: none that is scored, or that the mix holds out."""
    return free_rows(
        trained_settings(run) if STAGE.in_use(run.recipe) else MixSettings(tasks=[]),
        tasks,
        data=run.data,
        tokenizer=run.base_model(),
        chat=run_chat_format(run),
        seed=run.recipe.seed,
        shots_only=shots_only_in(run.recipe),
    )


def askable_inputs(recipe: "Recipe", upstream: Upstream) -> Inputs:
    """What decides `askable_rows`. The mix's general sources have no say."""
    inputs = STAGE.row_inputs(recipe, upstream)
    if not STAGE.in_use(recipe):
        return inputs
    mix = STAGE.settings(recipe).model_copy(update={"general": []}).identity(str)
    return replace(inputs, values={**inputs.values, "mix": mix})


def _distils(recipe: "Recipe") -> bool:
    return any(stage.name == DISTIL for stage in recipe.stage_types)


def known_rows(recipe: "Recipe") -> int:
    """About how many rows a mix of the user's tasks alone will have. For any other mix, 0."""
    settings = STAGE.settings(recipe)
    if recipe.data.raw or settings.general or _distils(recipe):
        return 0
    mixed = _joining(recipe) if settings.tasks is None else settings.tasks
    origins = ((own.task.id, each) for own in recipe.data.own() for each in own.origins())
    sizes = {
        id: sum(1 for _ in origin.read(Remarks()))
        for id, origin in origins
        if id in mixed and origin.split == "train"
    }
    return sum(settings.capped(id, round(rows * settings.weight(id))) for id, rows in sizes.items())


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
        settings = _with_suites(recipe, self.settings(recipe), lambda task: task not in shots_only)
        check_mix(settings, shots_only, distils=_distils(recipe))
        for name in self.settings(recipe).tasks or []:
            if name in SUITES and name not in (settings.tasks or []) and shots_only.issuperset(SUITES[name]):
                raise UserError(f"mix.tasks: the suite {name} has no training data, only shots. Remove it.")

    def left_out(self, recipe: "Recipe") -> Iterator[str]:
        """A warning for each setting that keeps train rows of the user's out of tuning."""
        settings = self.settings(recipe)
        named = [*_TRAINED_SUITES * bool(recipe.data.raw), *_joining(recipe)]
        named = named if settings.tasks is None else settings.tasks
        used = {*named, *(task for stage in recipe.stage_types for _, task in stage.named_tasks(recipe))}
        own = {each.task.id: each.task.language for each in recipe.data.own() if each.record.files.train}
        unnamed = [id for id in own if id not in used]
        cures = {f"set mix.tasks to [{', '.join([*named, *unnamed])}]": unnamed}
        for id, language in own.items():
            if language not in settings.languages:
                cures.setdefault(f"add {language} to mix.languages", []).append(id)
            if not settings.weight(id):
                cures[f"raise mix.weights.{id}"] = [id]
        for cure, ids in cures.items():
            if ids:
                yield f"Tuning leaves out the train rows of {listed(ids)}. To use them, {cure}."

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
