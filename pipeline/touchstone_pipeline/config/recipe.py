"""One config describes a run. Each stage owns its section; the sections here belong to no stage."""

import json
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import Field, create_model, model_validator

from touchstone_core.errors import did_you_mean
from touchstone_core.overrides import merged
from touchstone_core.secrets import holds_secret
from touchstone_core.settings import Operational, Settings
from touchstone_core.tracking import WandbSettings
from touchstone_data_prep.hub.settings import SourceSettings
from touchstone_eval.settings import Day, EvalSettings
from touchstone_eval.solvers import SOLVERS
from touchstone_pipeline.stages.data import DataSettings
from touchstone_pipeline.stages.record import StageType, TrainingStage
from touchstone_pipeline.stages.registry import STAGE_TYPES, TRAINING_STAGES
from touchstone_slurm.profile import ClusterProfile

# The sections of a cluster profile, and the keys of `local.python`, that belong to no one stage.
EVALUATION, REPORT = "eval", "report"
RESOURCE_NAMES = tuple(
    dict.fromkeys([*(stage.resources for stage in STAGE_TYPES.values()), EVALUATION, REPORT])
)
_DECODING_KEYS = ("temperature", "top_p", "samples", "thinking", "chain_of_thought")
_TEMPLATE_KEYS = ("template", "template_date")


class BaseModelSettings(Settings):
    base: str = Field(min_length=1)
    """A hub name, a folder, any checkpoint of an earlier run, or `tiny`, a small random model."""
    template: str | None = None
    """The chat template for tuning and evaluation, by name. By default, the tokenizer's own."""
    template_date: Day | None = None
    """What the template is told that today is, in the mix, tuning and evaluation. By default 2024-07-26."""


class HookSettings(Settings):
    checkpoints: Literal["all", "last", "final", "none"] = "all"
    """Besides the base model, evaluate `all` checkpoints, each stage's `last`, the `final` one or `none`."""
    pick_best: bool = True
    """Also score validation rows, and keep each stage's best checkpoint by them."""
    best_by: str = Field("overall", min_length=1)
    """The average or task whose validation score picks the best checkpoints."""
    untuned: dict[str, Any] = {}
    """Keys of `eval` that differ for the base model and pretraining checkpoints, such as `shots`."""
    attempts: Annotated[int, Operational] = Field(3, ge=1)
    """Tries for each local evaluation. On Slurm, the cluster's retries apply."""


class LocalSettings(Settings):
    gpus: int | None = Field(None, ge=1)
    """GPUs for training, by default all. Those left over evaluate checkpoints while training goes on."""
    cpu_processes: int = Field(1, ge=1)
    """Training processes on a machine without GPUs. Pretraining takes more if its layout needs them."""
    python: dict[str, str] = {}
    """For a training stage or `eval`: an interpreter of its own, with this package installed."""


class _Start(Settings):
    name: str = Field(pattern=r"^[\w][\w.=+-]*$")
    """Names the run's default folder and its W&B group. By default, the config file's name."""
    seed: int = Field(0, ge=0, lt=2**31)
    """Decides the order of the data in both training stages, and the instruction mix."""
    model: BaseModelSettings
    """The model that the run starts from."""
    data: DataSettings
    """The benchmark data: for evaluation, for tuning, and to keep out of the corpus."""


def _section(stage: StageType) -> Any:
    assert stage.section
    default: dict[str, Any] = {"default_factory": stage.section} if stage.on_by_default else {"default": None}
    return stage.section | None if stage.optional else stage.section, Field(
        description=stage.description, **default
    )


if TYPE_CHECKING:
    _WithStages = _Start
else:
    # Each stage brings its own section. Code reads it through `stage.settings(recipe)`.
    _sections = {
        name: _section(stage)
        for name, stage in STAGE_TYPES.items()
        if stage.section and name not in _Start.model_fields
    }
    _WithStages = create_model("_WithStages", __base__=_Start, **_sections)


