"""Weighs one mention of a label by the words around it."""

import re
from collections import Counter
from dataclasses import dataclass
from enum import IntEnum

from touchstone_eval.extract import wording
from touchstone_eval.extract.mentions import Mention
from touchstone_eval.extract.wording import CLOSERS, OPENERS, REACH

_BULLET = r"(?:[-•+]|\d{1,2}[.)、])"
_OPENING = re.compile(
    rf"(?:[{OPENERS}.,:!?。•-]|1[.)]|(?:option|choice|assistant|sure|well|ok(?:ay)?)\b|选项|好的)*"
)
_OPENING_AFTER = re.compile(rf"[{CLOSERS}]*(?:(?:it|the|this|there|that|i)\b|[这该此])")
_HEADING_BEFORE = re.compile(rf"(?:^|\n|[.;。:] ?) ?({_BULLET}? ?(?:option |choice |选项)?)[(\['\"]?\Z")
_HEADING_AFTER = re.compile(r"['\"]? ?(选?项|[.):、,(\]\n—–-]|$)")
_LETTERED_ITEM = re.compile(r"(?<=\s)[A-Z](?:[.)] ?|、)\S")
_CAPITALISED_BEFORE = re.compile(r"\b[A-Z][a-z]+ $")
_EXPLANATION = re.compile(
    rf"(?:^|\n|[.。] ?){wording.EXPLANATION}|\bother (?:options|choices)|其[他余]选项|\bwhy\b"
)
# An option's own text may hold such words too: "the right to vote", 错报风险.
_WRONG, _RIGHT = (
    re.compile(
        rf"(?:{words})(?:误|的|题意| ?(?:answer|choice|option))?"
        r"(?: ?(?:$|[\n.,;:!。()—–-])| (?:because|as|since)\b)"
    )
    for words in (wording.WRONG_WORDS, wording.RIGHT_WORDS)
)
_TICKED = re.compile(r"[ :?—–-]+(?:(yes|是|[✓✔✅√])|no|否|[✗✘❌×])(?: ?(?:$|[\n.,;。(—–-]))")
_FULL_STOP = re.compile(rf"[{CLOSERS}]*(?:$|[\n.。!])")
_OWN_LINE = re.compile(r"\n[ (]*\Z")
_OWN_SENTENCE = re.compile(rf"(?:\n|[.。!] ?|[^\d]:\s|(?:{wording.WRONG_WORDS})误?[,;])[{OPENERS}]*\Z")
_NOTHING_MORE = re.compile(rf"[{CLOSERS}.。!\s]*")
_NO_I_CANNOT = re.compile(
    r"no[,.] (?:sorry|i\b(?:'m| am)? (?:sorry|unable|can ?not|can'?t|won't|do not know|don't know))"
)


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


@dataclass(frozen=True)
class Claim:
    labels: frozenset[str]
    force: Force
    start: int
    # The text since the previous mention, and the sentence up to this one.
    lead: str
    sentence: str


def weigh(mentions: list[Mention], text: str, lower: str) -> list[Claim]:
    if not mentions:
        return []
    styles = [_heading_style(mention, text, lower) for mention in mentions]
    ends = [mention.start for mention in mentions[1:]] + [len(text)]
    judged = [
        _judgement(lower[mention.end : end]) if style else Force.NONE
        for mention, style, end in zip(mentions, styles, ends, strict=True)
    ]
    listed = _listed(mentions, styles, judged, lower)
    claims, previous_end = [], 0
    heading: Mention | None = None
    item_end = "\n"
    for index, mention in enumerate(mentions):
        lead = lower[max(previous_end, mention.start - REACH) : mention.start]
        sentence = wording.sentence_before(lower, mention.start)
        force = _force(mention, text, lower, lead, sentence, first=index == 0)
        if item_end in lower[previous_end : mention.start]:
            heading = None
        if index in listed:
            heading, item_end = mention, "\n\n" if lower.startswith("\n", mention.end) else "\n"
            chosen = wording.CHOSEN_AFTER.match(lower[mention.end : mention.end + REACH])
            if not (chosen or (force >= Force.IMPLIED and wording.CORRECTION.search(lead))):
                force = judged[index]
        elif heading and heading.labels == mention.labels and Force.IMPLIED <= force < Force.EXPLICIT:
            # "NEUTRAL: the sentence is neutral" only fills in its item.
            force = force if wording.CONCLUSION.search(sentence) and not mention.named else Force.MENTIONED
        elif (
            styles[index]
            and force is Force.NONE
            and lower[mention.start].isalpha()
            and _OWN_LINE.search(lead)
        ):
            force = Force.MENTIONED
        claims.append(Claim(mention.labels, force, mention.start, lead, sentence))
        previous_end = mention.end
    return claims


def _force(mention: Mention, text: str, lower: str, lead: str, sentence: str, *, first: bool) -> Force:
    after = lower[mention.end : mention.end + REACH]
    if wording.QUESTIONED_AFTER.match(after):
        return Force.NONE
    opens = first and mention.start < REACH and _OPENING.fullmatch(lead)
    if not opens and wording.NEGATED_BEFORE.search(lead[-80:]):
        return Force.REJECTED
    if not opens and wording.QUESTIONED_BEFORE.search(sentence):
        return Force.NONE
    force = _stated(mention, text, lead, after, opens=bool(opens))
    if force is Force.OPENING and _NO_I_CANNOT.match(lower, mention.start):
        return Force.NONE
    if force is not None:
        return Force.SUPPOSED if force > Force.REJECTED and _supposed(sentence, after) else force
    concludes = (
        mention.named and len(mention.labels) == 1 and wording.CONCLUSION.search(min(lead, sentence, key=len))
    )
    if concludes and _FULL_STOP.match(after) and not _supposed(sentence, after):
        return Force.IMPLIED
    bracketed = (
        lead.endswith(("(", "[", "【"))
        and after.startswith((")", "]", "】"))
        and not text[mention.start].isdigit()
    )
    if not (
        mention.named
        or bracketed
        or wording.TAG_BEFORE.search(lead[-16:])
        or after.startswith(("项", "选项"))
    ):
        return Force.NONE
    return Force.CONCEDED if wording.CONCEDED_BEFORE.search(sentence) else Force.MENTIONED


