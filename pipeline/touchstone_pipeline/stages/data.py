"""The benchmark's source files, and the user's own tasks, imported as rows."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Self

from pydantic import model_validator

from touchstone_core.progress import listed
from touchstone_core.settings import InputPath, Settings
from touchstone_eval.benchmarks import DATASETS, RESERVED
from touchstone_eval.importer.own_tasks import OwnTask
from touchstone_eval.importer.stage import import_data, own_task_files, own_tasks_in
from touchstone_pipeline.packaged import earlier_copy, say_newer
from touchstone_pipeline.stages.record import BENCHMARK_DATA, BuildStage, Inputs, StageCounts, Upstream

if TYPE_CHECKING:
    from touchstone_pipeline.config.recipe import Recipe
    from touchstone_pipeline.run.folder import Run


class DataSettings(Settings):
    raw: InputPath | None = None
    """What `touchstone data fetch` downloads. Without it, `own_tasks` are tuned on and scored."""
    own_tasks: list[InputPath] = []
    """YAML records of your own tasks."""
    added_tasks: list[InputPath] = []
    """Records of tasks that are tuned on and scored without pretraining again."""
    full_security: bool = False
    """Score FinEval's full security files, and not the sample that its paper scored."""

    @model_validator(mode="after")
    def _has_tasks(self) -> Self:
        if not self.raw and not self.own_tasks:
            raise ValueError("set `raw` to the benchmark's files, or list your task records in `own_tasks`.")
        return self

    @property
    def records(self) -> list[Path]:
        return [*self.own_tasks, *self.added_tasks]

    def own(self) -> list[OwnTask]:
        """All of the user's tasks whose records exist."""
        return own_tasks_in(self.raw, self.records)


def datasets_of(edition: int) -> list[str]:
    """The built-in datasets that a run of an edition knows."""
    copy = earlier_copy("datasets.txt", edition)
    return copy.read_text().split() if copy else list(DATASETS)


def _folders(data: DataSettings, ids: Iterable[str]) -> dict[str, Path]:
    """The raw folder of each dataset that has one. A folder that holds a user's own task is left out."""
    if not data.raw:
        return {}
    folders = {id: data.raw / source.folder for id in ids if (source := DATASETS[id].source)}
    there = {id: folder for id, folder in folders.items() if folder.exists()}
    own = [] if RESERVED.issuperset(there) else own_tasks_in(data.raw, data.own_tasks)
    held = [path.resolve() for task in own for path in (task.path, *task.files.values())]
    return {
        id: folder
        for id, folder in there.items()
        if id in RESERVED or not any(path.is_relative_to(folder.resolve()) for path in held)
    }


class DataStage(BuildStage[DataSettings]):
    name = BENCHMARK_DATA
    section = DataSettings

    def settings(self, recipe: "Recipe") -> DataSettings:
        """Added tasks have a stage of their own, so that this one's key stays."""
        return recipe.data.model_copy(update={"added_tasks": []})

    def inputs(self, recipe: "Recipe", upstream: Upstream) -> Inputs:
        records = (record for record in recipe.data.own_tasks if record.is_file())
        # Fetching a later release's datasets into the same folder must not give an older run a new key.
        present = _folders(recipe.data, DATASETS)
        known = _folders(recipe.data, datasets_of(upstream.edition))
        if later := [id for id in present if id not in known]:
            say_newer(f"set of datasets (with {listed(later, 3)})")
        added = sorted(known.keys() - datasets_of(1))
        return Inputs(
            files=[file for record in records for file in own_task_files(record)],
            unread=sorted({*present.values()} - {*known.values()}),
            values={"datasets": added} if added else {},
        )

    def build(self, run: "Run") -> StageCounts:
        data = run.recipe.data
        return import_data(
            data.raw,
            run.path(self.name),
            own_tasks=data.own_tasks,
            full_security=data.full_security,
            datasets=datasets_of(run.record.edition),
        )


STAGE = DataStage()
