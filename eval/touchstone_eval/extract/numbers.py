"""Chooses, among a reply's amounts, the one that it gives as its answer."""

import re
from bisect import bisect_left
from dataclasses import dataclass
from decimal import Decimal
from itertools import pairwise

from touchstone_eval.extract import wording
from touchstone_eval.extract.amounts import LINKED, Amount, Role, find_amounts
from touchstone_eval.extract.cleaning import before_run_on, plain
from touchstone_eval.extract.question import NumberQuestion

_FILL = (
    rf"(?:[\s\"'“\[{{$:=≈~,+]|\((?=[-−]|\$-)|[—–-] |{wording.HEDGE}"
    r"|equal to|therefore|thus|then|actually|either|等于|是|为)*?"
)
# An opening bracket that is never closed says nothing of the sign.
_FILLER = re.compile(rf"{_FILL}\(?")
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
    r"(?<!\binc)(?<!\bco)(?<!\bcorp)(?<!\bu\.s)(?<!\bvs)(?<!\bi\.e)(?<!\be\.g)(?<!\bapprox)[.!?](?=\s)"
    r"|[。!?]|(?<![:=\s]) ?\n"
)
# What follows these is the outcome of what precedes them.
_OUTCOME = re.compile(
    r"[=≈]|, (?:so|thus|and the (?:average|difference))\b|\b(?:therefore|result\w+ in|giv(?:es|ing)|we get"
    r"|yields|equals|leav(?:es|ing)|totall?ing|(?:comes?(?: out)?|rounds|adds? up|sums?) to|arrive at"
    r"|which (?:implies|puts|makes)(?! that))\b|所以|因此|得[到出]|等于"
    r"|, (?:for )?an? (?:\w+ )?(?:total|combined|(?P<change>increase|decrease|change|difference) of)"
)
# A sentence whose amount is worked out from earlier ones.
_DERIVED = re.compile(
    r"\W*(?:finally|(?:convert|round)ed|[\w ]{0,40}\b[mb]illions(?=,)"
    r"|the (?:\w+ )?(?:change|difference|sum|total|average|ratio|percentage))\b"
)
_DATED = re.compile(r" (?:in|for) (?:fy ?|fiscal (?:year )?)?\d{4}\b")
_CONCLUDES = re.compile(
    r"\W*(?:(?:and )?(?:therefore|thus|hence|so)\b|in (?:conclusion|summary)|to summari[sz]e|conclusion"
    r"|综上|因此|所以|故)"
)
# What introduces the way to an answer that has been given.
_WORKING = re.compile(
    r"\W*(?:here(?:'s| is| are)|explanation|calculation|breakdown|steps|to (?:\w+ ){1,2}(?:this|it)\W*[,:]"
    r"|(?:i|we) (?:calculated|found|got) (?:this|it)|计算过程|解析"
    r"|(?:this|it) (?:\w+ ){1,2}(?:calculated|computed|derived|obtained))"
)
# A sentence about the answer, about the way to it, or about what it would be on another basis.
_COMMENT = re.compile(
    rf"{_WORKING.pattern}|\W*(?:(?:this|that|it|these|the (?:information|data)) (?:[a-z]+ ){{0,2}}?(?:mean"
    r"|indicat|suggest|impl|show|includ|exclud|represent|reflect|consist|correspond|compare|comes from"
    rf"|(?:is|was|are|were|can be) (?!{wording.HEDGE}|equ|therefore|thus|then)[a-z])"
    r"|please (?!provide)|note|keep in mind|in other words|source|evidence"
    r"|[\w ]{1,30} (?:means|indicates|suggests|shows) that"
    r"|(?:for|in|by) (?:comparison|contrast|reference|context|example)|(?:ex|in)cluding|together with"
    r"|if\b|where\b|(?:to |double-)?(?:check|verif|confirm)|这(?:意味|表明|说明)|其中|如果|注)"
)
_PLANS = re.compile(r"\b(?:we(?:'ll| will| need| must| first)|let's|follow these)\b")
_LEADING_CLAUSE = re.compile(
    r"\W*(?:(?:so|therefore|thus)\W+)?(?:with|given|since|as|based|using|after|of"
    r"|(?:divid|multiply|add|subtract|round|plugg|substitut)ing)\b.*?, "
)
_LACKS = re.compile(
    r"(?:\bnot|n't) (?:be )?(?:include|provide|contain|available|given|mention|specif|possible|have|find"
    r"|stated|able)|\b(?:(?:sorry|apologi[sz]e), but|missing|insufficient|no (?:\w+ )?(?:information|data)"
    r"|please provide|(?:would|will|we|i) (?:also )?need(?! to\b))\b|(?:未|没有)(?:提供|给出|包含|披露)"
)
_GOES_ON = re.compile(r"[=≈]|\b(?:but|however|so|therefore|assum\w+|using|estimat\w+)\b|但|因此|所以|假设")
_THINKS_ALOUD = re.compile(r"\b(?:let me|let's see|i need to|wait|hmm|okay|alright|maybe)\b")
_DANGLING = re.compile(
    r"(?:[-−+×/÷=≈,:$是为的和]|[({][^)}\n]*"
    r"|\b(?:the|an?|is|was|of|by|to|and|or|so|in|for|from|with|be|minus|plus))\Z"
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
    in_formula = reply.count("$$") % 2 or reply.count("\\[") > reply.count("\\]")
    return _Reply(lower, question).read(cut or bool(in_formula))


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
            amount = next(iter(self._between(cue.end(), cue.end() + wording.REACH)), None)
            if not amount or amount.role is Role.LABEL or wording.SUPPOSED_BEFORE.search(sentence):
                continue
            direct = _FILLER.fullmatch(text, cue.end(), amount.start)
            if not direct or amount.role is not Role.AMOUNT:
                worked = self._pick(cue.end(), self._sentence_end(amount.start if direct else cue.end()))
                alone = amount if direct and self._closed(amount) else None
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
        last_tells = len(texts) - 1 in picks
        picks = {at: pick for at, pick in picks.items() if self._fits(pick)} or picks
        if not picks:
            return None
        at, rule = self._conclusion(texts, picks)
        rest = [text for text in texts[at + 1 :] if not self._comments(text)]
        # Reasoning may doubt itself and go on, so a conclusion or a result outlasts an earlier refusal.
        offset = picks[at].start - spans[at][0]
        refused = wording.refused_until(" ".join([texts[at], *rest])) > offset
        settled = rule in ("conclusion", "stated") or re.search("[=≈]|, so ", texts[at][:offset])
        lacking = not settled and self._lacks_data(texts, at, offset, rule == "opening sentence")
        # Only a comment on the conclusion may be unfinished.
        concluded = rule != "last amount" and at < len(texts) - 1 and not rest
        unfinished = not concluded and (cut or self._breaks_off(texts, at, last_tells))
        return None if refused or lacking or unfinished else (picks[at], rule)

    def _comments(self, sentence: str) -> bool:
        return bool(_COMMENT.match(sentence)) or (
            self.question.is_about_other_years(sentence)
            and not (_CONCLUDES.match(sentence) or _OUTCOME.search(sentence))
        )

    def _lacks_data(self, texts: list[str], at: int, offset: int, opens: bool) -> bool:
        """It says that the data are lacking, and does not go on to answer all the same."""
        aside = self._comments(texts[at])
        later = [text for text in texts[at + 1 :] if aside or not (opens or _COMMENT.match(text))]
        said = "".join([*texts[: at + 1], *later])
        lacks = [found.end() for words in (_LACKS, wording.REFUSAL) for found in words.finditer(said)]
        place = sum(map(len, texts[:at])) + offset
        return bool(lacks) and (aside or not _GOES_ON.search(said, max(lacks), place))

    def _conclusion(self, texts: list[str], picks: dict[int, Amount]) -> tuple[int, str]:
        """Which of the sentences that tell an amount is the conclusion, and by which rule."""
        body = [at for at in picks if not self._comments(texts[at]) or "=" in texts[at]] or list(picks)
        results = [at for at in body if _OUTCOME.search(texts[at]) or _DERIVED.match(texts[at])]
        ending = body[body.index(results[-1]) if results else 0 :]
        # Remarks may follow the result. They have far fewer of the question's words.
        shares = {at: self.question.share_in(texts[at]) for at in ending}
        chosen = max(at for at in ending if shares[at] >= max(shares.values()) - 0.4)
        rule = "last amount" if len(texts) > 1 else "only sentence"
        for at in ending:
            if (cue := _CUE.search(texts[at])) and cue.start() < 25:
                chosen, rule = at, "stated"
            elif _CONCLUDES.match(texts[at]):
                chosen, rule = at, "conclusion"
        opens = rule == "last amount" and self._opens_with(picks[body[0]], texts, body, results)
        return (body[0], "opening sentence") if opens else (chosen, rule)

    def _opens_with(self, amount: Amount, texts: list[str], body: list[int], results: list[int]) -> bool:
        """What follows the first amount is the way to it, or figures that are less to the point."""
        first, after = body[0], "".join(texts[body[0] + 1 : body[0] + 2])
        start = sum(map(len, texts[:first]))
        told = sum(each.role is Role.AMOUNT for each in self._between(start, start + len(texts[first])))
        if first > 2 or told > 1 or _PLANS.search(texts[first]):
            return False
        lead = self.question.share_in(texts[first]) - self.question.share_in(texts[body[-1]])
        if _WORKING.match(after):
            # An amount that is calculated with later on is only a step.
            later = self._between(amount.end, len(self.text))
            return lead >= 0 and amount.value not in (a.value for a in later if a.role is Role.OPERAND)
        worked_on = any(at != first and not _COMMENT.match(texts[at]) for at in results)
        return not worked_on and (lead > 0.25 or bool(_COMMENT.match(after) and "if" not in after[:4]))

    def _breaks_off(self, texts: list[str], at: int, last_tells: bool) -> bool:
        """It ends in the middle of a sum, a phrase or its thoughts."""
        last, thinking = texts[-1].rstrip(), len(_THINKS_ALOUD.findall(self.text)) > 2
        if re.search(r"[.!。][\"')]?\Z", last) and not (thinking and self.amounts[-1].role is Role.OPERAND):
            vague = self.question.words and self.question.share_in(texts[at]) < 0.3
            goes_on = not last_tells and re.match(r"\W*(?:now|next|then)\b", last) and _PLANS.search(last)
            return bool(goes_on) or (thinking and (bool(vague) or any(map(_THINKS_ALOUD.search, texts[at:]))))
        # Its other sentences have full stops, and the last has neither one nor an amount.
        stopped = (
            len(texts) > 2 and any(text.endswith((".", "。")) for text in texts) and not _COMMENT.match(last)
        )
        unfinished = not last_tells and (stopped or self.amounts[-1].role is Role.OPERAND)
        unfinished = unfinished or (stopped and bool(re.search(r", (?:and|while|but) \D*\Z", last)))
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
        words = _OUTCOME.finditer(self.text, start, found[-1].start)
        outcome = max((word.end() for word in words if self.question.change or not word["change"]), default=0)
        clause = _LEADING_CLAUSE.match(self.text, start, end)
        for test in (
            lambda amount: amount.start >= outcome,
            lambda amount: not self._of_another_year(amount),
            lambda amount: not clause or amount.start >= clause.end(),
            lambda amount: self.question.percent and amount.percent,
            self._fits,
            lambda amount: LINKED.search(self.text[max(0, amount.start - 40) : amount.start]),
            lambda amount: self.question.power and re.search("[$€£]", self.text[amount.start : amount.end]),
        ):
            found = [amount for amount in found if test(amount)] or found
        return found[0]

    def _fits(self, amount: Amount) -> bool:
        """A ratio is no sum of money, and an amount in a named unit is no percentage."""
        asked = self.question
        return not (asked.ratio if amount.money else amount.percent and asked.power and not asked.percent)

    def _of_another_year(self, amount: Amount) -> bool:
        dated = _DATED.match(self.text, amount.end)
        return bool(dated and self.question.is_about_other_years(dated[0]))

    def _restated(self, amount: Amount) -> tuple[Amount, ...]:
        """ "0.145 or 14.5%" says one thing twice. "5 or 6" and a list choose nothing."""
        at = bisect_left(self._starts, amount.start)
        forms = [amount]
        for left, right in pairwise(self.amounts[max(0, at - 1) : at + 2]):
            other = right if left is amount else left
            joined = _JOINER.fullmatch(self.text, left.end, right.start)
            if joined and other.role in (Role.AMOUNT, Role.ASIDE):
                listed = self._closed(right) or re.match(r" \W?\d", self.text[right.end : right.end + 3])
                if _same(amount, other):
                    forms.append(other)
                elif other.role is Role.AMOUNT and other.percent == amount.percent and listed:
                    return ()
        return tuple(forms)


def _same(one: Amount, other: Amount) -> bool:
    """Whether one is the other, rounded or in another unit."""
    a, b = (amount.value.scaleb(amount.power - 2 * amount.percent) for amount in (one, other))
    return 2 * abs(a - b) <= Decimal(1).scaleb(max(int(value.as_tuple().exponent) for value in (a, b)))
