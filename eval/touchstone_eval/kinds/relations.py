"""A set of (relation, head, tail), or the relation alone where the question gives both entities."""

import re
from collections.abc import Callable
from functools import cache

from touchstone_eval.extract.items import Item, RelationReader
from touchstone_eval.extract.labels import LabelReader
from touchstone_eval.kinds.baselines import answering_alike
from touchstone_eval.kinds.entities import check_items, mark_items
from touchstone_eval.kinds.label import label_named
from touchstone_eval.kinds.record import Answered, AnswerKind, Mark, Meta, Scorer, UnreadableGold
from touchstone_eval.replies import Reply
from touchstone_eval.task import Task


def _scorer(answered: Answered) -> Scorer:
    labels = answered.task.labels
    triples_in: Callable[[str], set[Item]] = cache(RelationReader(labels).read)
    names = LabelReader.of(labels)

    def named_in(text: str) -> set[Item]:
        if relations := {triple[:1] for triple in triples_in(text) if triple[0] in labels}:
            return relations
        label = names.read(text).label if labels else re.sub(r"[\W_]+", "", text.lower())
        return {(label,)} if label else set()

    def mark(text: str, row: Reply) -> Mark:
        if gold := triples_in(row.gold):
            return mark_items(triples_in(text) or named_in(text), gold)
        if not (gold := named_in(row.gold)):
            raise UnreadableGold(row, "a relation of this task")
        return mark_items(named_in(text), gold)

    return Scorer(mark, {"relation_f1": "micro F1 over each row's set of (relation, head, tail)"})


def _check_gold(task: Task, gold: str, meta: Meta) -> str:
    if not label_named(task, gold):
        read = RelationReader(task.labels).read
        check_items(task, gold, lambda piece: {item[0] for item in read(piece)}, "relation: head, tail")
    return gold


KIND = AnswerKind(
    metrics=("relation_f1",),
    scorer=_scorer,
    baselines=answering_alike,
    check_gold=_check_gold,
    max_new_tokens=256,
    list_separator="; ",
)
