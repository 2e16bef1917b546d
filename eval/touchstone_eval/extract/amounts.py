"""Finds every number in a lower-cased reply, and says what each is."""

import re
from dataclasses import dataclass
from decimal import Decimal
from enum import Enum, auto

from touchstone_eval.extract.question import POWERS, YEAR
from touchstone_eval.extract.wording import HEDGE

_CODES = "usd|eur|gbp|rmb|cny|jpy|chf|aud|cad|hkd|sgd|nzd|inr|krw|sek|nok|dkk|brl|mxn|zar|rub|twd|rs\\.?"
_CURRENCY = rf"(?:(?:(?<![a-z])(?:us|hk|[acs]))?[$€£¥₹₩]|(?<![a-z])(?:{_CODES})) ?"
_DIGITS = r"(?:\d{1,3}(?:(?:,\d{3}){1,12}|(?: \d{3}){2,12})(?!\d)|\d{1,40})(?:\.\d{1,40})?"
_PERCENT = r" ?(?:%|percent(?:age points?)?\b|per cent\b|pct\b)"
_NUMBER = re.compile(
    # A sign, a currency and an accountant's opening bracket.
    r"(?P<minus>(?<![a-z\d)%.-])[-−–‐‑]|(?<![\d)%] )(?:− |(?<=[=≈] )- |\b(?:negative|minus) )|负)?"
    rf"(?P<currency>{_CURRENCY})?"
    rf"(?:(?P<bracket>\((?=[^()]{{1,30}}\))) ?(?:{_CURRENCY})?|(?P<inner>(?<=[$€£¥])[-−–]))?"
    # The digits, unless they are inside a word, with a power of ten or as a fraction.
    r"(?P<hundredths>百分之)?(?(currency)|(?<![a-z\d_^])(?<!\d\.)(?<![a-z]{2}[-/]))"
    rf"(?:(?P<whole>\d{{1,6}}) (?=\d\d?[/⁄]\d\d?\b))?(?P<digits>{_DIGITS}|(?<![\w.)])\.\d{{1,40}})"
    rf"(?:(?:e| ?[×x] ?10 ?\^ ?)(?P<exponent>[-−+]?\d\d?)\b|[/⁄](?P<divisor>(?=[\d.,]*[1-9]){_DIGITS}))?"
    # A scale, and the rest of a number such as 3亿5000万.
    r"(?!\d)(?P<scale> ?(?:(?:thousand|million|billion|trillion)s?|bn|mn|mm|(?<=\d)[kmb])\b"
    r"| ?[百千]?[万亿]亿?|千(?=元))?(?:(?<=[万亿])(?P<rest>\d{1,4})(?P<rest_scale>[百千]?万?))?"
    # A percent sign, the closing bracket, a minus that trails, and the ":1" of a ratio.
    rf"(?P<percent>{_PERCENT})?(?(bracket) ?\)(?P<outside>{_PERCENT}| (?:thousand|million|billion)\b)?)"
    r"(?P<trailing>-\Z)?(?:(?::|(?<=\.\d\d) to )1\b(?![.,]\d))?"
)
_SHORT_SCALES = {"k": 3, "m": 6, "mm": 6, "mn": 6, "b": 9, "bn": 9}
_SCALE_WORD = re.compile("|".join(POWERS))

