"""Says what each mention of a label is, by the words around it."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from itertools import pairwise

from touchstone_eval.extract import wording
from touchstone_eval.extract.mentions import Mention
from touchstone_eval.extract.question import Asking
from touchstone_eval.extract.wording import CLOSERS, OPENERS, REACH

_OPENING = re.compile(
    rf"(?:[{OPENERS}.,:!?。•-]|1[.)]|(?:option|choice|assistant|sure|well|ok(?:ay)?)\b|选项|好的)*"
)
# As in "Yes it does", "DOVISH The bank..." and "B 流动资产". A digit or an "A" needs more than the others.
_UNPUNCTUATED = re.compile(
    rf"\D\D§(?i:[{CLOSERS}]*(?:(?:it|the|this|there|that|i)\b|[这该此]))|§ [\u4e00-\u9fff]"
    r"|\d§ [A-Z][a-z]|^(?!\d|A§)[^§]+§['\"]? [A-Z\d$]"
)
_HEADING_BEFORE = re.compile(
    r"(?:^|\n|[.;。:] ?) ?((?:[-•+]|\d{1,2}[.)、])? ?(?:option |choice |选项)?)[(\['\"]?\Z"
)
_HEADING_AFTER = re.compile(r"['\"]? ?(选?项|[.):、,(\]\n—–-]|$)")
_EXPLANATION = re.compile(
    rf"(?:^|\n|[.。] ?){wording.EXPLANATION}|\bother (?:options|choices)|其[他余]选项|\bwhy\b"
)
_TICKED = re.compile(r"[ :?—–-]+(?:(yes|是|[✓✔✅√])|no|否|[✗✘❌×])(?: ?(?:$|[\n.,;。(—–-]))")
_OWN_SENTENCE = re.compile(rf"(?:\n|[.。!] ?|[^\d]:\s|(?:{wording.WRONG_WORDS})误?[,;])[{OPENERS}]*\Z")
_I_CANNOT = re.compile(
    r"[,.] (?:sorry|i\b(?:'m| am)? (?:sorry|unable|can ?not|can'?t|won't|do not know|don't know))"
)
_LINE_START = re.compile(r"\n[ (]*\Z")
_CHINESE = re.compile(r"[\u4e00-\u9fff]")


class Force(IntEnum):
    REJECTED = 0  # "not positive", "A is wrong"
    NONE = 1  # A letter without a cue, a question.
    CONCEDED = 2  # "despite a good income"
    MENTIONED = 3
    LISTED = 4  # One heading of several, each for another label.
    SUPPOSED = 5  # "if rates rose, the answer would be A"
    IMPLIED = 6  # "so C", "it is positive."
    VERDICT = 7  # "the sentiment is positive"
    OPENING = 8
    EXPLICIT = 9  # "the answer is"


@dataclass
class Claim:
    """A mention with what surrounds it, and the force that the first rule to fit gives it."""

    mention: Mention
    # The mention as it is written, the text since the previous one, its sentence so far, and what follows.
    word: str
    lead: str
    sentence: str
    after: str
    opens: bool
    asking: Asking
    force: Force = Force.NONE
    rule: str = "only label left"

    @property
    def closed(self) -> bool:
        return bool(wording.CLAUSE_END_AFTER.match(self.after))

    @property
    def digit(self) -> bool:
        return not self.mention.named and self.word[0].isdigit()

    @property
    def cued(self) -> bool:
        return not self.opens and bool(wording.EXPLICIT_BEFORE.search(self.lead))

    @property
    def affirmed(self) -> bool:
        return bool(wording.AFFIRMED_AFTER.match(self.after))

    @property
    def ends_verdict(self) -> bool:
        named_for = self.mention.named and self.after.startswith(" for ")
        return self.closed or bool(named_for and wording.CONCLUSION.search(self.lead))


def _questioned(c: Claim) -> object:
    return wording.QUESTIONED_AFTER.match(c.after) or wording.QUESTIONED_BEFORE.search(c.sentence)


def _cued(c: Claim) -> object:
    return c.cued and (c.closed or not c.digit or c.after.startswith((" for ", " meaning", "表示", "代表")))


def _completes_question(c: Claim) -> object:
    """In 不属于的是D the negation is the question's own. 应计入B fills in the question's blank."""
    lead = re.sub(rf"(?:[{OPENERS}:]|选项)+\Z", "", c.lead)
    fills_blank = c.asking.lead_in and lead.endswith(c.asking.lead_in) and c.closed
    negated = not c.asking.false and wording.NEGATED_BEFORE.search(lead.removesuffix(c.asking.lead_in))
    return (fills_blank or (c.asking.false and lead.endswith("的是"))) and not (c.cued or negated)


def _verdict(c: Claim) -> object:
    return (c.closed or c.mention.named) and wording.VERDICT_BEFORE.search(c.lead)


def _loosely_cued(c: Claim) -> object:
    looser = wording.NAME_BEFORE if c.mention.named or _CHINESE.search(c.lead[-3:]) else wording.LETTER_BEFORE
    return c.ends_verdict and (wording.WEAK_BEFORE.search(c.lead) or (not c.digit and looser.search(c.lead)))


def _last_words(c: Claim) -> object:
    last = re.fullmatch(rf"[{CLOSERS}.。!\s]*", c.after) and not (c.digit and c.lead.rstrip().endswith(":"))
    return last and _OWN_SENTENCE.search(c.lead)


def _concludes(c: Claim) -> object:
    stops = re.match(rf"[{CLOSERS}]*(?:$|[\n.。!])", c.after)
    ends = stops if c.mention.named else c.closed and _stands_out(c)
    concluding = wording.CONCLUSION.search(min(c.lead, c.sentence, key=len))
    return ends and len(c.mention.labels) == 1 and concluding and not _supposed(c)


def _stands_out(c: Claim) -> object:
    """In Chinese text a Latin capital is an option, as it is in brackets or after the word "option"."""
    bracketed = c.lead.endswith(("(", "[", "【")) and c.after.startswith((")", "]", "】")) and not c.digit
    foreign = (
        c.word[0].isupper()
        and _CHINESE.search(c.lead[-5:] + c.after[:4])
        and not re.search(r"[=+×]", c.lead[-2:] + c.after[:2])
    )
    return c.mention.named or bracketed or foreign or wording.TAG_BEFORE.search(c.lead[-16:])


def _supposed(c: Claim) -> object:
    """The condition comes first, or follows a "would": "it would be positive if sales had grown"."""
    follows = "would" in c.sentence and wording.SUPPOSED_AFTER.match(c.after)
    return follows or wording.SUPPOSED_BEFORE.search(c.sentence)


def _conceded(c: Claim) -> object:
    return _stands_out(c) and (
        wording.CONCEDED_BEFORE.search(c.sentence) or (_supposed(c) and not c.mention.named)
    )


# The first that fits decides. In "Answer: C - incorrect pricing", what follows is the option's own text.
_RULES: tuple[tuple[str, Force, Callable[[Claim], object]], ...] = (
    ("questioned", Force.NONE, _questioned),
    ("completes the question", Force.IMPLIED, _completes_question),
    ("negated", Force.REJECTED, lambda c: not c.opens and wording.NEGATED_BEFORE.search(c.lead[-80:])),
    ("refused", Force.NONE, lambda c: c.word.lower() == "no" and _I_CANNOT.match(c.after)),
    ("stated", Force.EXPLICIT, lambda c: wording.CHOSEN_AFTER.match(c.after) or (c.closed and c.cued)),
    ("opens the reply", Force.OPENING, lambda c: c.opens and c.closed),
    ("called false", Force.IMPLIED, lambda c: c.asking.false and wording.FALSE_AFTER.match(c.after)),
    ("rejected", Force.REJECTED, lambda c: wording.REJECTED_AFTER.match(c.after)),
    ("stated", Force.EXPLICIT, _cued),
    ("called true", Force.CONCEDED, lambda c: c.asking.false and c.affirmed),
    ("opens the reply", Force.OPENING, lambda c: c.opens and c.force is Force.OPENING),
    ("verdict", Force.VERDICT, _verdict),
    ("stated", Force.EXPLICIT, lambda c: c.affirmed and wording.ONLY_BEFORE.search(c.lead)),
    ("called true", Force.IMPLIED, lambda c: c.affirmed),
    ("stated", Force.EXPLICIT, lambda c: c.ends_verdict and wording.DISTANT_CUE_BEFORE.search(c.lead)),
    ("ends the reply", Force.VERDICT, _last_words),
    ("conclusion", Force.IMPLIED, lambda c: _loosely_cued(c) or _concludes(c)),
    ("conceded", Force.CONCEDED, _conceded),
    ("only label left", Force.MENTIONED, _stands_out),
)  # fmt: skip


def weigh(mentions: list[Mention], text: str, lower: str, asking: Asking) -> list[Claim]:
    claims: list[Claim] = []
    for mention in mentions:
        start, end = mention.start, mention.end
        lead = lower[max(claims[-1].mention.end if claims else 0, start - REACH) : start]
        opens = not claims and start < REACH and bool(_OPENING.fullmatch(lead))
        sentence, after = wording.sentence_before(lower, start), lower[end : end + REACH]
        claim = Claim(mention, text[start:end], lead, sentence, after, opens, asking)
        if opens and _UNPUNCTUATED.search(f"{claim.word}§{text[end : end + 12]}"):
            claim.force = Force.OPENING
        fitting = ((rule, force) for rule, force, fits in _RULES if fits(claim))
        claim.rule, claim.force = next(fitting, (claim.rule, Force.NONE))
        if claim.force >= Force.IMPLIED and _supposed(claim):
            claim.force = Force.SUPPOSED
        claims.append(claim)
    _weigh_headings(claims, text, lower)
    return claims


def _weigh_headings(claims: list[Claim], text: str, lower: str) -> None:
    """In a walk through several labels, a heading is an answer only if the text under it says so."""
    styles = [_heading_style(claim.mention, text, lower) for claim in claims]
    bounds = pairwise([*(claim.mention.start for claim in claims), len(text)])
    judged = [
        _judgement(lower[claim.mention.end : end], claim.asking.false) if style else Force.NONE
        for claim, style, (_, end) in zip(claims, styles, bounds, strict=True)
    ]
    listed = _listed([claim.mention for claim in claims], styles, judged, lower)
    heading, item_end = None, 0
    for index, claim in enumerate(claims):
        mention = claim.mention
        if index in listed:
            heading = mention.labels
            item = lower[mention.end : mention.end + 8 * REACH]
            item_end = mention.end + len(item.partition("\n\n" if item[:1] == "\n" else "\n")[0])
            corrects = claim.force >= Force.IMPLIED and wording.CORRECTION.search(claim.lead)
            if not (corrects or wording.CHOSEN_AFTER.match(claim.after)):
                claim.force, claim.rule = judged[index], "judged in a list"
        elif (
            heading == mention.labels
            and mention.start <= item_end
            and Force.IMPLIED <= claim.force < Force.EXPLICIT
        ):
            # "NEUTRAL: the sentence is neutral" only fills in its item.
            if mention.named or not wording.CONCLUSION.search(claim.sentence):
                claim.force = Force.MENTIONED
        elif (
            styles[index] and claim.force is Force.NONE and not claim.digit and _LINE_START.search(claim.lead)
        ):
            claim.force = Force.MENTIONED


def _heading_style(mention: Mention, text: str, lower: str) -> tuple[str, str] | None:
    """What stands before and after a label that heads a line or an item."""
    start, after = mention.start, _HEADING_AFTER.match(lower[mention.end : mention.end + 5])
    before = _HEADING_BEFORE.search(lower, max(0, start - 16), start)
    if not after or len(mention.labels) > 1 or (before and before[0].startswith(":")):
        return None
    if before:
        return re.sub(r"\d| ", "", before[1]), after[1] or "\n"
    inline = re.match(r"\s[A-Z](?:[.)] ?|、)\S", text[start - 1 : start + 4])
    in_name = re.search(r"\b[A-Z][a-z]+ $", text[max(0, start - 20) : start])
    return ("", after[1]) if inline and not in_name else None


def _judgement(item: str, asks_false: bool) -> Force:
    """What the text under a heading says of it."""
    item = item[: 4 * REACH].partition("\n\n")[0]
    if ticked := _TICKED.match(item):
        return Force.IMPLIED if ticked[1] else Force.REJECTED
    true = False if wording.WRONG.search(item) else True if wording.RIGHT.search(item) else None
    return Force.LISTED if true is None else Force.IMPLIED if true != asks_false else Force.REJECTED


def _listed(
    mentions: list[Mention], styles: list[tuple[str, str] | None], judged: list[Force], lower: str
) -> set[int]:
    """The headings of a walk through several labels. An answer that the walk follows is not one."""
    listed: set[int] = set()
    for style in set(filter(None, styles)):
        first, *others = (index for index, each in enumerate(styles) if each == style)
        labels = [mentions[index].labels for index in (first, *others)]
        if len(set(labels)) == 1:
            continue
        repeated = labels.count(labels[0]) == 2 and len(set(labels)) == len(others) > 2
        # A walk through letters goes in their order, and has no heading in the middle.
        between = lower[mentions[first].end : mentions[others[0]].start]
        apart = not mentions[first].named and (
            min(labels[0]) > min(labels[1]) > "9" or _EXPLANATION.search(between)
        )
        answered = repeated or apart or all(judged[index] is Force.REJECTED for index in others)
        listed.update(
            others if first == 0 and judged[0] is not Force.REJECTED and answered else [first, *others]
        )
    return listed
