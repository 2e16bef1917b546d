"""What the pipeline needs to know of a stage. Only a stage's own module knows more."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, TypeVar, cast

from touchstone_core.gpus import Gpu
from touchstone_core.models import ModelShape
from touchstone_core.settings import Settings
from touchstone_core.training.checkpoints import Checkpoint
from touchstone_core.training.launch import Launch
from touchstone_core.training.log import StepRecord
from touchstone_data_prep.hub.settings import SourceSettings

if TYPE_CHECKING:
    from touchstone_data_prep.hub.preview import Preview
    from touchstone_pipeline.config.recipe import Recipe
    from touchstone_pipeline.run.folder import Run
    from touchstone_pipeline.stages.base_model import BaseSource

# The two stages that every run has: the base model, and the benchmark's rows.
BASE_MODEL, BENCHMARK_DATA = "model", "data"
# Where a run has it, it stands in for `BENCHMARK_DATA` in all stages that follow it.
ADDED_TASKS = "added-tasks"

StageCounts = dict[str, Any]
SectionT = TypeVar("SectionT", bound=Settings)


@dataclass(frozen=True)
class Upstream:
    """What a stage can build on."""

    base: "BaseSource"
    # The latest stage before it that leaves a model.
    model: str
    # The edition of the packaged files that the run began with.
    edition: int
    # The digests of what the stages' `other_models` name.
    other_models: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Inputs:
    """All that decides a stage's result, besides its section of the config."""

    # Earlier stages that decide the result, and those that must only be finished first.
    after: Sequence[str] = ()
    also_needs: Sequence[str] = ()
    # The user's files that no setting names.
    files: Sequence[Path] = ()
    # Folders inside its input paths that it does not read.
    unread: Sequence[Path] = ()
    values: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Hardware:
    gpus: int
    gpu: Gpu
    # The share of its peak that the user expects to reach. None leaves it to the stage.
    mfu: float | None = None


@dataclass(frozen=True)
class Cost:
    """What a training stage will take. `steps` is None while its data's size is unknown."""

    steps: int | None
    tokens: int
    gpu_hours: float
    # Bytes on one GPU, by what they hold.
    memory: Mapping[str, int]
    # Bytes when checkpoints are evaluated as they come, and when all are kept until the end.
    disk: int
    disk_unevaluated: int
    # Sentences for the user: what was assumed, and what to change if the memory is too small.
    assumption: str
    memory_cure: str


class _Stage(ABC, Generic[SectionT]):
    name: str
    # The config's section of this name, if there is one, and its line in the config reference.
    section: type[SectionT] | None = None
    description = ""
    # An optional section may be null, which leaves the stage out.
    optional = False
    on_by_default = True
    # The stage that this one works for, and is left out with.
    serves: str | None = None
    # What each revision after the first does, as in "keeps tables whole". Add one when the same inputs
    # give another output. Runs keep the revision that they have made.
    revisions: tuple[str, ...] = ()
    # The extra that it needs, and the top-level modules by which that is recognised.
    extra = ""
    modules: tuple[str, ...] = ()
    # Whether it leaves a Hugging Face model in `model/`, for later stages to start from.
    leaves_model = False
    # Whether the run's folder gets a link of its name.
    linked = True
    # Where in its folder it leaves text to measure perplexity on, and a data card.
    held_out_text: str | None = None
    data_card: str | None = None
    # Whether evaluations of the stage that it serves, and of later ones, wait for the leaks that it finds.
    marks_leaks = False
    # A folder in it that only speeds up a later build, and that `clean` removes.
    cache: str | None = None

    @property
    def revision(self) -> int:
        return 1 + len(self.revisions)

    @property
    def resources(self) -> str:
        """The section of a cluster profile that its jobs get."""
        return self.name

    def resources_for(self, recipe: "Recipe") -> str:
        """For a stage whose settings decide whether it needs GPUs."""
        return self.resources

    def in_use(self, recipe: "Recipe") -> bool:
        return all(getattr(recipe, name, True) is not None for name in (self.name, self.serves) if name)

    def settings(self, recipe: "Recipe") -> SectionT:
        return cast(SectionT, getattr(recipe, self.name))

    @abstractmethod
    def inputs(self, recipe: "Recipe", upstream: Upstream) -> Inputs: ...

    def check(self, recipe: "Recipe", home: Path) -> None:
        """Refuse, before any stage starts, the files and settings that would stop this one."""

    def sources(self, recipe: "Recipe") -> Mapping[str, SourceSettings]:
        """Its data by name. What is on the hub is downloaded before any stage starts."""
        return {}

    def other_models(self, recipe: "Recipe") -> Mapping[str, str]:
        """Models that it reads besides the run's own, by config key. They too are downloaded beforehand."""
        return {}

    def preview(self, recipe: "Recipe") -> Iterator["Preview"]:
        """The first rows of each of its sources."""
        return iter(())

    def shortfalls(self, recipe: "Recipe", previews: Sequence["Preview"]) -> Iterator[str]:
        """A warning for each way in which the run's sources are too small for this stage."""
        return iter(())

    def requests(self, recipe: "Recipe") -> int:
        """The most replies that it asks of a teacher or the like, which may have to be paid for."""
        return 0

    def check_downloads(self, run: "Run") -> None:
        """Refuse downloaded files that would stop this stage."""

    def check_python(self, recipe: "Recipe", python: Sequence[str], *, gpus: bool) -> None:
        """Refuse an environment that cannot run it. `python` starts that from here, or is empty."""

    def check_base(self, run: "Run") -> None:
        """Refuse a base model whose files would stop this stage."""

    def named_tasks(self, recipe: "Recipe") -> Iterator[tuple[str, str]]:
        """The config key and the task's name, for each task that its section names."""
        return iter(())

    def outcome(self, counts: StageCounts, log: Sequence[StepRecord]) -> str:
        """What came of the finished stage, in a few words that follow its name on a run's last screen."""
        losses = [record.validation_loss for record in log if record.validation_loss is not None]
        return f"took held-out loss from {losses[0]:.2f} to {losses[-1]:.2f}" if len(losses) > 1 else ""