_MONTH = (
    r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(?:uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?\b"
)
_ENDS = r"(?![\d%]|[.,]\d| ?(?:percent|thousand|million|billion|[万亿]))"
# Dates, the numbers of forms, notes and list items, and numbers that only describe something.
_LABEL = re.compile(
    rf"\b{_MONTH}\.? \d\d?{_ENDS}|\b\d\d? {_MONTH}|\b\d{{1,4}}([-/])\d\d?\1\d{{1,4}}\b|\d\d? ?"
    rf"(?:[月日位]|季度)"
    r"|(?:\b(?:form|note|item|page|pp?\.|exhibit|table|section|step|figure|part|schedule|row|column|chapter|tier"
    rf"|level|year|quarter|option|asc|ifrs|topic|s&p|fiscal)s? #?|第|附注|表|步骤)\d+(?:-\d+)?{_ENDS}"
    r"|\b\d+(?:-[a-z]|(?:st|nd|rd|th| decimals?| year)\b|\(k\))|(?<![$.\d])(?<![:=] )(?<!is )\b\dm\b"
    r"|\b(?:over|for|the|past|last|next) \d\d? (?:year|month|week|quarter)s"
    r"|^ ?\(?\d\d?(?:[.)] ?|、)(?=[^\s\d=×+/-])(?!million|billion|thousand)",
    re.M,
)
_REMARKS = re.compile(r"\n(?:\w+ )?(?:caveat|note|source)s?:?\s*?(?:\n(?:[-•]|\d\.).*)+")
_HEDGE = rf"(?:{HEDGE}|an?)"
# What introduces an amount as the thing that a sentence says.
LINKED = re.compile(
    rf"(?:^|\n|\b(?:is|was|are|were|be|equals?|get|gives(?: us)?|total(?:l?ed|s))|[=≈:|是为达])"
    rf"(?: ?{_HEDGE})* ?\Z"
)
_NEGATED = re.compile(rf"(?:\bnot|n't|rather than|instead of|不是|而非)(?: {_HEDGE})? ?\Z")
_COMPARED = re.compile(
    r"(?:\b(?:from|than|versus|vs\.?|compared (?:to|with)|out of|above|below|every|each|per|between)"
    rf"|[从由比]|低于|高于)(?: {_HEDGE})? ?\Z"
)
_RANGE = re.compile(r"[^\d,;]{0,30}(?:\d{4} )?(?:\bto|\band|[至到]) ?")
_OPERATOR = r"(?:[+×/÷^]|(?<![a-z])x(?![a-z])|[-−–](?![a-z])|divided by|multiplied by|plus|minus)"
_OPERAND_AFTER = re.compile(rf"(?!x\Z)[ )]*{_OPERATOR}[ (]*(?:[-$\d]|\Z)")
_OPERAND_BEFORE = re.compile(rf"[\d)%n] ?{_OPERATOR}[ (]*\Z")
_FALL = (
    r"(?:\b(?:decreas|declin|f[ae]ll|drop|down\b|reduc|lower|lost|(?:a|net) loss\b|shr[aiu]nk|outflow"
    r"|deficit)"
    r"|下[降跌滑]|减少|降低|亏损)"
)
_FELL_BEFORE = re.compile(rf"{_FALL}(?:(?!increas|r[io]se|grew|[;。]|\. )[^\n])*\Z")
_FELL_AFTER = re.compile(rf"(?: \w+)?[ (]*(?:, (?:which is |indicating )?an? |的)?{_FALL}")


class Role(Enum):
    AMOUNT = auto()
    YEAR = auto()
    LABEL = auto()  # "Form 10-K", "January 30", "2." in a list
    NEGATED = auto()
    OPERAND = auto()  # "60.94 - 35.8"
    ASIDE = auto()  # In brackets, or in a list of caveats.
    COMPARED = auto()  # "up from 0.4"


@dataclass(frozen=True)
class Amount:
    # As written: 94 for "94 million", whose `power` is 6.
    value: Decimal
    power: int
    percent: bool
    money: bool
    start: int
    end: int
    role: Role
    # "Fell by 9.7%" stands for either sign.
    fell: bool

    def __str__(self) -> str:
        return f"{self.value:f}{'%' if self.percent else ''}"


def find_amounts(lower: str) -> list[Amount]:
    labels, remarks = (
        {place for found in pattern.finditer(lower) for place in range(*found.span())}
        for pattern in (_LABEL, _REMARKS)
    )
    amounts: list[Amount] = []
    for match in _NUMBER.finditer(lower):
        start, end = match.span()
        before, after = lower[max(0, start - 80) : start], lower[end : end + 40]
        linked = bool(LINKED.search(before[-40:]))
        # Accountants' brackets stand where an amount is due. Others hold an aside.
        bracketed = match["bracket"] and (linked or match["currency"] or before.endswith((" of ", " by ")))
        negative = match["minus"] or match["inner"] or bracketed or (match["trailing"] and linked)
        value, power = _value(match)
        ranged = any(a.role is Role.COMPARED and _RANGE.fullmatch(lower, a.end, start) for a in amounts[-3:])
        # "= 2000" and "there are 2000 shares" tell an amount, where "Answer: 2019 revenue" does not.
        told = linked and not re.match(
            r" ?年|'s|[,:(]| \(" if before.rstrip()[-1:] not in ":\n" else r" ?[^\s.]", after
        )
        roles = {
            Role.LABEL: match.start("digits") in labels,
            Role.YEAR: YEAR.fullmatch(match[0].strip("(–)"))
            and not (told or (ranged and not before.endswith("and "))),
            Role.NEGATED: _NEGATED.search(before[-30:]),
            Role.ASIDE: (match["bracket"] and not bracketed)
            or start in remarks
            or before.rfind("(") > max(map(before.rfind, ")\n")),
            Role.OPERAND: _OPERAND_AFTER.match(after) or _OPERAND_BEFORE.search(before[-24:]),
            Role.COMPARED: ranged or _COMPARED.search(before[-30:]),
        }
        role = next((role for role, holds in roles.items() if holds), Role.AMOUNT)
        percent = bool(
            match["percent"] or match["hundredths"] or re.search("%|percent", match["outside"] or "")
        )
        fell = bool(_FELL_BEFORE.search(before) or _FELL_AFTER.match(after))
        value, money = value.copy_negate() if negative else value, bool(match["currency"] or power)
        amounts.append(Amount(value, power, percent, money, start, end, role, fell))
    return amounts


def _power(scale: str | None) -> int:
    scale = (scale or "").strip()
    return _SHORT_SCALES.get(scale) or sum(POWERS[word] for word in _SCALE_WORD.findall(scale))


def _value(match: re.Match[str]) -> tuple[Decimal, int]:
    digits, divisor = (re.sub("[, ]", "", match[name] or "") for name in ("digits", "divisor"))
    value = Decimal(f"{digits}e{(match['exponent'] or '0').replace('−', '-')}")
    power = _power(match["scale"] or match["outside"])
    if divisor:
        # A fraction is exact, so it gets more decimals than any gold answer has.
        value = Decimal(f"{int(match['whole'] or 0) + value / Decimal(divisor):.12f}")
    if match["rest"]:
        value += Decimal(match["rest"]).scaleb(_power(match["rest_scale"]) - power)
    return value, power