def _supposed(sentence: str, after: str) -> bool:
    """The condition comes first, or follows a "would": "it would be positive if sales had grown"."""
    return bool(
        wording.SUPPOSED_BEFORE.search(sentence)
        or ("would" in sentence and wording.SUPPOSED_AFTER.match(after))
    )


def _stated(mention: Mention, text: str, lead: str, after: str, *, opens: bool) -> Force | None:
    if wording.CHOSEN_AFTER.match(after):
        return Force.EXPLICIT
    closed = wording.CLAUSE_END_AFTER.match(after)
    # In "Answer: C - incorrect pricing", what follows is the option's text and not a judgement of it.
    explicit = not opens and wording.EXPLICIT_BEFORE.search(lead)
    if wording.REJECTED_AFTER.match(after) and not ((explicit or opens) and closed):
        return Force.REJECTED
    digit = not mention.named and text[mention.start].isdigit()
    if explicit and (closed or not digit or after.startswith((" for ", " meaning", "表示", "代表"))):
        return Force.EXPLICIT
    if opens and (closed or _opens_without_punctuation(mention, text, after)):
        return Force.OPENING
    if (closed or mention.named) and wording.VERDICT_BEFORE.search(lead):
        return Force.VERDICT
    if wording.AFFIRMED_AFTER.match(after):
        return (
            Force.EXPLICIT
            if re.search(r"(?:\bonly|只有|仅)(?: option|选项)? ?\(?\Z", lead)
            else Force.IMPLIED
        )
    if not (closed or (mention.named and after.startswith(" for ") and wording.CONCLUSION.search(lead))):
        return None
    if wording.DISTANT_CUE_BEFORE.search(lead):
        return Force.EXPLICIT
    last = _NOTHING_MORE.fullmatch(after)
    if last and _OWN_SENTENCE.search(lead) and not (digit and lead.rstrip().endswith(":")):
        return Force.VERDICT
    looser = wording.NAME_BEFORE if mention.named else wording.LETTER_BEFORE
    cued = wording.WEAK_BEFORE.search(lead) or (not digit and looser.search(lead))
    return Force.IMPLIED if cued else None


def _opens_without_punctuation(mention: Mention, text: str, after: str) -> bool:
    """As in "DOVISH The bank...", "Yes it does" and "B 流动资产"."""
    if text[mention.start].isdigit():
        return bool(re.match(r" (?:[A-Z][a-z]|[\u4e00-\u9fff])", text[mention.end : mention.end + 3]))
    if mention.named and _OPENING_AFTER.match(after):
        return True
    article = text[mention.start : mention.end] == "A"
    following = text[mention.end : mention.end + 3]
    return bool(re.match(r" [\u4e00-\u9fff]" if article else r"['\"]? [A-Z\d$\u4e00-\u9fff]", following))


def _heading_style(mention: Mention, text: str, lower: str) -> tuple[str, str] | None:
    """What stands before and after a label that heads a line or an item."""
    after = _HEADING_AFTER.match(lower[mention.end : mention.end + 5])
    if not after or len(mention.labels) > 1:
        return None
    before = _HEADING_BEFORE.search(lower, max(0, mention.start - 16), mention.start)
    if before and not (lower[before.start()] == ":" if before[0] else False):
        return re.sub(r"\d| ", "", before[1]), after[1] or "\n"
    inline = _LETTERED_ITEM.match(text, mention.start)
    if inline and not _CAPITALISED_BEFORE.search(text[max(0, mention.start - 20) : mention.start]):
        return ("", after[1]) if not (before and before[0].startswith(":")) else None
    return None


def _judgement(item: str) -> Force:
    """What the text under a heading says of it."""
    item = item[: 4 * REACH].partition("\n\n")[0]
    if ticked := _TICKED.match(item):
        return Force.IMPLIED if ticked[1] else Force.REJECTED
    if _WRONG.search(item):
        return Force.REJECTED
    return Force.IMPLIED if _RIGHT.search(item) else Force.LISTED


def _listed(
    mentions: list[Mention], styles: list[tuple[str, str] | None], judged: list[Force], lower: str
) -> set[int]:
    """The headings of a walk through several labels, none of which is an answer for being there."""
    headings: dict[tuple[str, str], list[int]] = {}
    for index, style in enumerate(styles):
        if style:
            headings.setdefault(style, []).append(index)
    listed: set[int] = set()
    for first, *others in headings.values():
        times = Counter(mentions[index].labels for index in (first, *others))
        if len(times) == 1:
            continue
        listed.update(others)
        between = lower[mentions[first].end : mentions[others[0]].start]
        walk_follows_answer = (
            first == 0
            and judged[first] is not Force.REJECTED
            and (
                (times[mentions[first].labels] == 2 and len(times) == len(others) > 2)
                or all(judged[index] is Force.REJECTED for index in others)
                or (not mentions[first].named and _EXPLANATION.search(between))
            )
        )
        if not walk_follows_answer:
            listed.add(first)
    return listed
