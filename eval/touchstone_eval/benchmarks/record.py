"""All that the product knows of a benchmark: a `Benchmark`, and a `Dataset` for each of its tasks."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from touchstone_core.formats.rows import Row, Split
from touchstone_eval.benchmarks.weights import Weigh, by_language_and_type, equally
from touchstone_eval.fetch.sources import DatasetSource
from touchstone_eval.importer.origin import Origin
from touchstone_eval.task import Task

if TYPE_CHECKING:
    from touchstone_eval.kinds.record import Answered, Scorer
    from touchstone_eval.report.blocks import Section
    from touchstone_eval.report.sources import ScoredModel
    from touchstone_eval.report.table import Table

# The copies of each split that RAW holds, best first.
Find = Callable[["Dataset", Path], Iterable[Origin]]


def deferred(name: str) -> Callable[[Any], Any]:
    """`module:function` in this package, imported when called. Every command loads the records."""
    return lambda argument: resolve_name(f"{__package__}.{name}")(argument)


@dataclass(frozen=True)
class Grouping:
    """Which rows belong together. Intervals resample groups, and no source text is in two splits."""

    # A row's input without the question or the entities that it asks about.
    source_text: Callable[[str], str] = str
    # The part of its input that a row shares with its group, or None for a row that stands alone.
    shared: Callable[[str], str | None] = lambda _: None
    # Finds that part in a whole prompt, for files of predictions, which have no inputs.
    in_prompt: re.Pattern[str] | None = None

    @classmethod
    def by_text(cls, source_text: Callable[[str], str] = str, in_prompt: str | None = None) -> "Grouping":
        """Rows with one source text are a group."""
        return cls(source_text, source_text, re.compile(in_prompt) if in_prompt else None)

    @classmethod
    def by_pattern(cls, pattern: str) -> "Grouping":
        """The source text is what the pattern captures at the input's start."""
        return cls.by_text(
            lambda text: found[1].strip() if (found := re.match(pattern, text, re.S)) else text
        )


@dataclass(frozen=True)
class Asking:
    """How the publisher asks."""

    # Shots are the first train rows, and not a seeded draw.
    shots_in_order: bool = False
    # No shots and no request to reason, whatever the settings say.
    zero_shot: bool = False
    # The instruction already asks for reasoning, so `chain_of_thought` adds nothing.
    reasons: bool = False
    # An exam's words around each question, which end in the cue for its answer. A base model then gets one
    # text, with the instruction once. Shots are of the row's own subject, and all that were published.
    frame: str | None = None


@dataclass(frozen=True, kw_only=True)
class Dataset:
    task: Task
    # Where `data fetch` gets the files, and their credit and licence.
    source: DatasetSource | None = None
    find: Find = lambda *_: ()
    # For a dataset that is scored on a sample: what finds its full files, when the user asks for those.
    find_full: Find | None = None
    # What the authors call its folder, besides the task's `original_folder`.
    other_folders: Sequence[str] = ()
    # For rows that bring none of their own.
    instruction: str | None = None
    # The rows of each whole split, so that a cut file is noticed.
    sizes: Mapping[Split, int] = field(default_factory=dict)
    # The digest of the eval answers, which shows that a file split by position was reordered.
    eval_digest: str | None = None
    grouping: Grouping = Grouping()
    # A gold answer as the official scorer needs it. None leaves it to the checks of the answer kind.
    gold: Callable[[Split, str], str | None] = lambda *_: None
    # From RAW: the input of each train row that its publisher gives a program for, and that in Python.
    gold_programs: Callable[["Dataset", Path], Iterable[tuple[str, str]]] = lambda *_: ()
    # The `paper` protocol for these replies. A string says why it cannot score them.
    official_scorer: "Callable[[Answered], Scorer | str] | None" = None
    # A row's question as plain text, and the gold answer's text that follows it, for bits per byte.
    gold_text: Callable[[Row], tuple[str, str] | None] | None = None
    # In place of the benchmark's.
    asking: Asking | None = None
    # A suite that reports this dataset's validation rows, which then must not pick checkpoints beside it.
    validation_reported_in: str | None = None
    # The file and the key under which predictions for unanswered rows go to the publisher.
    submission: tuple[str, str] | None = None
    # For `data list`: a remark on any copy, one on rows built from the publisher's files, and why there
    # is no train split where the benchmark has one.
    note: str | None = None
    published_note: str | None = None
    no_train: str = "no train file was found; see `touchstone data fetch`"
    # The sizes that the paper prints, which `data list` shows beside ours.
    paper_sizes: Mapping[Split, int] | None = None


@dataclass(frozen=True, kw_only=True)
class Benchmark:
    # The name of its suite and of its average.
    name: str
    title: str
    datasets: Sequence[Dataset]
    counts_in_overall: bool
    # Whether it measures general ability, so that a loss against the base model is forgetting.
    shows_forgetting: bool = False
    # Whether the train splits are for tuning. If not, they are only shots: they stay out of the mix, and no
    # validation rows are drawn from them.
    has_training_data: bool = False
    # Further suites and averages, each by its task ids.
    suites: Mapping[str, Sequence[str]] = field(default_factory=dict)
    averages: Mapping[str, Sequence[str]] = field(default_factory=dict)
    # The weight of each task in an average, under `strict` and under `paper`.
    weigh: Weigh = by_language_and_type
    weigh_paper: Weigh = equally
    asking: Asking = Asking()
    # The titles of the averages that divide it. Reports list tasks under them, and compare them.
    parts: Mapping[str, str] = field(default_factory=dict)
    # The types that have averages named `<type>` and `<part>/<type>`, for radar charts and curves.
    task_types: Sequence[str] = ()
    # Shows its tasks in a report, in place of the common table. A model card gets its first table.
    report_section: "Callable[[Sequence[ScoredModel]], Section] | None" = None
    # Our `paper` scores beside the published ones.
    published_tables: "Callable[[Sequence[ScoredModel]], Sequence[Table]]" = lambda _: ()

    def __post_init__(self) -> None:
        members = (replace(d, task=d.task.model_copy(update={"benchmark": self.name})) for d in self.datasets)
        object.__setattr__(self, "datasets", tuple(members))

    @property
    def ids(self) -> list[str]:
        return [dataset.task.id for dataset in self.datasets]