class Recipe(_WithStages):
    eval: EvalSettings = Field(default_factory=EvalSettings)
    """How every model is evaluated. `perplexity: {}` measures it on the corpus's held-out text."""
    hooks: HookSettings = Field(default_factory=HookSettings)
    """Which checkpoints are evaluated."""
    wandb: WandbSettings = Field(default_factory=WandbSettings)
    """Weights & Biases."""
    local: LocalSettings = Field(default_factory=LocalSettings)
    """For `touchstone run`."""
    cluster: ClusterProfile | None = None
    """For `touchstone submit`: a built-in profile's name, a YAML file, or the keys themselves."""

    @model_validator(mode="after")
    def _sections_agree(self) -> Self:
        tunes = any(TRAINING_STAGES[name].chat_tuned for name in self.training_stages)
        for key in _TEMPLATE_KEYS:
            if tunes and getattr(self.eval, key) not in (None, getattr(self.model, key)):
                raise ValueError(
                    f"eval.{key} would evaluate the tuned model under another {key} than it was tuned with. "
                    f"Set model.{key} for both, or hooks.untuned.{key} for the models before tuning."
                )
        if self.hooks.best_by != HookSettings().best_by and not self.hooks.pick_best:
            raise ValueError("hooks.best_by picks nothing while hooks.pick_best is false. Set that to true.")
        if "general" in self.hooks.untuned:
            raise ValueError("hooks.untuned.general would ask the base model otherwise. Set eval.general.")
        held_out = any(stage.held_out_text for stage in self.stage_types)
        for settings in (self.evaluation(tuned=True), self.evaluation(tuned=False)):
            if not settings.runs_on.local:
                raise ValueError(
                    f"a run evaluates its own checkpoints, so eval.backend cannot be '{settings.backend}'."
                )
            if settings.perplexity and not settings.perplexity.texts and not held_out:
                raise ValueError("without pretraining there is no held-out text: set eval.perplexity.texts.")
        return self

    @model_validator(mode="after")
    def _stages_are_known(self) -> Self:
        for key, given, known in (
            ("local.python", self.local.python, [*TRAINING_STAGES, EVALUATION]),
            ("cluster.stages", self.cluster.stages if self.cluster else {}, ["default", *RESOURCE_NAMES]),
        ):
            for name in given:
                if name not in known:
                    raise ValueError(f"unknown key '{key}.{name}'. {did_you_mean(name, known)}")
        return self

    @model_validator(mode="after")
    def _holds_no_secret(self) -> Self:
        for name, section in self.model_dump(mode="json").items():
            if holds_secret(json.dumps(section)):
                raise ValueError(
                    f"'{name}' seems to hold a key or password, and the config is stored with the run. "
                    "Put it in the environment."
                )
        return self

    def evaluation(self, *, tuned: bool) -> EvalSettings:
        values = self.eval.model_dump() | {
            key: getattr(self.eval, key) or getattr(self.model, key) for key in _TEMPLATE_KEYS
        }
        if tuned:
            if any(TRAINING_STAGES[name].brings_template(self) for name in self.training_stages):
                values["template"] = None
            return EvalSettings.checked(values, "model.template")
        solver = SOLVERS.get(str(self.hooks.untuned.get("method")))
        if solver and solver.by_likelihood:
            # Choosing a label by its likelihood draws nothing and leaves no room to think.
            values = {key: value for key, value in values.items() if key not in _DECODING_KEYS}
        return EvalSettings.checked(merged(values, self.hooks.untuned), "hooks.untuned")

    def scores_own_tasks(self, settings: EvalSettings) -> bool:
        """Without benchmark data, the user's tasks stand in for the default ones."""
        return not self.data.raw and settings.tasks == EvalSettings().tasks

    @property
    def stage_types(self) -> list[StageType]:
        """The stages in use, in order."""
        return [stage for stage in STAGE_TYPES.values() if stage.in_use(self)]

    @property
    def sources(self) -> dict[str, SourceSettings]:
        """The named data of the stages in use, as `corpus/news`."""
        stages = self.stage_types
        return {
            f"{each.name}/{name}": source for each in stages for name, source in each.sources(self).items()
        }

    @property
    def training_stages(self) -> list[str]:
        return [name for name, stage in TRAINING_STAGES.items() if stage.in_use(self)]

    def training_through(self, name: str) -> list[TrainingStage[Any]]:
        """The training that a stage's checkpoints have had. The base model has had none."""
        names = self.training_stages
        return [TRAINING_STAGES[each] for each in names[: names.index(name) + 1]] if name in names else []

    def is_tuned(self, name: str) -> bool:
        return any(stage.chat_tuned or stage.brings_template(self) for stage in self.training_through(name))
