"""A number, or a yes or no to a question about numbers."""

import re
from decimal import Decimal
from fractions import Fraction
from functools import cache

from touchstone_eval.extract.amounts import Amount, find_amounts
from touchstone_eval.extract.claims import Force
from touchstone_eval.extract.cleaning import plain
from touchstone_eval.extract.labels import LabelReader
from touchstone_eval.extract.numbers import read_number
from touchstone_eval.extract.question import NumberQuestion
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


def _scorer(answered: Answered) -> Scorer:
    task, yes_no = answered.task, LabelReader.of(_YES_NO)
    number_in, question_in = cache(read_number), cache(NumberQuestion.of)

    def mark(text: str, row: Reply) -> Mark:
        question, text = question_in(row.input or row.prompt), text.removeprefix(row.prompt) or text
        reading, choice = number_in(text, question, row.reply_cut and text == row.reply), yes_no.read(text)
        word = None if reading.stated and choice.force < Force.EXPLICIT else choice.label
        number = None if word and choice.force is Force.EXPLICIT and not reading.stated else reading.number
        gold = number_in(row.gold).number
        gold_word = None if gold else yes_no.read(row.gold).label
        if not (gold or gold_word):
            raise UnreadableGold(row, "a number, yes or no")
        wanted = gold_word or _shown(gold)
        # "Yes, it rose 5%" answers a question of either sort, and a reader knows which one was asked.
        if number and (gold or not word):
            right = gold is not None and any(_matches(form, gold, question, task) for form in reading.amounts)
            vote = str(number.value.scaleb(-2 * number.percent).normalize())
            return right_or_wrong(
                _shown(number), right, wanted, rule=reading.rule, inferred=not reading.stated, vote=vote
            )
        word = None if gold and choice.force < Force.OPENING else word
        more = {"rule": choice.rule, "inferred": not choice.stated} if word else {}
        return right_or_wrong(word, word == wanted, wanted, **more)

    rule = "equal once the finer is rounded to the coarser"
    rule = rule if task.tolerance is None else f"within {task.tolerance:g} of the gold answer's size"
    return Scorer(mark, {"accuracy": f"{SHARE_RIGHT}; {rule}"})


def _shown(amount: Amount | None) -> str:
    """Without trailing zeros, so that two files' gold answers 94 and 94.0 are one."""
    return re.sub(r"\.0*(?=%|$)|(\.\d*[1-9])0+(?=%|$)", r"\1", str(amount))


def _matches(said: Amount, gold: Amount, question: NumberQuestion, task: Task) -> bool:
    """Whether any value that the reply stands for agrees with one that the gold answer stands for."""
    if (said.percent and gold.power) or (said.power and gold.percent):
        return False
    wanted = gold.value
    if task.gold_decimals is not None and not (gold.percent or gold.power):
        wanted = Decimal(f"{wanted:.{max(task.gold_decimals, -_exponent(wanted))}f}")
    elif gold.money and not gold.power and (said.power or question.power):
        wanted = _without_padding(wanted)
    if said.power and gold.power:
        pairs = [(said.value.scaleb(said.power), wanted.scaleb(gold.power))]
    else:
        powers = {0, said.power, said.power - question.power}
        pairs = [(said.value.scaleb(power), wanted) for power in powers]
        pairs.append((said.value, wanted.scaleb(gold.power)))
    if gold.percent and not said.percent:
        pairs.append((said.value, wanted.scaleb(-2)))
    elif not gold.percent and (said.percent or (question.percent and not said.power)):
        # As a share it must not be rounded to a whole number: 60% is not 1.
        share = wanted if _exponent(wanted) < 0 else Decimal(f"{wanted:.2f}")
        pairs.append((said.value.scaleb(-2), share))
    if said.fell or gold.fell:
        pairs = [(value.copy_abs(), target.copy_abs()) for value, target in pairs]
    return any(_agree(value, target, task.tolerance) for value, target in pairs)


def _without_padding(money: Decimal) -> Decimal:
    """A currency format pads millions with cents that they lack: $382.00 for 381.6. Two digits stay."""
    padded = _exponent(money) == -2
    while padded and _exponent(money) < 0 and len(digits := money.as_tuple().digits) > 2 and not digits[-1]:
        money = Decimal(f"{money:f}"[:-1])
    return money


def _exponent(value: Decimal) -> int:
    return int(value.as_tuple().exponent)


def _agree(value: Decimal, gold: Decimal, tolerance: float | None) -> bool:
    distance = abs(Fraction(value) - Fraction(gold))
    if tolerance is not None:
        return distance <= Fraction(str(tolerance)) * abs(Fraction(gold))
    coarser = _exponent(value) > _exponent(gold)
    if distance == 0 or gold == 0 or (coarser and len(value.as_tuple().digits) < 2):
        return distance == 0
    return 2 * distance <= Fraction(10) ** max(_exponent(value), _exponent(gold))


def _check_gold(task: Task, gold: str, meta: Meta) -> str:
    if gold.lower() in _YES_NO:
        return gold
    text = plain(gold).lower()
    amounts = find_amounts(text)
    if not re.search(r"\d", text):
        raise BadGold("is not a number, nor yes or no. Correct it.")
    rest = text[: amounts[0].start] + text[amounts[0].end :] if amounts else text
    if re.search(r"\d", rest) or not read_number(gold).number:
        raise BadGold("is not one number. Write it as 1234.5 or 1,234.5, with or without a unit.")
    return gold


KIND = AnswerKind(
    metrics=("accuracy",),
    scorer=_scorer,
    baselines=answering_alike,
    check_gold=_check_gold,
    keys=("gold_decimals", "tolerance"),
    max_new_tokens=256,
    computable=True,
)
