"""What a run and a study tell reports. Paths are relative to the folder that holds the summary."""

from typing import Any

from pydantic import BaseModel

from touchstone_core.formats.forgetting import Forgetting
from touchstone_core.store.manifest import Manifest
from touchstone_core.store.stored import Stored
from touchstone_core.training.log import StepRecord

REPORT_FILE = "report.html"
RUN_SUMMARY_FILE = "summary.json"
STUDY_SUMMARY_FILE = "study.json"


class Curve(BaseModel):
    total_steps: int
    records: list[StepRecord]


class EvaluatedModel(BaseModel):
    """The base model (step 0), or one checkpoint."""

    name: str
    # `base`, or a key of the summary's `stages`.
    stage: str
    step: int
    # The results folder of the reported rows. None while the evaluation is pending or has failed.
    results: str | None
    # The strict overall figure on the reported rows, and the summary's `best_by` on the validation rows.
    score: float | None = None
    validation_score: float | None = None
    # The best of its stage on validation rows.
    best: bool = False
    # Whether such a best checkpoint is gone, as when it was not the best by earlier settings.
    deleted: bool = False

    @property
    def role(self) -> str:
        return "best of its stage" * self.best + ", but deleted" * self.deleted


class RunSummary(Stored):
    FORMAT = "touchstone-run-summary"

    name: str
    finished: bool
    config: dict[str, Any]
    # Each training stage's title, in their order. The default serves summaries of release 0.1.0.
    stages: dict[str, str] = {"pretrain": "Continual pretraining", "sft": "Instruction tuning"}
    # By training stage, in the order of training.
    curves: dict[str, Curve]
    # In the order of training.
    models: list[EvaluatedModel]
    # The name in `models` of the model that the run ends with, and its folder, once it exists.
    final: str | None
    final_model: str | None
    # Whether that model was tuned to follow instructions. Release 0.1.0 did not say.
    chat_tuned: bool | None = None
    # The built-in tasks have the packaged rows, and none of their datasets' own.
    made_up_rows: bool = False
    data_card: str | None
    manifests: dict[str, Manifest]
    # The average or task that picks each stage's best checkpoint.
    best_by: str = "overall"
    # None where the run scores no general task, or no checkpoint yet.
    forgetting: Forgetting | None = None


class Arm(BaseModel):
    name: str
    # The config keys that the arm sets.
    changes: dict[str, Any]
    # Seed to the results folder of that run's final model; None while it is unfinished.
    results: dict[int, str | None]


class StudySummary(Stored):
    FORMAT = "touchstone-study-summary"

    name: str
    baseline: str
    arms: list[Arm]
