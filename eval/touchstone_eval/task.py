"""A task is a record: what kind of answer it wants and how that answer is scored."""

import re
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Self

from pydantic import Field, SerializerFunctionWrapHandler, field_validator, model_serializer, model_validator

from touchstone_core.errors import UserError, did_you_mean
from touchstone_core.formats.rows import Language
from touchstone_core.settings import Settings

if TYPE_CHECKING:
    from touchstone_eval.kinds.record import AnswerKind

OWN_BENCHMARK = "own"
OPTIONS: dict[str, tuple[str, ...]] = dict.fromkeys("ABCD", ())
# The keys that only some kinds take.
SCORING_KEYS = ("gold_decimals", "tolerance", "rubric")
_ID = re.compile(r"\w[\w.-]*(/\w[\w.-]*)*")


def split_names(names: str | Iterable[object]) -> list[str]:
    """Names of tasks and suites, from one text or several. Each may list names between commas."""
    texts = [names] if isinstance(names, str) else map(str, names)
    return [name.strip() for text in texts for name in text.split(",") if name.strip()]


def kind_named(name: str, source: str) -> "AnswerKind":
    from touchstone_eval.kinds import KINDS

    if name not in KINDS:
        raise UserError(f"{source}: there is no kind '{name}'. {did_you_mean(name, list(KINDS))}")
    return KINDS[name]


class Rubric(Settings):
    criteria: str = Field(min_length=1)
    """What the judge is to give points for."""
    points: int = Field(5, ge=1)
    """Full marks."""
    sees_reference: bool = True
    """Show the judge the gold answer."""


class Task(Settings):
    id: str
    """The name on the command line, and of the task's folders."""
    title: str
    """The name in tables."""
    language: Language
    """Decides how summaries are split into words."""
    type: str
    """The task type that averages group by, such as `sentiment analysis`."""
    kind: str
    """What an answer looks like, which decides how it is read and scored."""
    labels: dict[str, tuple[str, ...]] = {}
    """Each allowed answer as gold rows spell it, with the other names that mean it. For entities and
    relations, their types. A `span` is one answer and a `set` several, from the labels if there are any."""
    metric: str | None = None
    """The headline metric, if not the usual one for this kind of answer."""
    max_new_tokens: int = Field(64, ge=1)
    """The longest reply, in tokens."""
    gold_decimals: int | None = Field(None, ge=0, le=30)
    """For numbers: the decimals to which gold answers are exact, if they leave trailing zeros out."""
    tolerance: float | None = Field(None, ge=0, lt=1)
    """For numbers: a reply is right within this share of the gold answer, whatever its precision."""
    rubric: Rubric | None = None
    """For a judged task: what the judge is asked."""
    subject_group: str | None = None
    """The group that a subject is reported in."""
    original_folder: str | None = None
    """The dataset's folder name in the authors' evaluation."""
    paper_rule: str | None = None
    """How the authors' scorer reads a reply. A task without one has strict scores only."""
    not_comparable: str | None = None
    """Why the `paper` score is not comparable with the published one."""
    benchmark: str = Field(OWN_BENCHMARK, exclude=True)
    """The name of the benchmark that lists the task. It is no part of a stored definition."""

    @property
    def answer_kind(self) -> "AnswerKind":
        return kind_named(self.kind, self.id)

    @property
    def headline(self) -> str:
        return self.metric or self.answer_kind.metrics[0]

    @property
    def needs_no_reference(self) -> bool:
        return self.is_own and self.rubric is not None and not self.rubric.sees_reference

    @property
    def is_own(self) -> bool:
        return self.benchmark == OWN_BENCHMARK

    @classmethod
    def checked(cls, values: Any, source: str) -> Self:
        """Also checks the task against its kind. Built-in tasks skip that, as the kinds are slow to load."""
        task = super().checked(values, source)
        kind = kind_named(task.kind, source)
        if task.headline not in kind.metrics:
            raise UserError(
                f"{source}: A '{task.kind}' task has no metric '{task.metric}'. "
                f"Choose from: {', '.join(kind.metrics)}."
            )
        if kind.is_class and len(task.labels) < 2:
            raise UserError(f"{source}: A '{task.kind}' task needs at least two 'labels'.")
        for key in SCORING_KEYS:
            if getattr(task, key) is not None and key not in kind.keys:
                raise UserError(
                    f"{source}: A '{task.kind}' task takes no '{key}'. Remove it, or change 'kind'."
                )
        if kind.judged and not task.rubric:
            raise UserError(f"{source}: A '{task.kind}' task needs a 'rubric' that says what earns points.")
        return task

    @model_serializer(mode="wrap")
    def _without_unset_keys(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """So that a definition which uses none of them is stored as the first release stored it."""
        values = serialize(self)
        return {key: value for key, value in values.items() if key not in SCORING_KEYS or value is not None}

    @field_validator("rubric", mode="before")
    @classmethod
    def _rubric_may_be_text(cls, value: object) -> object:
        return {"criteria": value} if isinstance(value, str) else value

    @field_validator("id")
    @classmethod
    def _id_is_a_folder_name(cls, value: str) -> str:
        if not _ID.fullmatch(value):
            raise ValueError(f"'{value}' cannot be a task id. Use letters, digits, '-' and '_'.")
        return value

    @field_validator("labels", mode="before")
    @classmethod
    def _labels_may_be_a_list(cls, value: object) -> object:
        if not isinstance(value, list | tuple | dict):
            return value
        if any(isinstance(label, bool) for label in value):
            raise ValueError(
                "YAML reads a bare yes, no, true or false as a Boolean. Put the labels in quotes."
            )
        pairs = value.items() if isinstance(value, dict) else ((label, ()) for label in value)
        return {
            str(label): (names,) if isinstance(names, str | int) else names or () for label, names in pairs
        }

    @model_validator(mode="after")
    def _labels_are_distinct(self) -> Self:
        meanings: dict[str, str] = {}
        for label, names in self.labels.items():
            for name in (label, *names):
                if not name.strip():
                    raise ValueError("A label cannot be empty.")
                if meanings.setdefault(name.strip().casefold(), label) != label:
                    raise ValueError(f"'{name}' names two labels; replies are read without regard to case.")
        return self
