"""A set of (name, type)."""

import re
from collections.abc import Callable
from functools import cache

from touchstone_eval.extract.items import EntityReader, Item
from touchstone_eval.kinds.baselines import answering_alike
from touchstone_eval.kinds.record import Answered, AnswerKind, BadGold, Mark, Meta, Scorer
from touchstone_eval.statistics.metrics import f1, item_counts
from touchstone_eval.task import Task


def mark_items(said: set[Item], gold: set[Item]) -> Mark:
    sizes = len(gold), len(said), len(said & gold)
    answer, wanted = ("; ".join(sorted(", ".join(item) for item in items)) for items in (said, gold))
    return Mark(answer or (None if gold else ""), f1(*sizes), item_counts(*sizes), wanted)


def check_items(task: Task, gold: str, types_in: Callable[[str], set[str]], form: str) -> None:
    """The scorer would pass over what it cannot read, and then count a right reply as wrong."""
    for piece in filter(None, map(str.strip, re.split(r"[;\n]", gold))):
        if not (types := types_in(piece)):
            raise BadGold(f"holds {piece[:60]!r}, which is not of the form '{form}'. Correct it.")
        if task.labels and (unknown := types - set(task.labels)):
            raise BadGold(f"has the type {min(unknown)!r}. Correct it, or add it to 'labels'.")


def _scorer(answered: Answered) -> Scorer:
    read = cache(EntityReader(answered.task.labels).read)
    signature = "micro F1 over each row's set of (name, type)"
    return Scorer(lambda text, row: mark_items(read(text), read(row.gold)), {"entity_f1": signature})


def _check_gold(task: Task, gold: str, meta: Meta) -> str:
    if gold.casefold() != "none":
        read = EntityReader(task.labels).read
        check_items(task, gold, lambda piece: {type for _, type in read(piece)}, "name, TYPE")
    return gold


KIND = AnswerKind(
    metrics=("entity_f1",),
    scorer=_scorer,
    baselines=answering_alike,
    check_gold=_check_gold,
    max_new_tokens=256,
    list_separator="\n",
    gold_may_be_empty=True,
)
