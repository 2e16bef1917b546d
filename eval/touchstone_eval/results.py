"""A results folder: `results.json`, and for each task `<id>/scored.jsonl` beside its replies."""

from collections.abc import Iterable
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any, Literal

from pydantic import BaseModel, computed_field

from touchstone_core.errors import UserError
from touchstone_core.formats.rows import Language, Split
from touchstone_core.store.fingerprint import fingerprint
from touchstone_core.store.journal import read_journal
from touchstone_core.store.stored import Stored
from touchstone_eval.replies import REPLIES_FILE, Reply, read_replies
from touchstone_eval.row_digests import row_digests
from touchstone_eval.task import kind_named

if TYPE_CHECKING:
    from touchstone_eval.kinds.record import AnswerKind

RESULTS_FILE = "results.json"
SCORED_FILE = "scored.jsonl"
# The last column of a confusion matrix.
UNPARSED = "(unparsed)"

Protocol = Literal["paper", "strict"]
Interval = tuple[float, float]


class Baseline(BaseModel):
    """The best strict headline score that needs no model, on the same rows."""

    name: str
    value: float


class Confusion(BaseModel):
    """`counts[g][a]` rows had gold `labels[g]` and answer `labels[a]`. A last column has the unparsed."""

    labels: list[str]
    counts: list[list[int]]


class SubjectScore(BaseModel):
    n: int
    # The mean of the rows' strict scores.
    strict: float


class Perplexity(BaseModel):
    domain: str
    language: str
    perplexity: float
    # Unlike perplexity, this can be compared between tokenizers.
    bits_per_byte: float | None = None
    tokens: int = 0


class TaskResult(BaseModel):
    title: str
    benchmark: str
    language: Language
    type: str
    kind: str
    subject_group: str | None = None
    split: Split

    n: int
    # Replies to each row. With several, `strict` and `paper` are means over them, and `strict` also has
    # `majority` and `pass@k`.
    samples: int = 1
    # The independent units that intervals resample: fewer than `n` where rows belong together.
    groups: int
    # The share of replies in which `strict` finds no answer, and the rows that have no other reply.
    unparsed: float
    unparsed_rows: int
    # The share of replies whose answer was inferred and not stated. None where no rule had to choose one.
    inferred: float | None = None
    inferred_rows: int = 0
    # Rows of another harness's file that are not among the benchmark's. They have their own gold answers.
    unmatched_rows: int = 0
    # Rows with a reply that the provider withheld, which is wrong.
    filtered_rows: int = 0
    # Rows without a readable verdict. They are left out of the judged score.
    unjudged_rows: int = 0
    cut_prompts: int = 0
    cut_replies: int = 0
    # Those of the cut replies that were still reasoning, and so have no answer.
    cut_reasoning: int = 0
    # Replies whose program failed, by cause. They are wrong, and among the unparsed.
    failed_programs: dict[str, int] = {}
    # The fewest and the most shots that a row really had.
    shots: tuple[int, int] = (0, 0)

    headline: str
    strict: dict[str, float]
    # Empty for a task that has no published scorer.
    paper: dict[str, float] = {}
    # The one figure that this task adds to the authors' overall score, and the metrics whose mean it is.
    paper_figure: float | None = None
    paper_figure_metrics: list[str] = []
    # 95% intervals: `intervals["strict"]["accuracy"]`.
    intervals: dict[Protocol, dict[str, Interval]]
    baseline: Baseline | None = None
    # Of the gold answers; lower is better. None where the task or the backend gives none.
    bits_per_byte: float | None = None
    confusion: Confusion | None = None
    # For a task that pools several subjects.
    subjects: dict[str, SubjectScore] = {}
    # How the judge sorted the imperfect answers, if it was asked to.
    error_kinds: dict[str, int] = {}

    # The size of the whole split, and what the imported split lacks of the publisher's.
    split_rows: int
    partial: str | None = None
    # Rows that the model was trained on, and the strict scores on the others, if there are both.
    leaked_rows: int = 0
    clean: dict[str, float] = {}
    # Why `paper` is not comparable with the published figure.
    not_comparable: str | None = None
    notes: list[str] = []

    # How each metric was computed: `signatures["strict"]["bleu"]`.
    signatures: dict[Protocol, dict[str, str]]
    # Of the task's labels and kind; of the ids, groups and gold answers; of the prompts; of the replies.
    task_digest: str = ""
    rows_digest: str
    prompts_digest: str
    replies_digest: str
    model: dict[str, Any] = {}
    settings: dict[str, Any] = {}
    judge: dict[str, Any] | None = None

    @property
    def answer_kind(self) -> "AnswerKind":
        return kind_named(self.kind, self.title)

    @property
    def judge_identity(self) -> str | None:
        """A local judge's weights, whatever its folder is called, or a model's name and address at an API."""
        return (self.judge.get("weights") or self.judge.get("name")) if self.judge else None

    @property
    def value(self) -> float:
        """The strict headline score."""
        return self.strict[self.headline]

    @property
    def interval(self) -> Interval:
        return self.intervals["strict"][self.headline]

    def scores(self, protocol: Protocol) -> dict[str, float]:
        return self.strict if protocol == "strict" else self.paper

    def headline_under(self, protocol: Protocol) -> str:
        """The headline metric, or under an official scorer that lacks it, that scorer's first."""
        scores = self.scores(protocol)
        return self.headline if self.headline in scores else next(iter(scores), self.headline)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def limited(self) -> bool:
        """Whether the scores are from a sample of the split's rows."""
        return self.n < self.split_rows

    @property
    def beats_baseline(self) -> bool:
        """Whether the whole interval lies above the best trivial baseline."""
        return self.baseline is None or self.interval[0] > self.baseline.value

    @property
    def marks(self) -> list[str]:
        """What a reader must know before quoting the score, a few words each."""
        fewest, most = self.shots
        failed = sum(self.failed_programs.values())
        marks = {
            "no better than baseline": not self.beats_baseline,
            f"{self.split} split": self.split != "eval",
            "partial dataset": self.partial,
            f"sample of {self.split_rows:,}": self.limited,
            f"{self.leaked_rows:,} leaked": self.leaked_rows,
            f"{self.cut_prompts:,} {'prompt' if self.cut_prompts == 1 else 'prompts'} cut": self.cut_prompts,
            f"{self.cut_replies:,} {'reply' if self.cut_replies == 1 else 'replies'} cut": self.cut_replies,
            f"{self.cut_reasoning:,} cut while thinking": self.cut_reasoning,
            "by programs": self.settings.get("method") == "program",
            f"{failed:,} failed to run": failed,
            f"{self.filtered_rows:,} filtered": self.filtered_rows,
            f"{self.unmatched_rows:,} not in the benchmark": self.unmatched_rows,
            f"mean of {self.samples} samples": self.samples > 1,
            "not greedy": "temperature" in self.settings.get("dropped_parameters", ()),
            f"{self.unjudged_rows:,} unjudged": self.unjudged_rows,
            f"{most}-shot" if fewest == most else f"{fewest} to {most} shots": most,
            "paper score not comparable": self.not_comparable,
        }
        return [mark for mark, applies in marks.items() if applies]


