"""A run's folder. Each stage works in `stages/<name>-<key>`, so a changed setting overwrites nothing."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from touchstone_core.errors import UserError
from touchstone_core.formats.summaries import STUDY_SUMMARY_FILE, StudySummary
from touchstone_core.models import model_fingerprint
from touchstone_core.store.fingerprint import FileDigests
from touchstone_core.store.manifest import MANIFEST_FILE
from touchstone_core.store.stored import Stored
from touchstone_core.training.log import planned_steps
from touchstone_pipeline.checkpoint_eval.saved_model import saved_model
from touchstone_pipeline.config.recipe import Recipe
from touchstone_pipeline.run.graph import Stage
from touchstone_pipeline.stages.base_model import UNCONVERTED, BaseSource
from touchstone_pipeline.stages.record import ADDED_TASKS, BASE_MODEL, BENCHMARK_DATA
from touchstone_pipeline.stages.registry import STAGE_TYPES

RUN_FILE = "run.json"
_DIGESTS_FILE = ".file-digests.db"


class OtherModel(BaseModel):
    folder: Path
    weights: str


class RunRecord(Stored):
    """What `run` or `submit` last asked for. Jobs read this, never the config file, which may change."""

    FORMAT = "touchstone-run"

    config: dict[str, Any]
    base: BaseSource
    # By the config key that names each.
    other_models: dict[str, OtherModel] = {}
    stages: dict[str, Stage]
    # The folder with `stages/` and `slurm/`, relative to the run. The runs of a study share the study's.
    home: str = "."
    # The W&B group.
    group: str
    # For jobs that name no interpreter, even when another job submits them from an environment of its own.
    python: str
    # The edition of the packaged files that the run began with; see `packaged.py`.
    edition: int = 1


@dataclass(frozen=True)
class Run:
    folder: Path
    record: RunRecord

    @classmethod
    def open(cls, folder: Path) -> "Run":
        if not (folder / RUN_FILE).is_file():
            raise UserError(f"{folder} is not a run folder: it has no {RUN_FILE}.")
        return cls(folder.resolve(), RunRecord.load(folder / RUN_FILE))

    @classmethod
    def find(cls, folder: Path) -> "Run | None":
        return cls.open(folder) if (folder / RUN_FILE).is_file() else None

    @cached_property
    def recipe(self) -> Recipe:
        return Recipe.checked(self.record.config, str(self.folder / RUN_FILE))

    @property
    def stages(self) -> dict[str, Stage]:
        return self.record.stages

    @property
    def home(self) -> Path:
        return (self.folder / self.record.home).resolve()

    def path(self, stage: str) -> Path:
        return stages_folder(self.home) / self.stages[stage].id

    @property
    def data(self) -> Path:
        """The imported tasks, the added ones among them."""
        return self.path(ADDED_TASKS if ADDED_TASKS in self.stages else BENCHMARK_DATA)

    def finished(self, stage: str) -> bool:
        return (self.path(stage) / MANIFEST_FILE).is_file()

    def sharing(self, stage: str) -> list["Run"]:
        """This run, and the others of its study that have the very same stage."""
        others = (
            [run for run in runs_in(self.home) if run.folder != self.folder] if is_study(self.home) else []
        )
        return [self, *(run for run in others if stage in run.stages and run.path(stage) == self.path(stage))]

    def final_step(self, stage: str) -> int:
        """The step that a training stage ends at; 0 before it has begun."""
        return planned_steps(self.path(stage))

    def base_model(self) -> Path:
        """The starting model's folder: the stage's own copy if it has one."""
        prepared, source = self.path(BASE_MODEL) / "model", self.record.base
        if prepared.is_dir() or source.folder is None:
            return prepared
        if model_fingerprint(source.folder, self.digests()) != source.weights:
            raise _changed(source.folder)
        return source.folder

    def base_tokenizer(self) -> Path:
        """Can be read before the stage has converted a checkpoint."""
        if (unconverted := self.path(BASE_MODEL) / UNCONVERTED).is_dir():
            return saved_model(unconverted).tokenizer_folder
        return self.base_model()

    def other_model(self, key: str) -> Path:
        model = self.record.other_models[key]
        if model_fingerprint(model.folder, self.digests()) != model.weights:
            raise _changed(model.folder)
        return model.folder

    def model_before(self, stage: str) -> Path:
        """The model that a stage starts from."""
        earlier = takewhile(lambda name: name != stage, self.stages)
        return self._last_model(earlier) or self.base_model()

    def final_model(self) -> Path | None:
        """Where the run leaves its model. None if it only evaluates."""
        return self._last_model(self.stages)

    def _last_model(self, stages: Iterable[str]) -> Path | None:
        names = [name for name in stages if name in STAGE_TYPES and STAGE_TYPES[name].leaves_model]
        return self.path(names[-1]) / "model" if names else None

    def digests(self) -> FileDigests:
        return load_digests(self.home)

    def check_files_unchanged(self, stage: str) -> None:
        """A key promises content, and files can change while a job waits or works."""
        digests = self.digests()
        unread = self.stages[stage].unread
        for name, digest in self.stages[stage].files.items():
            if not Path(name).exists() or digests.of_path(Path(name), unread) != digest:
                raise _changed(Path(name))


def stages_folder(home: Path) -> Path:
    return home / "stages"


def trial_folder(study: Path, arm: str, seed: int) -> Path:
    return study / "arms" / arm / f"seed-{seed}"


def is_study(folder: Path) -> bool:
    return (folder / STUDY_SUMMARY_FILE).is_file()


def runs_in(folder: Path) -> list[Run]:
    """The runs of a study's folder, or the one of a run's."""
    if not is_study(folder):
        return [Run.open(folder)]
    arms = StudySummary.load(folder / STUDY_SUMMARY_FILE).arms
    return [Run.open(trial_folder(folder, arm.name, seed)) for arm in arms for seed in arm.results]


def _changed(path: Path) -> UserError:
    return UserError(f"{path} has changed since this run was started. Restore it, or run or submit again.")


def load_digests(home: Path) -> FileDigests:
    return FileDigests(home / _DIGESTS_FILE)
