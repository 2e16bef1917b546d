"""A task is a record: what kind of answer it wants and how that answer is scored."""

from typing import Literal

from touchstone_core.settings import Settings

AnswerKind = Literal["label", "option", "number", "set", "span", "entities", "relations", "text", "judged"]


class Task(Settings):
    id: str
    title: str
    language: Literal["en", "zh"]
    type: str
    """The task type that averages group by, such as `sentiment analysis`."""
    kind: AnswerKind
    labels: dict[str, tuple[str, ...]] = {}
    """Each allowed answer as gold rows spell it, with the other names that mean it."""
    max_new_tokens: int = 64
    original_folder: str | None = None
    """The dataset's folder name in the authors' evaluation."""
