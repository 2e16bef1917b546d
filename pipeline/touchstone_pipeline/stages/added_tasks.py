"""The run's tasks together with those that were added to it. The corpus and pretraining never see this."""

import shutil
from pathlib import Path
from typing import TYPE_CHECKING

from touchstone_core.errors import UserError
from touchstone_core.formats.rows import imported_tasks
from touchstone_core.settings import Settings
from touchstone_eval.importer.stage import available_tasks, import_data, own_tasks_in
from touchstone_pipeline.stages.record import (
    ADDED_TASKS,
    BENCHMARK_DATA,
    BuildStage,
    Inputs,
    StageCounts,
    Upstream,
)

if TYPE_CHECKING:
    from touchstone_pipeline.config.recipe import Recipe
    from touchstone_pipeline.run.folder import Run


def added_ids(run: "Run") -> list[str]:
    return run.stages[ADDED_TASKS].inputs["added_tasks"] if ADDED_TASKS in run.stages else []


class AddedTasksStage(BuildStage[Settings]):
    name = ADDED_TASKS
    # The run's `data` points here.
    linked = False

    def in_use(self, recipe: "Recipe") -> bool:
        return bool(recipe.data.added_tasks)

    def inputs(self, recipe: "Recipe", upstream: Upstream) -> Inputs:
        added = sorted(own_tasks_in(None, recipe.data.added_tasks), key=lambda own: own.task.id)
        return Inputs(
            [BENCHMARK_DATA],
            files=[file for own in added for file in (own.path, *own.files.values())],
            values={"added_tasks": [own.task.id for own in added]},
        )

    def check(self, recipe: "Recipe", home: Path) -> None:
        data, added = recipe.data, own_tasks_in(None, recipe.data.added_tasks)
        for path in (path for own in added for path in (own.path, *own.files.values())):
            if data.raw and path.resolve().is_relative_to(data.raw.resolve()):
                raise UserError(
                    f"data.added_tasks: {path} lies in data.raw, where a new file starts pretraining anew. "
                    "Move the task and its files to another folder."
                )
        taken = {id.casefold() for id in available_tasks(data.raw, data.own_tasks)}
        for own in added:
            if own.task.id.casefold() in taken:
                raise UserError(
                    f"data.added_tasks: the run has a task '{own.task.id}' already. "
                    f"Give {own.path} another id."
                )
            taken.add(own.task.id.casefold())

    def build(self, run: "Run") -> StageCounts:
        first, out = run.path(BENCHMARK_DATA), run.path(self.name)
        counts = import_data(None, out, own_tasks=run.recipe.data.added_tasks)
        for task in imported_tasks(first):
            shutil.copytree(first / task, out / task, dirs_exist_ok=True)
        return counts


STAGE = AddedTasksStage()
