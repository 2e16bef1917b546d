"""Every stage, in an order that can be run. All data comes before training, so that its faults show early."""

from importlib import import_module
from typing import Any

from touchstone_pipeline.stages.record import StageType, TrainingStage

# Each of these modules has a `STAGE`.
_MODULES = (
    "base_model",
    "data",
    "corpus",
    "blend",
    "added_tasks",
    "leak_search",
    "distil",
    "mix",
    "rl_rows",
    "pretrain",
    "export",
    "sft",
    "rl",
    "merge",
)

STAGE_TYPES: dict[str, StageType] = {
    stage.name: stage for stage in (import_module(f"{__package__}.{name}").STAGE for name in _MODULES)
}
TRAINING_STAGES: dict[str, TrainingStage[Any]] = {
    name: stage for name, stage in STAGE_TYPES.items() if isinstance(stage, TrainingStage)
}
