"""Chooses, among a reply's amounts, the one that it gives as its answer."""

import re
from bisect import bisect_left
from dataclasses import dataclass
from decimal import Decimal
from itertools import pairwise

from touchstone_eval.extract import wording
from touchstone_eval.extract.amounts import LINKED, Amount, Role, find_amounts
from touchstone_eval.extract.cleaning import before_run_on, plain
from touchstone_eval.extract.question import NumberQuestion, words_in

_FILL = (
    r"(?:[\s\"'“\[{$:=≈~,+]|\((?=[-−]|\$-)|[—–-] |approximately|approx\.?|about|around|roughly|nearly"
    r"|exactly|equal to|therefore|thus|then|just|actually|either|大?约|等于|是|为)*?"
)
_FILLER = re.compile(_FILL)
_CUE = re.compile(
    rf"(?<!find the )(?<!get the )(?:{wording.ANSWER_CUE})|(?:\bfinal |^the |^)result(?:{wording.IS}|:)"
    r"|(?:最终|^)结果[是为:]|(?<=\n)a:"
)
_CORRECTED = re.compile(
    rf"(?:{wording.CORRECTION.pattern})(?:[ ,:.!—–-]|no\b|actually\b)*+"
    rf"(?:(?:it|that){wording.IS}|应该?)?{_FILL}\Z"
)
_UNIT = r"(?: ?(?:dollar|usd|share|time|year|day|x)s?\b|美?元|倍)*+"
_CLOSED = re.compile(rf"{_UNIT}[{wording.CLOSERS}]*(?:$|\n|[.,;。!(]|[—–-] [a-z]|because\b|since\b)")
_JOINER = re.compile(rf"{_UNIT}(?:[\s,;、(]|\b(?:or|and|to|about|approximately)\b|或者?|[和即])*+")
_SENTENCE_END = re.compile(
    r"(?<!\binc)(?<!\bco)(?<!\bcorp)(?<!\bu\.s)(?<!\bvs)[.!?](?=\s)|[。!?]|(?<![:=\s]) ?\n"
)
# What follows these is the outcome of what precedes them.
_OUTCOME = re.compile(
    r"[=≈]|, (?:so|thus)\b|\b(?:therefore|result\w+ in|giv(?:es|ing)|we get|yields|equals|comes? (?:out )?to"
    r"|rounds to)\b|, (?:for )?an? (?:\w+ )?(?:total|increase|decrease|change|difference) of"
    r"|所以|因此|得[到出]|等于"
)
_CONCLUDES = re.compile(
    r"\W*(?:(?:and )?(?:therefore|thus|hence|so)\b|in (?:conclusion|summary)|to summari[sz]e|conclusion"
    r"|综上|因此|所以|故)"
)
# A sentence about the answer, or about the way to it.
_COMMENT = re.compile(
    r"\W*(?:(?:this|that|it|these|the (?:information|data)) (?:[a-z]+ ){0,2}?(?:mean|indicat|suggest|impl"
    r"|show|includ|represent|reflect|consist|comes from|(?:is|was|are|were|can be) (?:calc|comput|deriv|found"
    r"|based|obtain|tak|report|list|stat|on|in|an? |up|down))|(?:i|we) (?:calculated|found|got) (?:this|it)"
    r"|(?:please )?(?:note|keep in mind)|(?:for|in|by) (?:comparison|contrast|reference|context|example)"
    r"|if\b|where\b|here(?:'s| is| are)|(?:to |double-)?(?:check|verif|confirm)|explanation|calculation"
    r"|source|这(?:意味|表明|说明)|其中|如果|注|计算过程|解析)"
)
_LEADING_CLAUSE = re.compile(
    r"\W*(?:(?:so|therefore|thus)\W+)?(?:with|given|since|as|based|using|after|of"
    r"|(?:divid|multiply|add|subtract|round|plugg|substitut)ing)\b.*?, "
)
_LACKS = re.compile(
    r"(?:\bnot|n't) (?:be )?(?:include|provide|contain|available|given|mention|specif|possible|have)"
    r"|\b(?:sorry|missing|please provide|(?:would|will|we|i) (?:also )?need(?! to))\b"
    r"|(?:未|没有)(?:提供|给出|包含|披露)"
)
_THINKS_ALOUD = re.compile(r"\b(?:let me|let's see|i need to|wait|hmm)\b")
_DANGLING = re.compile(
    r"(?:[-−+×/÷=≈,:($]|\b(?:the|an?|is|was|of|by|to|and|or|so|in|for|from|with|be|minus|plus)|[是为的和])\Z"
)


