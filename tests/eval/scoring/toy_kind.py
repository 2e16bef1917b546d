"""A kind of answer that the product lacks: a date, in any wording that holds it as year, month and day."""

import re

from touchstone_eval.kinds.baselines import answering_alike
from touchstone_eval.kinds.record import AnswerKind, BadGold, Scorer, right_or_wrong


def _date(text):
    found = re.search(r"(\d{4})\D(\d\d?)\D(\d\d?)", text)
    return found and "{}-{:0>2}-{:0>2}".format(*found.groups())


def _check_gold(task, gold, meta):
    if not _date(gold):
        raise BadGold("is not a date. Correct it.")
    return _date(gold)


def _mark(text, row):
    return right_or_wrong(_date(text), _date(text) == row.gold, row.gold)


KIND = AnswerKind(
    metrics=("accuracy",),
    scorer=lambda answered: Scorer(_mark, {"accuracy": "share of dates that are right"}),
    baselines=answering_alike,
    check_gold=_check_gold,
    max_new_tokens=12,
)
