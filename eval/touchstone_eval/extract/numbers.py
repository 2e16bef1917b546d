"""Reads the number that a reply gives, and decides whether it is the gold one."""

import re
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction

from touchstone_eval.extract import wording
from touchstone_eval.extract.cleaning import before_run_on, plain
from touchstone_eval.extract.wording import REACH

_CURRENCY = r"(?:(?:us|hk)?[$€£¥]|(?<![a-z])(?:usd|eur|gbp|rmb|cny)) ?"
_NUMBER = re.compile(
    rf"(?P<sign>(?<![\w)%.-])[-−–‐‑]|(?<=[\u4e00-\u9fff])[-−]|− |(?<![\d%] )\b(?:negative|minus) |负)?"
    rf"(?:(?P<currency>{_CURRENCY})(?P<inner_sign>[-−–]|\((?=[\d., ]{{1,30}}\)) ?)?|(?<![a-z\d])(?<!\d\.))"
    r"(?P<digits>(?:\d{1,3}(?:,\d{3}){1,12}(?!\d)|\d{1,40})(?:\.\d{1,40})?|(?<![\w.)])\.\d{1,40})"
    r"(?:(?P<exponent>e[-+]?\d{1,2}\b)|(?<![\d/]/\d)(?<![\d/]/\d\d)/(?P<divisor>[1-9]\d{0,11})(?![/\d]|[.,]\d))?"
    r"(?!\d)(?P<percent> ?(?:%|percent\b|per cent\b|pct\b))?"
)
_UNIT = (
    r"(?: ?(?:thousand|million|billion|trillion|dollar|usd|share|time|year|[kmb]|bn|mm)s?\b"
    r"|x\b|[万亿元倍])*+"
)
_FILL = (
    rf"(?:[{wording.OPENERS}:=≈~,+]|[—–-] |(?:approximately|approx\.?|about|around|roughly|nearly|exactly"
    r"|equal to|therefore|thus|indeed|then|simply|just|actually|either|an? (?:increase|total|gain) of)"
    r"|大?约[为是]?|等于|是|为)*+"
)
_CUE = re.compile(rf"{wording.ANSWER_CUE}|(?:\bfinal |^the |^)result(?:{wording.IS}|:)|(?:最终|^)结果[是为:]")
_FILLER = re.compile(_FILL)
_CORRECTED = re.compile(
    rf"(?:{wording.CORRECTION.pattern})(?:[ ,:.!—–-]|no\b|actually\b)*+"
    rf"(?:(?:it|that){wording.IS}|应该?[是为]|[是为])?{_FILL}\Z"
)
_CLAUSE_END = re.compile(
    rf"{_UNIT}[{wording.CLOSERS}]*(?:$|\n|[.,;](?!\d)|[。!(]|[—–-] [a-z]|because\b|since\b)"
)
_WORKING = re.compile(rf"{_UNIT}[ )]*+(?:[-−–+×x/÷^=≈][-−$ (]*+[\d.][\d.,%]*+{_UNIT}[ )]*+)*?[=≈] ?")
_ALTERNATIVE = re.compile(rf"{_UNIT}(?:,? ?(?:or|或者?|to|and) ?|, )")
_NEGATED = re.compile(r"(?:\bnot|n't|rather than|instead of|不是|而非) ?\Z")
_MONTH = (
    r"\b(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(?:uary|ruary|ch|il|e|y|ust|tember|ober|ember)?\.?"
)
_YEAR = r"(?:19|20)\d\d(?![\d%]|[.,]\d| (?:million|billion|thousand))"
_DATES = re.compile(
    rf"(?:\b(?:in|for|during|since|from|between|year|fiscal|end of|as of)|{_MONTH}(?: \d\d?,?)?) {_YEAR}"
    rf"(?: ?(?:to|and|through|[-–]) ?{_YEAR})?|(?<!\d){_YEAR} ?年(?:\d\d?月)?(?:\d\d?日)?"
)
_WORKING_IN_BRACKETS = re.compile(r"(?<=[\d%a-z]) \((?=[^()=≈]{0,60}\d ?[-−+×/÷] ?\$?\d)[^()=≈]{1,80}\)")
_CUE_OPENS = len("therefore, the correct ") + 1
_CONTRASTED = re.compile(r"(?:,| \() ?(?:(?:up|down) from|compared (?:to|with)|versus|vs\.?) [^;\n]{1,40}")
# A fraction has no precision of its own, so it is given that of FinQA's gold answers.
_FRACTION_DECIMALS = 5


@dataclass(frozen=True)
class Number:
    value: Decimal
    percent: bool
    start: int
    end: int

    def __str__(self) -> str:
        return f"{self.value:f}{'%' if self.percent else ''}"

    def equals(self, gold: "Number") -> bool:
        """`14.5%` stands for 0.145 or for 14.5, as the data has both. A bare 14.5 stands only for itself."""
        mine = [self.value, self.value.scaleb(-2)] if self.percent else [self.value]
        golds = [gold.value, gold.value.scaleb(-2)] if gold.percent and not self.percent else [gold.value]
        if gold.percent and self.percent:
            mine = [self.value]
        return any(_agree(value, target) for value in mine for target in golds)


@dataclass(frozen=True)
class NumberReading:
    number: Number | None
    stated: bool = False