@dataclass(frozen=True)
class NumberReading:
    # The answer, followed by its restatements, as in "0.145, or 14.5%". Empty if there is none.
    amounts: tuple[Amount, ...] = ()
    rule: str | None = None
    stated: bool = False

    @property
    def number(self) -> Amount | None:
        return self.amounts[0] if self.amounts else None


def read_number(reply: str, question: NumberQuestion | None = None, cut: bool = False) -> NumberReading:
    """The stated answer, else the amount in the conclusion. `cut` says that the reply hit its limit."""
    lower, question = wording.lowered(plain(reply)), question or NumberQuestion()
    if first_part := before_run_on(lower):
        reading = _Reply(first_part, question).read(cut=False)
        if reading.number and reading.rule != "last amount":
            return reading
    return _Reply(lower, question).read(cut)


class _Reply:
    def __init__(self, lower: str, question: NumberQuestion) -> None:
        self.text, self.question, self.amounts = lower, question, find_amounts(lower)
        self._starts = [amount.start for amount in self.amounts]

    def read(self, cut: bool) -> NumberReading:
        if not self.amounts:
            return NumberReading()
        amount, rule = self._stated() or self._inferred(cut) or (None, None)
        amounts = self._restated(amount) if amount else ()
        return NumberReading(amounts, rule if amounts else None, rule in ("stated", "alone", "corrected"))

    def _between(self, start: int, end: int) -> list[Amount]:
        return self.amounts[bisect_left(self._starts, start) : bisect_left(self._starts, end)]

    def _closed(self, amount: Amount) -> bool:
        return bool(_CLOSED.match(self.text, amount.end))

    def _sentence_end(self, start: int) -> int:
        end = _SENTENCE_END.search(self.text, start, start + 1000)
        return end.end() if end else min(len(self.text), start + 1000)

    def _stated(self) -> tuple[Amount, str] | None:
        """The last amount that follows a cue or a correction, or else one that opens the reply on its own."""
        text, first, best = self.text, self.amounts[0], None
        opens = _FILLER.fullmatch(text, 0, first.start) and self._closed(first)
        if opens and first.role not in (Role.LABEL, Role.OPERAND, Role.YEAR):
            best = first, "alone"
        for cue in _CUE.finditer(text):
            sentence = wording.sentence_before(text, cue.start())
            following = self._between(cue.end(), cue.end() + wording.REACH)
            if not following or following[0].role is Role.LABEL or wording.SUPPOSED_BEFORE.search(sentence):
                continue
            amount: Amount | None = following[0]
            direct = _FILLER.fullmatch(text, cue.end(), following[0].start)
            if not direct or following[0].role is not Role.AMOUNT:
                worked = self._pick(
                    cue.end(), self._sentence_end(following[0].start if direct else cue.end())
                )
                alone = following[0] if direct and self._closed(following[0]) else None
                amount = (worked or alone) if direct or sentence.strip() == "final" else None
            best = (amount, "stated") if amount else best
        for later in self._between(best[0].end, best[0].end + 2 * wording.REACH) if best else ():
            if self._closed(later) and _CORRECTED.search(text[max(0, later.start - 40) : later.start]):
                best = later, "corrected"
        return best

    def _inferred(self, cut: bool) -> tuple[Amount, str] | None:
        bounds = [0, *(end.end() for end in _SENTENCE_END.finditer(self.text)), len(self.text)]
        spans = [span for span in pairwise(bounds) if re.search(r"\w", self.text[slice(*span)])]
        texts = [self.text[start:end] for start, end in spans]
        picks = {at: pick for at, span in enumerate(spans) if (pick := self._pick(*span))}
        picks = picks or {at: pick for at, span in enumerate(spans) if (pick := self._pick(*span, weak=True))}
        if not picks:
            return None
        at, rule = self._conclusion(texts, list(picks))
        rest = [text for text in texts[at + 1 :] if not _COMMENT.match(text)]
        # Reasoning may doubt itself and go on, so a conclusion or a result outlasts an earlier refusal.
        refused = wording.refused_until(" ".join([texts[at], *rest])) > picks[at].start - spans[at][0]
        settled = rule not in ("last amount", "only sentence") or re.search("[=≈]|, so ", texts[at])
        lacking = not settled and (
            wording.refused_until(self.text) > picks[at].start or any(map(_LACKS.search, [texts[at], *rest]))
        )
        # Only a comment on the conclusion may be unfinished.
        concluded = rule != "last amount" and at < len(texts) - 1 and not rest
        unfinished = not concluded and (cut or self._breaks_off(texts, at, len(texts) - 1 in picks))
        return None if refused or lacking or unfinished else (picks[at], rule)

    def _conclusion(self, texts: list[str], telling: list[int]) -> tuple[int, str]:
        """Which of the sentences that tell an amount is the conclusion, and by which rule."""
        body = [at for at in telling if not _COMMENT.match(texts[at]) or "=" in texts[at]] or telling
        results = [at for at in body if _OUTCOME.search(texts[at])]
        for at in reversed(body[body.index(results[-1]) if results else 0 :]):
            if (cue := _CUE.search(texts[at])) and cue.start() < 25:
                return at, "stated"
            if _CONCLUDES.match(texts[at]):
                return at, "conclusion"
        if len(texts) == 1:
            return 0, "only sentence"
        told = sum(amount.role is Role.AMOUNT for amount in self._between(0, len(texts[0])))
        explained = _COMMENT.match(texts[1]) and "if" not in texts[1][:4]
        answers = told == 1 and (
            explained or self._restates(texts[0]) > 3 * self._restates(texts[body[-1]]) + 0.1
        )
        if body[0] == 0 and answers and all(at == 0 or _COMMENT.match(texts[at]) for at in results):
            return 0, "opening sentence"
        return body[-1], "last amount"

    def _restates(self, sentence: str) -> float:
        """The share of the question's words that a sentence has."""
        return (
            len(words_in(sentence) & self.question.words) / len(self.question.words)
            if self.question.words
            else 1
        )

    def _breaks_off(self, texts: list[str], at: int, last_tells: bool) -> bool:
        """It ends in the middle of a sum, a phrase or its thoughts."""
        last, thinking = texts[-1].rstrip(), len(_THINKS_ALOUD.findall(self.text)) > 2
        if re.search(r"[.!。][\"')]?\Z", last):
            return thinking and (
                self._restates(texts[at]) < 0.3 or any(map(_THINKS_ALOUD.search, texts[at:]))
            )
        # Its other sentences have full stops, and the last has neither one nor an amount.
        stopped = (
            len(texts) > 2 and any(text.endswith((".", "。")) for text in texts) and not _COMMENT.match(last)
        )
        unfinished = not last_tells and (stopped or self.amounts[-1].role is Role.OPERAND)
        return thinking or unfinished or bool(_DANGLING.search(self.text[-40:].removesuffix("---")))

    def _pick(self, start: int, end: int, weak: bool = False) -> Amount | None:
        """A sentence's amount. Each test narrows the candidates, unless it would leave none."""
        found = self._between(start, end)
        if self.question.year and (years := [amount for amount in found if amount.role is Role.YEAR]):
            return years[-1] if self._closed(years[-1]) else years[0]
        roles = (Role.COMPARED, Role.ASIDE) if weak else (Role.AMOUNT,)
        found = [amount for amount in found if amount.role in roles]
        if not found or self.text[start:end].rstrip().endswith("?"):
            return None
        if weak:
            return found[-1]
        outcome = max(
            (word.end() for word in _OUTCOME.finditer(self.text, start, found[-1].start)), default=start
        )
        clause = _LEADING_CLAUSE.match(self.text, start, end)
        for test in (
            lambda amount: amount.start >= outcome,
            lambda amount: not clause or amount.start >= clause.end(),
            lambda amount: self.question.percent and amount.percent,
            lambda amount: LINKED.search(self.text[max(0, amount.start - 40) : amount.start]),
        ):
            found = [amount for amount in found if test(amount)] or found
        return found[0]

    def _restated(self, amount: Amount) -> tuple[Amount, ...]:
        """ "0.145 or 14.5%" says one thing twice. "5 or 6" and a list choose nothing."""
        at = bisect_left(self._starts, amount.start)
        forms = [amount]
        for left, right in pairwise(self.amounts[max(0, at - 1) : at + 2]):
            other = right if left is amount else left
            if other.role in (Role.AMOUNT, Role.ASIDE) and _JOINER.fullmatch(
                self.text, left.end, right.start
            ):
                listed = self._closed(right) or re.match(r" \W?\d", self.text[right.end : right.end + 3])
                if _same(amount, other):
                    forms.append(other)
                elif other.role is Role.AMOUNT and other.percent == amount.percent and listed:
                    return ()
        return tuple(forms)


def _same(one: Amount, other: Amount) -> bool:
    """Whether one is the other, rounded or in another unit."""
    values = [amount.value.scaleb(amount.power - 2 * amount.percent) for amount in (one, other)]
    return 2 * abs(values[0] - values[1]) <= Decimal(1).scaleb(
        max(int(v.as_tuple().exponent) for v in values)
    )