class Average(BaseModel):
    strict: float
    low: float
    high: float
    paper: float | None = None
    # Only where each of its tasks has them.
    bits_per_byte: float | None = None
    # The tasks averaged, those of the benchmark that are lacking, and those scored on part of their rows.
    tasks: list[str]
    missing: list[str] = []
    partial: list[str] = []
    notes: list[str] = []


class Results(Stored):
    FORMAT = "touchstone-results"

    # Raised whenever a stored reply could get another score.
    scorer_version: int
    # Of the scoring libraries.
    versions: dict[str, str] = {}
    # As in the replies: name, backend, weights and library versions.
    model: dict[str, Any] = {}
    tasks: dict[str, TaskResult]
    # Tasks that have replies and no score, with the reason.
    not_scored: dict[str, str] = {}
    # By name, and only those with a scored task: `overall`; `touchstone`, `en`, `zh`, `<type>`, `en/<type>`;
    # `fineval`, `fineval/<part>`, `fineval/academic/<Group>`, `fineval without agent`; `own`.
    averages: dict[str, Average] = {}
    perplexity: list[Perplexity] = []

    @property
    def name(self) -> str:
        return str(self.model.get("name", "model"))

    @property
    def overall(self) -> float | None:
        """The strict average over whatever was scored: the number to rank checkpoints by."""
        return self.averages["overall"].strict if "overall" in self.averages else None

    @property
    def caveat(self) -> str | None:
        """What the import said of every task's rows alike, as it does of a folder with a `partial.txt`."""
        said = {task.partial for task in self.tasks.values()}
        return said.pop() if len(said) == 1 else None

    def inferred(self, tasks: Iterable[str]) -> float | None:
        """The share of inferred answers, over those of `tasks` that tell it."""
        telling = [(task.inferred, task.n) for id in tasks if (task := self.tasks[id]).inferred is not None]
        return fmean(*zip(*telling, strict=True)) if telling else None

    def scalars(self) -> dict[str, float]:
        """Every score under a flat name, for curves and trackers."""
        flat = {f"average/{name}": average.strict for name, average in self.averages.items()}
        for name, average in self.averages.items():
            if sampled := sum(self.tasks[id].limited for id in average.tasks):
                flat[f"sampled_tasks/{name}"] = sampled
        for id, task in self.tasks.items():
            if task.limited:
                flat[f"{id}/sampled_rows"] = task.n
            flat |= {f"{id}/strict/{metric}": value for metric, value in task.strict.items()}
            flat |= {f"{id}/paper/{metric}": value for metric, value in task.paper.items()}
            flat[f"{id}/unparsed"] = task.unparsed
        for name, scored in (self.averages | self.tasks).items():
            if scored.bits_per_byte is not None:
                flat[f"bits_per_byte/{name}"] = scored.bits_per_byte
        return flat | {
            f"perplexity/{text.domain}/{text.language}": text.perplexity for text in self.perplexity
        }