def _agree(value: Decimal, gold: Decimal) -> bool:
    distance = abs(Fraction(value) - Fraction(gold))
    _, digits, exponent = value.as_tuple()
    if distance == 0 or len(digits) < 2:
        return distance == 0
    return (value < 0) == (gold < 0) and 2 * distance <= Fraction(10) ** int(exponent)


def _number(match: re.Match[str]) -> Number:
    sign = "-" if match["sign"] or match["inner_sign"] else ""
    value = Decimal(sign + match["digits"].replace(",", "") + (match["exponent"] or ""))
    if match["divisor"]:
        value = Decimal(f"{value / int(match['divisor']):.{_FRACTION_DECIMALS}f}")
    return Number(value, bool(match["percent"]), *match.span())


def read_number(reply: str) -> NumberReading:
    """The stated answer, else the last number."""
    lower = wording.lowered(plain(reply))
    first_part = before_run_on(lower)
    stated = (_stated(first_part) if first_part else None) or _stated(lower)
    if stated:
        return stated
    matches = _not_negated(lower, 0, len(lower))
    if not matches:
        return NumberReading(None)
    last = _number(matches[-1])
    # Reasoning may doubt itself and go on, so only a refusal in the number's own sentence or later counts.
    closing = wording.sentence_before(lower, last.start) + lower[last.start :]
    refused = wording.refused_until(closing) > len(closing) - len(lower) + last.start
    return NumberReading(None if refused else last)


def _stated(lower: str) -> NumberReading | None:
    best = _opening(lower)
    for cue in _CUE.finditer(lower):
        start = _FILLER.match(lower, cue.end(), cue.end() + REACH).end()  # type: ignore[union-attr]
        # The filler takes a currency mark, which may carry the sign, as in "$(3.2)".
        mark = lower.rfind("$", cue.end(), start)
        match = (_NUMBER.match(lower, mark) if mark >= 0 else None) or _NUMBER.match(lower, start)
        number = (
            _worked_out(_number(match), lower)
            if match
            else _in_sentence(lower, start, wording.sentence_end(lower, start))
        )
        sentence = wording.sentence_before(lower, cue.start())
        if number is None or wording.NEGATED_BEFORE.search(sentence[-40:].removesuffix("the ")):
            continue
        # A number further on in the sentence counts only if the sentence opens with the cue.
        direct = match is not None or sentence.strip() in ("", "final")
        if (direct or (best is None and len(sentence) < _CUE_OPENS)) and not wording.SUPPOSED_BEFORE.search(
            sentence
        ):
            best = number
    if best is None:
        return None
    for match in _NUMBER.finditer(lower, best.end):
        if match.start() > best.end + 2 * REACH:
            break
        lead = lower[max(best.end, match.start() - 40) : match.start()]
        if _CLAUSE_END.match(lower, match.end()) and _CORRECTED.search(lead):
            best = _number(match)
    return NumberReading(None if _has_alternative(best, lower) else best, stated=True)


def _opening(lower: str) -> Number | None:
    """A number that opens the reply on its own, unless it numbers a list or is a year."""
    match = _NUMBER.match(lower, len(lower) - len(lower.lstrip("\"'([≈~ ")))
    if not match or not _CLAUSE_END.match(lower, match.end()):
        return None
    numbering = re.match(rf"\(?1[.)] *[^\s\d]|{_YEAR}(?:,| ?\()", lower)
    return None if numbering or re.match(r", \d", lower[match.end() : match.end() + 3]) else _number(match)


def _worked_out(number: Number, lower: str) -> Number:
    """The result, where `number` only begins a sum such as "60.94 - 35.8 = 25.14"."""
    while working := _WORKING.match(lower, number.end, number.end + REACH):
        match = _NUMBER.match(lower, working.end() + lower.startswith("(", working.end()))
        if not match:
            break
        number = _number(match)
    return number


def _has_alternative(number: Number, lower: str) -> bool:
    """ "5 or 6" chooses nothing, where "0.145 or 14.5%" says one thing twice."""
    joiner = _ALTERNATIVE.match(lower, number.end)
    match = _NUMBER.match(lower, joiner.end()) if joiner else None
    if not match or not _CLAUSE_END.match(lower, match.end()):
        return False
    other = _number(match)
    rescaled = any(
        a.value.scaleb(power) == b.value for a, b in ((number, other), (other, number)) for power in (3, 6, 9)
    )
    return not (rescaled or other.equals(number) or number.equals(other))


def _not_negated(lower: str, start: int, end: int) -> list[re.Match[str]]:
    return [
        match
        for match in _NUMBER.finditer(lower, start, end)
        if not _NEGATED.search(lower, max(0, match.start() - 12), match.start())
    ]


def _in_sentence(lower: str, start: int, end: int) -> Number | None:
    """The number in an answer that is stated as a sentence: its last, but for a date, sum or comparison."""
    matches = _not_negated(lower, start, end)
    if not matches:
        return None
    begins = matches[-1].start() - len(wording.sentence_before(lower, matches[-1].start()))
    asides = [
        aside.span()
        for kind in (_DATES, _WORKING_IN_BRACKETS, _CONTRASTED)
        for aside in kind.finditer(lower, begins, end)
    ]
    for match in reversed(matches):
        if match.start() < begins:
            break
        if not any(first <= match.start("digits") < last for first, last in asides):
            return _number(match)
    return _number(matches[-1])
