"""A number, or a yes or no to a question about numbers."""

import re
from functools import cache

from touchstone_eval.extract.claims import Force
from touchstone_eval.extract.labels import LabelReader
from touchstone_eval.extract.numbers import read_number
from touchstone_eval.kinds.baselines import answering_alike
from touchstone_eval.kinds.record import (
    SHARE_RIGHT,
    Answered,
    AnswerKind,
    BadGold,
    Mark,
    Meta,
    Scorer,
    UnreadableGold,
    right_or_wrong,
)
from touchstone_eval.replies import Reply
from touchstone_eval.task import Task

_YES_NO: dict[str, tuple[str, ...]] = {"yes": (), "no": ()}
_ONE_NUMBER = re.compile(r"\D*(?:\d{1,3}(?:,\d{3})+|\d+)(?:\.\d+)?(?:[eE][-+]?\d+)?\D*")


def _scorer(answered: Answered) -> Scorer:
    yes_no, number_in = LabelReader.of(_YES_NO), cache(read_number)

    def mark(text: str, row: Reply) -> Mark:
        reading, choice = number_in(text), yes_no.read(text)
        word = None if reading.stated and choice.force < Force.EXPLICIT else choice.label
        number = None if word and choice.force is Force.EXPLICIT and not reading.stated else reading.number
        # "Yes, it rose 5%" answers a question of either sort, and a reader knows which one was asked.
        if gold_number := number_in(row.gold).number:
            right = number is not None and number.equals(gold_number)
            return right_or_wrong(str(number) if number else word, right, str(gold_number))
        gold = yes_no.read(row.gold).label
        if gold is None:
            raise UnreadableGold(row, "a number, yes or no")
        return right_or_wrong(word or (str(number) if number else None), word == gold, gold)

    return Scorer(mark, {"accuracy": f"{SHARE_RIGHT}; equal at the reply's precision, from two digits"})


def _check_gold(task: Task, gold: str, meta: Meta) -> str:
    if not re.search(r"\d|^(yes|no)$", gold, re.IGNORECASE):
        raise BadGold("is not a number, nor yes or no. Correct it.")
    if re.search(r"\d", gold) and not (_ONE_NUMBER.fullmatch(gold) and read_number(gold).number):
        raise BadGold("is not one number. Write it as 1234.5 or 1,234.5, with or without a unit.")
    return gold


KIND = AnswerKind(
    metrics=("accuracy",),
    scorer=_scorer,
    baselines=answering_alike,
    check_gold=_check_gold,
    max_new_tokens=256,
)