class BuildStage(_Stage[SectionT]):
    """Makes its folder in one process, or in phases that Slurm runs as job arrays."""

    @property
    def resources(self) -> str:
        return BENCHMARK_DATA

    @abstractmethod
    def build(self, run: "Run") -> StageCounts: ...

    def phases(self, recipe: "Recipe") -> Mapping[str, int]:
        """Each phase's name and number of shards, in order."""
        return {}

    def build_shard(self, run: "Run", phase: str, shard: int) -> StageCounts | None:
        """The last phase returns the stage's counts."""
        raise NotImplementedError(f"Stage {self.name} has no phases.")

    def disk(self, recipe: "Recipe") -> tuple[int, int]:
        """The bytes that it keeps, and those that it needs besides while it works. Zero where small."""
        return 0, 0


class TrainingStage(_Stage[SectionT]):
    """Trains on several processes, and writes checkpoints that are evaluated as they come."""

    optional = True
    # So that a new one changes no existing recipe.
    on_by_default = False
    leaves_model = True
    title: str
    # Its checkpoints, and those of all later stages, are asked as models that follow instructions.
    chat_tuned = False
    # The section of a cluster profile that fills in what its own leaves out.
    resources_like: str | None = None
    one_node = False

    @abstractmethod
    def train(self, run: "Run", launch: Launch, holds: Sequence[str]) -> StageCounts:
        """Each checkpoint gets `holds`, which keep it until it has been evaluated."""

    @abstractmethod
    def cost(self, recipe: "Recipe", shape: ModelShape, hardware: Hardware) -> Cost: ...

    def check_fit(self, recipe: "Recipe", shape: ModelShape, processes: int) -> None:
        """Refuse batches, layouts and lengths that do not suit the model and the number of processes."""

    def least_processes(self, recipe: "Recipe") -> int:
        """The processes over which its settings split the model."""
        return 1

    def validation_need(self, recipe: "Recipe") -> str | None:
        """If it cannot finish without a score on validation rows: the setting that does without."""
        return None

    def brings_template(self, recipe: "Recipe") -> bool:
        """Whether it makes a chat model of an untuned one, with a template not of the recipe's choice."""
        return False

    def keep_last(self, recipe: "Recipe") -> int | None:
        """How many of the latest checkpoints stay, besides the best. None keeps all."""
        return None

    def loadable(self, checkpoint: Checkpoint) -> Path:
        """The checkpoint as a Hugging Face folder."""
        return checkpoint.folder

    def leaks(self, run: "Run") -> Mapping[str, Sequence[str]]:
        """The evaluation rows that it trains on, by task. Later stages inherit them."""
        return {}


StageType = BuildStage[Any] | TrainingStage[Any]
