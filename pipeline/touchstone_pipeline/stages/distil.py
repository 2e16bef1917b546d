"""Reasoning and programs that the scorer has checked, as a source of the mix."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from touchstone_core.errors import UserError
from touchstone_core.models import load_tokenizer, locate_model
from touchstone_core.progress import warn
from touchstone_core.training.log import StepRecord
from touchstone_data_prep.mix.lengths import Fitter
from touchstone_data_prep.mix.sources.distilled import DISTIL
from touchstone_eval.backends.local.model_files import ModelFiles
from touchstone_eval.benchmarks import SUITES, TASKS, benchmark_of, dataset_of
from touchstone_eval.importer.origin import Origin, Remarks
from touchstone_eval.task import Task
from touchstone_pipeline.distil.settings import DistilSettings
from touchstone_pipeline.stages.mix import STAGE as MIX
from touchstone_pipeline.stages.mix import (
    askable_inputs,
    askable_rows,
    run_chat_format,
)
from touchstone_pipeline.stages.record import BENCHMARK_DATA, BuildStage, Inputs, StageCounts, Upstream

if TYPE_CHECKING:
    from touchstone_pipeline.config.recipe import Recipe
    from touchstone_pipeline.run.folder import Run

# Beside `stages/`, so that no key and no `clean` parts a run from replies that were paid for.
REPLIES_FOLDER = "distil-replies"


class DistilStage(BuildStage[DistilSettings]):
    name = DISTIL
    section = DistilSettings
    description = "Checked reasoning or programs for train rows, as a source of the mix."
    optional, on_by_default = True, False
    serves = "sft"

    @property
    def resources(self) -> str:
        return self.name

    def resources_for(self, recipe: "Recipe") -> str:
        """A profile without a section for it has GPUs under `eval`, and none under `data`."""
        if recipe.cluster and self.name in recipe.cluster.stages:
            return self.name
        return "eval" if any(each.runs_on.local for each in self.settings(recipe).models) else BENCHMARK_DATA

    def inputs(self, recipe: "Recipe", upstream: Upstream) -> Inputs:
        settings, mix = self.settings(recipe), askable_inputs(recipe, upstream)
        values = dict(mix.values)
        if settings.student and not settings.student.model:
            values["weights"] = upstream.base.weights
        folders = [folder for model in settings.models for folder in model.folders]
        return Inputs(mix.after, mix.also_needs, files=folders, values=values)

    def named_tasks(self, recipe: "Recipe") -> Iterator[tuple[str, str]]:
        return (("distil.tasks", task) for task in self.settings(recipe).tasks)

    def check(self, recipe: "Recipe", home: Path) -> None:
        settings, asked = self.settings(recipe), recipe.evaluation(tuned=True)
        tasks = self._tasks(recipe)
        if any(map(settings.wants_program, tasks)) and asked.method != "program":
            warn("distil teaches programs, and evaluation does not ask for them. Set eval.method: program.")
        if any(settings.asking(task).chain_of_thought for task in tasks) and not asked.chain_of_thought:
            warn(
                "distil teaches chain of thought, which evaluation asks for only under eval.chain_of_thought."
            )
        if settings.method == "thinking" and asked.thinking == "off":
            warn("distil teaches thinking, and eval.thinking is off.")

    def check_python(self, recipe: "Recipe", python: Sequence[str], *, gpus: bool) -> None:
        from touchstone_pipeline.distil.install import check_install, check_key

        prepared = bool(recipe.cluster and (recipe.cluster.setup or recipe.cluster.modules))
        for role in ("student", "teacher"):
            if model := getattr(self.settings(recipe), role):
                check_key(role, model.api, job_may_set_it=prepared)
                # The job may have another PATH.
                on_its_path = prepared and not Path(model.vllm.python or "/").is_absolute()
                check_install(role, model, [] if on_its_path else python)

    def check_downloads(self, run: "Run") -> None:
        """Fetches the models now, as compute nodes often have no internet."""
        settings = self.settings(run.recipe)
        for model in settings.models:
            if model.model and model.runs_on.local:
                ModelFiles.locate(model.model, remote_code=model.remote_code)
            elif model.api.tokenizer:
                locate_model(model.api.tokenizer, weights=False, remote_code=model.remote_code)
        if run.record.base.folder and settings.method == "thinking":
            self._fitter(run)

    def requests(self, recipe: "Recipe") -> int:
        settings = self.settings(recipe)
        if not (replies := settings.samples * bool(settings.teacher) + bool(settings.student)):
            return 0
        sizes = ((task, _train_size(recipe, task)) for task in self._tasks(recipe))
        return sum(
            min(rows, settings.limit or rows) * replies * (1 + settings.wants_program(task))
            for task, rows in sizes
        )

    def build(self, run: "Run") -> StageCounts:
        from touchstone_pipeline.distil.build import distil
        from touchstone_pipeline.distil.lessons import Lessons

        recipe, settings = run.recipe, self.settings(run.recipe)
        if (student := settings.student) and not student.model:
            base = {"model": str(run.base_model()), "template": student.template or recipe.model.template}
            settings = settings.model_copy(update={"student": student.model_copy(update=base)})
        tasks, fitter = self._tasks(recipe), self._fitter(run)
        sources = askable_rows(run, [task.id for task in tasks])
        return distil(
            settings,
            [Lessons(task, sources[task.id], settings, run.data, fitter) for task in tasks],
            raw=recipe.data.raw,
            data=run.data,
            store=run.home / REPLIES_FOLDER,
            out=run.path(self.name),
        )

    def outcome(self, counts: StageCounts, log: Sequence[StepRecord]) -> str:
        return f"made {counts['examples']:,} examples from {sum(counts['rows'].values()):,} rows"

    def _fitter(self, run: "Run") -> Fitter:
        """It never shortens: reasoning would then quote figures that the row no longer has."""
        whole = MIX.settings(run.recipe).model_copy(update={"overlong": "drop"})
        fitter = Fitter(whole, run_chat_format(run), load_tokenizer(run.base_tokenizer()))
        if self.settings(run.recipe).method == "thinking" and not fitter.teaches_reasoning:
            raise UserError(
                "distil.method is 'thinking', and the chat template of model.base has no place for thoughts. "
                "Use method: chain_of_thought."
            )
        return fitter

    def _tasks(self, recipe: "Recipe") -> list[Task]:
        """A suite stands for those of its tasks that can be distilled."""
        settings, chosen = self.settings(recipe), {}
        own = {each.task.id: each.task for each in recipe.data.own()}
        known = TASKS | own
        for name in settings.tasks:
            is_suite = name in SUITES and name not in own
            # The run's own checks speak of a name that is unknown.
            for task in (known[id] for id in (SUITES[name] if is_suite else [name]) if id in known):
                refusals = {
                    "has no train rows to tune on": not benchmark_of(task).has_training_data
                    or _train_origins(recipe, task) == [],
                    "is not in mix.languages": task.language not in MIX.settings(recipe).languages,
                    "has answers that are not simply right or wrong": not task.answer_kind.is_checkable,
                    "has no programs, so it needs a teacher": not (
                        settings.teacher or settings.wants_program(task)
                    ),
                }
                if not (why := next(filter(refusals.get, refusals), None)):
                    chosen[task.id] = task
                elif not is_suite:
                    raise UserError(f"distil.tasks: {task.id} {why}. Remove it.")
            if is_suite and chosen.keys().isdisjoint(SUITES[name]):
                raise UserError(f"distil.tasks: no task of {name} has train rows that can be distilled.")
        return list(chosen.values())


def _train_origins(recipe: "Recipe", task: Task) -> list[Origin] | None:
    """None while the data is absent, as it may be for `plan`."""
    raw, dataset = recipe.data.raw, dataset_of(task)
    if task.is_own:
        origins = next(each for each in recipe.data.own() if each.task.id == task.id).origins()
    elif raw and raw.exists():
        origins = list(dataset.find(dataset, raw))
    else:
        return None
    return [origin for origin in origins if origin.split == "train"]


def _train_size(recipe: "Recipe", task: Task) -> int:
    if (origins := _train_origins(recipe, task)) is None:
        return dataset_of(task).sizes.get("train", 0)
    return max(sum(1 for _ in origin.read(Remarks())) for origin in origins)


STAGE = DistilStage()
