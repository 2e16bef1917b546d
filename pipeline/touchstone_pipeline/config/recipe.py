"""One config describes a run. Each stage owns its section; the sections here belong to no stage."""

import json
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from touchstone_core.overrides import merged
from touchstone_core.secrets import holds_secret
from touchstone_core.settings import InputPath, Operational, Settings
from touchstone_core.tracking import WandbSettings
from touchstone_data_prep.corpus.blend import BlendSettings
from touchstone_data_prep.corpus.settings import CorpusSettings
from touchstone_data_prep.mix.settings import MixSettings
from touchstone_eval.settings import EvalSettings
from touchstone_pretrain.settings import PretrainSettings
from touchstone_sft.settings import SftSettings
from touchstone_slurm.profile import ClusterProfile

TrainingStage = Literal["pretrain", "sft"]


class BaseModelSettings(Settings):
    base: str = Field(min_length=1)
    """A hub name or folder, of the Qwen2 or Llama architecture; or `tiny`, a small random model."""
    template: str | None = None
    """The chat template for tuning and evaluation, by name. By default, the tokenizer's own."""


class DataSettings(Settings):
    raw: InputPath
    """The benchmark's source files, a folder a dataset, as `touchstone data fetch` leaves them."""
    own_tasks: list[InputPath] = []
    """YAML records of your own tasks."""
    full_security: bool = False
    """Score FinEval's full security files, and not the sample that its paper scored."""


class HookSettings(Settings):
    checkpoints: Literal["all", "last", "final"] = "all"
    """What is evaluated besides the base model: every checkpoint, each stage's last, or the final model."""
    pick_best: bool = True
    """Also score validation rows, and keep each stage's best checkpoint by them."""
    untuned: dict[str, Any] = {}
    """Keys of `eval` that differ for the base model and pretraining checkpoints, such as `shots`."""
    attempts: Annotated[int, Operational] = Field(3, ge=1)
    """Tries for each local evaluation. On Slurm, the cluster's retries apply."""


class LocalSettings(Settings):
    gpus: int | None = Field(None, ge=1)
    """GPUs for training, by default all. Those left over evaluate checkpoints while training goes on."""
    cpu_processes: int = Field(1, ge=1)
    """Training processes on a machine without GPUs."""
    python: dict[Literal["pretrain", "sft", "eval"], str] = {}
    """An interpreter for a stage that needs an environment of its own, with this package installed."""


class Recipe(Settings):
    name: str = Field(pattern=r"^[\w][\w.=+-]*$")
    """Names the run's default folder and its W&B group. By default, the config file's name."""
    seed: int = Field(0, ge=0, lt=2**31)
    """Decides the order of the data in both training stages, and the instruction mix."""
    model: BaseModelSettings
    """The model that the run starts from."""
    data: DataSettings
    """The benchmark data: for evaluation, for tuning, and to keep out of the corpus."""
    corpus: CorpusSettings = Field(default_factory=CorpusSettings)
    """Reading, cleaning and tokenising the pretraining text."""
    blend: BlendSettings = Field(default_factory=BlendSettings)
    """How much of each source pretraining sees."""
    pretrain: PretrainSettings | None = Field(default_factory=PretrainSettings)
    """Continued pretraining. `null` leaves it out, and the corpus with it."""
    mix: MixSettings = Field(default_factory=MixSettings)
    """The instruction data."""
    sft: SftSettings | None = Field(default_factory=SftSettings)
    """Instruction tuning. `null` leaves it out, and the mix with it."""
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
        if self.eval.template and self.sft and self.eval.template != self.model.template:
            raise ValueError(
                "eval.template would evaluate the tuned model under another template than it was tuned with. "
                "Set model.template for both, or hooks.untuned.template for the models before tuning."
            )
        for settings in (self.evaluation(tuned=True), self.evaluation(tuned=False)):
            if settings.backend == "api":
                raise ValueError("a run evaluates its own checkpoints, so eval.backend cannot be 'api'.")
            if settings.perplexity and not settings.perplexity.texts and not self.pretrain:
                raise ValueError("without pretraining there is no held-out text: set eval.perplexity.texts.")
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
        values = self.eval.model_dump() | {"template": self.eval.template or self.model.template}
        if tuned:
            return EvalSettings.checked(values, "model.template")
        return EvalSettings.checked(merged(values, self.hooks.untuned), "hooks.untuned")

    @property
    def training_stages(self) -> list[TrainingStage]:
        return [stage for stage in ("pretrain", "sft") if getattr(self, stage)]
