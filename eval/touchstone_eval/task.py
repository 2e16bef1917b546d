"""A task is a record: what kind of answer it wants and how that answer is scored."""

import re
from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

from touchstone_core.settings import Settings

AnswerKind = Literal["label", "option", "number", "set", "span", "entities", "relations", "text", "judged"]
OWN_BENCHMARK = "own"

# The strict metrics of each kind of answer. The first is the headline unless the task names another.
STRICT_METRICS: dict[AnswerKind, tuple[str, ...]] = {
    "label": ("weighted_f1", "accuracy", "mcc"),
    "option": ("weighted_f1", "accuracy", "mcc"),
    "number": ("accuracy",),
    "set": ("accuracy", "set_f1"),
    "span": ("accuracy", "set_f1"),
    "entities": ("entity_f1",),
    "relations": ("relation_f1",),
    "text": ("rougeL", "rouge1", "rouge2", "bleu"),
    "judged": ("judge_score",),
}
OPTIONS: dict[str, tuple[str, ...]] = dict.fromkeys("ABCD", ())
_ID = re.compile(r"\w[\w.-]*(/\w[\w.-]*)*")


class Task(Settings):
    id: str
    """The name on the command line, and of the task's folders."""
    title: str
    """The name in tables."""
    language: Literal["en", "zh"]
    """Decides how summaries are split into words."""
    type: str
    """The task type that averages group by, such as `sentiment analysis`."""
    kind: AnswerKind
    """What an answer looks like, which decides how it is read and scored."""
    labels: dict[str, tuple[str, ...]] = {}
    """Each allowed answer as gold rows spell it, with the other names that mean it. For entities and
    relations, their types. A `span` is one answer and a `set` several, from the labels if there are any."""
    metric: str | None = None
    """The headline metric, if not the usual one for this kind of answer."""
    max_new_tokens: int = Field(64, ge=1)
    """The longest reply, in tokens."""
    subject_group: str | None = None
    """The group that a subject is reported in."""
    original_folder: str | None = None
    """The dataset's folder name in the authors' evaluation."""
    paper_rule: str | None = None
    """How the authors' scorer reads a reply. A task without one has strict scores only."""
    not_comparable: str | None = None
    """Why the `paper` score cannot stand beside the published one."""
    benchmark: str = Field(OWN_BENCHMARK, exclude=True)
    """The name of the benchmark that lists the task. It is no part of a stored definition."""

    @property
    def headline(self) -> str:
        return self.metric or STRICT_METRICS[self.kind][0]

    @property
    def is_own(self) -> bool:
        return self.benchmark == OWN_BENCHMARK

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
    def _can_be_scored(self) -> Self:
        if self.headline not in STRICT_METRICS[self.kind]:
            choices = ", ".join(STRICT_METRICS[self.kind])
            raise ValueError(f"A '{self.kind}' task has no metric '{self.metric}'. Choose from: {choices}.")
        if self.kind in ("label", "option") and len(self.labels) < 2:
            raise ValueError(f"A '{self.kind}' task needs at least two 'labels'.")
        meanings: dict[str, str] = {}
        for label, names in self.labels.items():
            for name in (label, *names):
                if not name.strip():
                    raise ValueError("A label cannot be empty.")
                if meanings.setdefault(name.strip().casefold(), label) != label:
                    raise ValueError(f"'{name}' names two labels; replies are read without regard to case.")
        return self
