"""One of a task's labels."""

import re
import unicodedata
from collections.abc import Callable

from touchstone_eval.extract.labels import Choice, LabelReader
from touchstone_eval.kinds.baselines import guessing
from touchstone_eval.kinds.record import (
    SHARE_RIGHT,
    Answered,
    AnswerKind,
    BadGold,
    Mark,
    Scorer,
    UnreadableGold,
)
from touchstone_eval.replies import Reply
from touchstone_eval.results import UNPARSED
from touchstone_eval.statistics.metrics import class_counts
from touchstone_eval.task import Task

_SHORTEST_ECHO = 40
_SIGNATURES = {
    "weighted_f1": "F1 of each gold label, weighted by its rows; unparsed is a class of its own",
    "accuracy": SHARE_RIGHT,
    "mcc": "Matthews correlation over all classes; unparsed is a class of its own",
}


def class_scorer(
    task: Task, read: Callable[[str, Reply], Choice], read_gold: Callable[[str], Choice]
) -> Scorer:
    def mark(text: str, row: Reply) -> Mark:
        # A prompt's own examples are no answer, where a model repeats the prompt before it answers.
        text = text.removeprefix(row.prompt) if len(row.prompt) > _SHORTEST_ECHO else text
        choice, gold = read(text, row), read_gold(row.gold).label
        if gold is None:
            raise UnreadableGold(row, f"one of {', '.join(task.labels)}")
        answer, counts = choice.label, class_counts(gold, choice.label or UNPARSED)
        if answer is None:
            return Mark(None, 0.0, counts, gold)
        return Mark(answer, float(answer == gold), counts, gold, choice.rule, not choice.stated)

    return Scorer(mark, _SIGNATURES)


def _scorer(answered: Answered) -> Scorer:
    read = LabelReader.of(answered.task.labels).read
    return class_scorer(answered.task, lambda text, row: read(text), read)


def _folded(name: str) -> str:
    """Without the differences that one cannot see or does not mean: case, width, composed accents."""
    return unicodedata.normalize("NFKC", name).casefold()


def label_named(task: Task, name: str) -> str | None:
    if name in task.labels:
        return name
    # A column of whole numbers with a gap in it comes back from pandas as 1.0.
    spellings = (_folded(name), re.sub(r"(?<=\d)\.0$", "", name))
    labels = {_folded(other): label for label, names in task.labels.items() for other in (label, *names)}
    return next((labels[spelling] for spelling in spellings if spelling in labels), None)


def gold_label(task: Task, gold: str) -> str:
    if label := label_named(task, gold):
        return label
    cure = "Correct it, or add it to 'labels'." if task.is_own else "Correct it."
    raise BadGold(f"is not among the labels of {task.id}: {', '.join(task.labels)}. {cure}")


KIND = AnswerKind(
    metrics=tuple(_SIGNATURES),
    scorer=_scorer,
    baselines=guessing,
    check_gold=lambda task, gold, meta: gold_label(task, gold),
    choices=lambda task, meta: tuple(task.labels),
    submitted=lambda task, reply: LabelReader.of(task.labels).read(reply.reply).label or "",
    is_class=True,
)
