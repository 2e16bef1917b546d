"""Finds where a reply names labels, and joins neighbours such as "Rise (1)" or "A, B or C" into one."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from touchstone_eval.extract import wording
from touchstone_eval.extract.cleaning import plain
from touchstone_eval.extract.wording import CLOSERS, OPENERS, REACH

_ALNUM = "0-9a-zà-öø-ɏ"
_GAP = re.compile(r"[\s_/-]+")
# Ordinary words, which like a bare letter or digit are a label only after a cue.
_EVERYDAY_NAMES = {"up", "down"}

_STARTS = rf"(?:^|[.!?:\n。])[{OPENERS}-]*"
# Where a label's spelling is part of something else. The label stands between the two § marks.
_HOMONYM = re.compile(
    # A digit in a number, a date or a count.
    r"(?:\d[.,:/]|[-−+$¥€£#第]|\b[Tt]op ?|\b[Ss]tep )§\d"
    r"|§\d[^§]*§(?:[.,:/-]\d|-[A-Za-z]| ?[%年月日号个条次万亿元倍成股天周季点只家分名位])"
    # A letter in a word or a name, and the article.
    r"|(?i:(?:[a-z]['.&-]|\b[e-z]/|&|\b[ivx]+\()§[a-z]§|§[a-z]§"
    r"(?:[&+]|-[a-z\d]|\.[a-z]\.|股|公司|企业|轮|级|类|产品|银行|项目))"
    rf"|(?:§a§ (?=[\"'$]?[A-Za-z\d])|{_STARTS}§A§ (?=[\"'$]?[a-z\d]))"
    r"(?!(?i:is|isn|and|or|nor|because|since|as|seems|looks|would|was|has|does|fits|but|vs|[b-e])\b)"
    # "No. 1", "no-one" and "no price".
    r"|[a-z] (?<!\bis )§No§\. ?\d|§(?i:no)§-\w|(?:§[Nn]o§ (?=[\"'$]?[A-Za-z\d])|§NO§ (?=[a-z\d]))"
    r"(?!(?i:it|the|this|that|there|i|because|since|as|is|or|and|nor|yes|no|but|based|given)\b)"
)
_JOINER = re.compile(
    rf"(?:[{OPENERS}{CLOSERS},;、/|&:=+•—–-]|\b(?:or|and|nor|to|vs\.?|versus|maybe|perhaps|possibly|even|an?"
    r"|option|choice|for|means)\b"
    r"|表示|代表|或者?[是选]?|还是选?|以及|[和与及到至]|也?有?可能是?|也许|选?项|\d[.)](?= ))*"
)
_CONJUNCTION = re.compile(r"\b(?:or|and|nor)\b|[或和与及、/]|还是|可能")
_EITHER = re.compile(r"\b(?:or|maybe|perhaps|possibly)\b|或|还是|可能|也许")
_LISTED_AFTER = re.compile(rf"[{CLOSERS}]*(?:$|[\n.。,;、/|?!(:]|or\b|and\b|[或和与及]|还是|因为|because)")
_VERB_AFTER = re.compile(r" (?:is|was|would|does|has)\b|选?项|[是不错有]")
# An option's own text, between its letter and the next of a list.
_OPTION_TEXT = re.compile(r"[.、:)][^\n。;:]{1,80}?(?:[;,、和]|;? ?\n|。\n| and )[ (-]*")


@dataclass(frozen=True)
class Mention:
    start: int
    end: int
    labels: frozenset[str]
    # A name stands for its label anywhere. A bare letter or digit needs a cue.
    named: bool
    # "A or C" leaves the choice open, where "A and C" gives both.
    either: bool = False


def _spelling(name: str) -> str:
    return _GAP.sub(" ", name) if name[0].isalpha() else name


def _pattern(name: str) -> str:
    left, right = (re.match(f"[{_ALNUM}]", name[end]) for end in (0, -1))
    body = r"[ _/-]{1,3}".join(map(re.escape, name.split(" ")))
    return (f"(?<![{_ALNUM}])" if left else "") + body + (f"(?![{_ALNUM}])" if right else "")


class MentionFinder:
    def __init__(self, names: Mapping[str, Sequence[str]]) -> None:
        """`names` has every wording of each label."""
        spelt = ((wording.lowered(plain(name)), label) for label in names for name in names[label])
        self.label_of = {_spelling(name): label for name, label in spelt if name}
        patterns = [_pattern(name) for name in sorted(self.label_of, key=len, reverse=True)]
        if letters := "".join(name for name in self.label_of if re.fullmatch("[a-z]", name)):
            patterns.append(f"(?<![{_ALNUM}])[{letters}]{{2,}}(?![{_ALNUM}])")
        self._any = re.compile("|".join(patterns) or "(?!)")

    def find(self, text: str, lower: str) -> list[Mention]:
        singles = list(self._singles(text, lower))
        runs: list[list[Mention]] = []
        for mention, following in zip(singles, [*singles[1:], None], strict=False):
            if runs and _continues(runs[-1], mention, following, lower):
                runs[-1].append(mention)
            else:
                runs.append([mention])
        return [_joined(part, lower) for run in runs for part in _split_statement(run, lower)]

    def _singles(self, text: str, lower: str) -> Iterator[Mention]:
        for match in self._any.finditer(lower):
            name, (start, end) = _spelling(match[0]), match.span()
            named = len(name) > 1 and not name.isdigit() and name not in _EVERYDAY_NAMES
            if name not in self.label_of:
                # "ABD" is three options, where "bad" and "CAD" are words.
                in_order = list(name) == sorted(set(name))
                if in_order and text[start:end].isupper() and not text.startswith("公司", end):
                    yield Mention(start, end, frozenset(self.label_of[letter] for letter in name), False)
            elif (named and name != "no" and not name[0].isdigit()) or not _is_homonym(text, start, end):
                yield Mention(start, end, frozenset([self.label_of[name]]), named)


def _is_homonym(text: str, start: int, end: int) -> bool:
    before, name = text[max(0, start - 8) : start], text[start:end]
    if _HOMONYM.search(f"{before}§{name}§{text[end : end + 12]}"):
        return True
    if not (
        name.isdigit() and re.match(r"[.)、] ?\S", text[end : end + 3]) and re.search(rf"{_STARTS}\Z", before)
    ):
        return False
    # A list's number has a neighbour.
    number, item, reach = int(name), r"(?:^|[\s。;:(]){}[.)、] ?[^\d\s]", 10 * REACH
    follows = number > 0 and re.search(item.format(number + 1), text[end : end + reach])
    return bool(
        follows or (number > 1 and re.search(item.format(number - 1), text[max(0, start - reach) : start]))
    )


def _continues(run: list[Mention], mention: Mention, following: Mention | None, lower: str) -> bool:
    gap, listed = lower[run[-1].end : mention.start], _LISTED_AFTER.match(lower, mention.end)
    rest = lower[mention.end : mention.end + REACH].partition("\n")[0]
    if _next_option(run, mention, lower):
        return True
    if len(gap) > 24:
        return False
    if gap.rstrip() in (".", "。"):
        # "Not hawkish or dovish. Neutral." is no list: the negation ends with its sentence.
        negated = wording.NEGATED_BEFORE.search(_before(run, lower))
        return bool(re.match(rf"[{CLOSERS}]*(?:$|[.。])", rest)) and not negated
    earlier = _joined(run[-4:], lower).labels
    if not _JOINER.fullmatch(gap) or (":" in gap and len(earlier) > 1):
        return False
    if "\n" in gap:
        # The next line belongs to the list only if it holds nothing else.
        return not rest.strip(" .。,;)]'\"")
    if "," in gap and mention.labels < earlier and not listed:
        return False  # "Between A and C, C is better."
    # "Positive, negative words are absent" goes on with a sentence, where "A B C" goes on with the list.
    goes_on = len(run) > 1 or (following and _JOINER.fullmatch(lower[mention.end : following.start][:25]))
    return bool(listed or goes_on or _CONJUNCTION.search(gap) or mention.labels == run[-1].labels)


def _next_option(run: list[Mention], mention: Mention, lower: str) -> bool:
    """After a cue, options in order, each with its text and none with a judgement, are one list."""
    last, end = run[-1], mention.end
    in_order = not mention.named and min(mention.labels) > max(last.labels)
    if not (in_order and _OPTION_TEXT.fullmatch(lower, last.end, mention.start)):
        return False
    items = lower[last.end : end] + re.split("[\n。]", lower[end : end + REACH])[0]
    cued = wording.EXPLICIT_BEFORE.search(_before(run, lower))
    return bool(cued and lower[last.end] == lower[end : end + 1] and not wording.WRONG.search(items))


def _before(run: list[Mention], lower: str) -> str:
    return lower[max(0, run[0].start - REACH) : run[0].start]


def _split_statement(run: list[Mention], lower: str) -> list[list[Mention]]:
    """In "the answer is B, A and C are wrong" and "not positive, negative", the comma ends a statement."""
    if len(run) == 1 or not re.fullmatch(
        r"\W*[,;.。\n]\W*(?:option |选项)?", lower[run[0].end : run[1].start]
    ):
        return [run]
    before, after = _before(run, lower), lower[run[-1].end : run[-1].end + REACH]
    goes_on = wording.REJECTED_AFTER.match(after) or _VERB_AFTER.match(after)
    negated = len(run) == 2 and wording.NEGATED_BEFORE.search(before)
    ends = negated or (goes_on and wording.EXPLICIT_BEFORE.search(before))
    return [run[:1], run[1:]] if ends else [run]


def _joined(run: list[Mention], lower: str) -> Mention:
    labels, start, end = frozenset().union(*(mention.labels for mention in run)), run[0].start, run[-1].end
    either = len(labels) > 1 and bool(_EITHER.search(lower, max(start, end - 12), end))
    return Mention(start, end, labels, any(mention.named for mention in run), either)
