"""The benchmark's source files, and the user's own tasks, imported as rows."""

from typing import TYPE_CHECKING

from touchstone_core.settings import InputPath, Settings
from touchstone_eval.importer.stage import import_data, own_task_files
from touchstone_pipeline.stages.types import BENCHMARK_DATA, BuildStage, Counts, Inputs, Upstream

if TYPE_CHECKING:
    from touchstone_pipeline.config.recipe import Recipe
    from touchstone_pipeline.run.folder import Run


class DataSettings(Settings):
    raw: InputPath
    """The benchmark's source files, a folder a dataset, as `touchstone data fetch` leaves them."""
    own_tasks: list[InputPath] = []
    """YAML records of your own tasks."""
    full_security: bool = False
    """Score FinEval's full security files, and not the sample that its paper scored."""


class DataStage(BuildStage[DataSettings]):
    name = BENCHMARK_DATA
    section = DataSettings

    def inputs(self, recipe: "Recipe", upstream: Upstream) -> Inputs:
        records = (record for record in recipe.data.own_tasks if record.is_file())
        return Inputs(files=[file for record in records for file in own_task_files(record)])

    def build(self, run: "Run") -> Counts:
        data = run.recipe.data
        return import_data(data.raw, run.data, own_tasks=data.own_tasks, full_security=data.full_security)


STAGE = DataStage()