class ScoredHeader(Stored):
    FORMAT = "touchstone-scored-rows"

    task: str
    scorer_version: int
    replies_digest: str
    # The first release stored rows without the digests that pair them. Loading takes those from the replies.
    has_digests: bool = False


class ScoredSample(BaseModel):
    answer: str | None = None
    score: float | None = None


class ScoredProgram(BaseModel):
    program: str = ""
    # The text that was scored, or why there is none.
    result: str = ""
    cause: str | None = None
    error: str = ""


class ScoredRow(BaseModel):
    id: str
    # For a row of another harness's file: the benchmark's row that it was matched to.
    benchmark_id: str | None = None
    group: str | None = None
    # Of the row's own text, which several rows may share, and of its whole prompt. None without prompts.
    content_digest: str | None = None
    prompt_digest: str | None = None
    # What `strict` read in the reply (None if nothing) and in the gold answer.
    answer: str | None = None
    gold: str
    # The rule that chose the answer, and whether the reply only implied it.
    rule: str | None = None
    inferred: bool = False
    # From 0 to 1, where 1 is wholly right. None for a row without a verdict.
    score: float | None = None
    # Only where there are several. `answer` is then the commonest, and `score` the mean.
    samples: list[ScoredSample] = []
    # Where replies are programs, one for each sample.
    programs: list[ScoredProgram] = []
    paper_answer: str | None = None
    paper_score: float | None = None
    # The judge's reason, and the kind of error that it saw.
    reason: str | None = None
    error_kind: str | None = None
    leaked: bool = False
    unmatched: bool = False
    filtered: bool = False
    # The bits that the model needs for the gold answer's text, and that text's size in UTF-8.
    gold_bits: float | None = None
    gold_bytes: int | None = None
    # What the row adds to the totals that the strict and the paper metrics are computed from.
    counts: dict[str, float] = {}
    paper_counts: dict[str, float] = {}

    @property
    def correct(self) -> bool:
        return self.score == 1

    @property
    def protocols_differ(self) -> bool:
        """Whether one protocol calls the reply right and the other does not."""
        return self.paper_score is not None and self.correct != (self.paper_score == 1)


def digest_replies(replies: list[Reply]) -> str:
    return fingerprint(sorted((reply.id, reply.reply) for reply in replies))


def load_results(folder: Path) -> Results:
    if not (folder / RESULTS_FILE).is_file():
        raise UserError(
            f"{folder} is not a results folder: it has no {RESULTS_FILE}. "
            "`touchstone eval --out DIR` and `touchstone score PATH --out DIR` make one."
        )
    return Results.load(folder / RESULTS_FILE)


def load_scored(folder: Path, task: str, results: Results | None = None) -> list[ScoredRow]:
    """A task's scored rows, checked against the folder's `results`."""
    results = results or load_results(folder)
    path, summary = folder / task / SCORED_FILE, results.tasks[task]
    if not path.is_file():
        raise _stale(path, folder)
    header, records = read_journal(path, ScoredHeader)
    expected = (results.scorer_version, summary.replies_digest, summary.n)
    if (header.scorer_version, header.replies_digest, len(records)) != expected:
        raise _stale(path, folder)
    rows = [ScoredRow.model_validate(record) for record in records]
    if not header.has_digests and path.with_name(REPLIES_FILE).is_file():
        asked = [samples[0] for samples in _samples(folder, task, rows, summary)]
        for row, digests in zip(rows, row_digests(asked), strict=True):
            row.content_digest, row.prompt_digest = digests
    return rows


def load_scored_samples(
    folder: Path, task: str, results: Results | None = None
) -> list[tuple[list[Reply], ScoredRow]]:
    """Each scored row with its replies, one for each sample."""
    results = results or load_results(folder)
    rows = load_scored(folder, task, results)
    return list(zip(_samples(folder, task, rows, results.tasks[task]), rows, strict=True))


def load_scored_replies(
    folder: Path, task: str, results: Results | None = None
) -> list[tuple[Reply, ScoredRow]]:
    """Each scored row with its prompt and its first reply."""
    return [(samples[0], row) for samples, row in load_scored_samples(folder, task, results)]


def _samples(folder: Path, task: str, rows: list[ScoredRow], summary: TaskResult) -> list[list[Reply]]:
    path = folder / task / REPLIES_FILE
    stored = {(reply.id, reply.sample): reply for reply in read_replies(path)[1]}
    keys = [[(row.id, sample) for sample in range(summary.samples)] for row in rows]
    samples = [[stored[key] for key in of_row if key in stored] for of_row in keys]
    if digest_replies([reply for of_row in samples for reply in of_row]) != summary.replies_digest:
        raise _stale(path, folder)
    return samples


def _stale(path: Path, folder: Path) -> UserError:
    return UserError(
        f"{path} is missing or does not match {RESULTS_FILE}. Run `touchstone score {folder} --out {folder}`."
    )
