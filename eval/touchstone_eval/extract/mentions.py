"""Finds where a reply names labels, and joins neighbours such as "Rise (1)" or "A, B or C" into one."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from touchstone_eval.extract import wording
from touchstone_eval.extract.cleaning import plain
from touchstone_eval.extract.wording import CLOSERS, OPENERS, REACH

_ALNUM = "0-9a-zà-öø-ɏ"
_IS_ALNUM = re.compile(f"[{_ALNUM}]")
_GAP = re.compile(r"[\s_/-]+")
# Ordinary words, which like a bare letter or digit are a label only after a cue.
_EVERYDAY_NAMES = {"up", "down"}

_IN_NUMBER_BEFORE = re.compile(r"(?:\d[.,:/]|[-−+$¥€£#第]|\btop ?|\bstep )\Z")
_IN_NUMBER_AFTER = re.compile(r"[.,:/-]\d|-[a-z]| ?[%年月日号个条次万亿元倍成股天周季点只家分名位]")
_IN_WORD_BEFORE = re.compile(r"(?:[a-z]['.&-]|\b[e-z]/|&|\b[ivx]+\()\Z")
_IN_WORD_AFTER = re.compile(r"&|\+|-[a-z\d]|\.[a-z]\.|股|公司|企业|轮|级|类|产品|银行")
_WORD_AFTER = re.compile(r" ([\"'$]?[a-z\d]+)")
_AFTER_OPTION_A = re.compile(
    r"is|isn|and|or|nor|because|since|as|seems|looks|would|was|has|does|fits|but|vs|[b-e]"
)
_AFTER_NO = re.compile(r"it|the|this|that|there|i|because|since|as|is|or|and|nor|yes|no|but|based|given")
_NUMERO = re.compile(r"(?<=[a-z] )(?<!\bis )No\. ?\d")
_STARTS_SENTENCE = re.compile(rf"(?:^|[.!?:\n。])[{OPENERS}-]*\Z")

_JOINER = re.compile(
    rf"(?:[{OPENERS}{CLOSERS},;、/|&:=+•—–-]|\b(?:or|and|nor|to|vs\.?|versus|maybe|perhaps|possibly|even|an?"
    r"|option|choice|for|means)\b"
    r"|表示|代表|或者?[是选]?|还是选?|以及|[和与及到至]|也?有?可能是?|也许|选?项|\d[.)](?= ))*"
)
_CONJUNCTION = re.compile(r"\b(?:or|and|nor)\b|[或和与及、/]|还是|可能")
_FULL_STOP = re.compile(r"[.。]\s*")
_ALONE_AFTER = re.compile(rf"[{CLOSERS}]*(?:$|[\n.。])")
_LISTED_AFTER = re.compile(rf"[{CLOSERS}]*(?:$|[\n.。,;、/|?!(:]|or\b|and\b|[或和与及]|还是)")
_VERB_AFTER = re.compile(r" (?:is|was|would|does|has)\b|选?项|[是不错有]")


@dataclass(frozen=True)
class Mention:
    start: int
    end: int
    labels: frozenset[str]
    # A name stands for its label anywhere. A bare letter or digit needs a cue.
    named: bool


def _spelling(name: str) -> str:
    return _GAP.sub(" ", name) if name[0].isalpha() else name


def _pattern(name: str) -> str:
    body = r"[ _/-]{1,3}".join(map(re.escape, name.split(" ")))
    left = f"(?<![{_ALNUM}])" if _IS_ALNUM.match(name[0]) else ""
    return left + body + (f"(?![{_ALNUM}])" if _IS_ALNUM.match(name[-1]) else "")


class MentionFinder:
    def __init__(self, names: Mapping[str, Sequence[str]]) -> None:
        """`names` has every wording of each label."""
        spelt = ((wording.lowered(plain(name)), label) for label in names for name in names[label])
        self.label_of = {_spelling(name): label for name, label in spelt if name}
        self._letters = sorted(name for name in self.label_of if re.fullmatch("[a-z]", name))
        patterns = [_pattern(name) for name in sorted(self.label_of, key=len, reverse=True)]
        if self._letters:
            patterns.append(f"(?<![{_ALNUM}])[{''.join(self._letters)}]{{2,}}(?![{_ALNUM}])")
        self._any = re.compile("|".join(patterns) or "(?!)")

    def find(self, text: str, lower: str) -> list[Mention]:
        singles = list(self._singles(text, lower))
        runs: list[list[Mention]] = []
        for index, mention in enumerate(singles):
            following = singles[index + 1] if index + 1 < len(singles) else None
            if runs and _continues(runs[-1], mention, following, lower):
                runs[-1].append(mention)
            else:
                runs.append([mention])
        return [_joined(part) for run in runs for part in _split_statement(run, lower)]

    def _singles(self, text: str, lower: str) -> Iterator[Mention]:
        for match in self._any.finditer(lower):
            name, (start, end) = _spelling(match[0]), match.span()
            if name not in self.label_of:
                # "ABD" is three options, where "bad" and "CAD" are words.
                if text[start:end].isupper() and list(name) == sorted(set(name)):
                    yield Mention(start, end, frozenset(self.label_of[letter] for letter in name), False)
            elif not _means_something_else(name, text, lower, start, end):
                named = len(name) > 1 and not name.isdigit() and name not in _EVERYDAY_NAMES
                yield Mention(start, end, frozenset([self.label_of[name]]), named)


def _means_something_else(name: str, text: str, lower: str, start: int, end: int) -> bool:
    before = lower[max(0, start - 8) : start]
    if name[0].isdigit() and (_IN_NUMBER_BEFORE.search(before) or _IN_NUMBER_AFTER.match(lower, end)):
        return True
    if name.isdigit():
        numbering = lower[end : end + 1] in (".", ")", "、") and _STARTS_SENTENCE.search(before)
        return bool(numbering and _is_list_number(int(name), lower, start, end))
    next_word = _WORD_AFTER.match(text, end)
    if name == "no":
        if _NUMERO.match(text, start):
            return True
        determiner = _WORD_AFTER.match(lower, end) if text[start:end] != "NO" else next_word
        return bool(determiner and not _AFTER_NO.fullmatch(determiner[1])) or bool(
            re.match(r"-\w", text[end : end + 2])
        )
    if len(name) > 1 or not name.isascii():
        return False
    if _IN_WORD_BEFORE.search(before) or _IN_WORD_AFTER.match(lower, end):
        return True
    if name != "a":
        return False
    if text[start] == "a":
        next_word = _WORD_AFTER.match(lower, end)
    elif not _STARTS_SENTENCE.search(before):
        return False
    return bool(next_word and not _AFTER_OPTION_A.fullmatch(next_word[1]))


def _is_list_number(number: int, lower: str, start: int, end: int) -> bool:
    if not lower[end + 1 : end + 3].strip(" ").split("\n")[0]:
        return False
    item = r"(?:^|[\s。;:(]){}[.)、] ?[^\d\s]"
    reach = 10 * REACH
    follows = number > 0 and re.search(item.format(number + 1), lower[end : end + reach])
    return bool(
        follows or (number > 1 and re.search(item.format(number - 1), lower[max(0, start - reach) : start]))
    )


def _continues(run: list[Mention], mention: Mention, following: Mention | None, lower: str) -> bool:
    gap = lower[run[-1].end : mention.start]
    if len(gap) > 24:
        return False
    if _FULL_STOP.fullmatch(gap):
        # "Not hawkish or dovish. Neutral." is no list: the negation ends with its sentence.
        negated = wording.NEGATED_BEFORE.search(lower[max(0, run[0].start - 80) : run[0].start])
        return bool(_ALONE_AFTER.match(lower, mention.end)) and not negated
    if not _JOINER.fullmatch(gap) or (":" in gap and len(_joined(run[-3:]).labels) > 1):
        return False
    if "\n" in gap:
        # The next line belongs to the list only if it holds nothing else.
        rest = lower[mention.end : mention.end + REACH].partition("\n")[0]
        return not rest.strip(" .。,;)]'\"")
    repeats = mention.labels < _joined(run[-4:]).labels
    if "," in gap and repeats and not _LISTED_AFTER.match(lower, mention.end):
        return False  # "Between A and C, C is better."
    if (
        _CONJUNCTION.search(gap)
        or mention.labels == run[-1].labels
        or _LISTED_AFTER.match(lower, mention.end)
    ):
        return True
    # "Positive, negative words are absent" goes on with a sentence, where "A B C" goes on with the list.
    return len(run) > 1 or bool(following and _JOINER.fullmatch(lower[mention.end : following.start][:25]))


def _split_statement(run: list[Mention], lower: str) -> list[list[Mention]]:
    """In "the answer is B, A and C are wrong" and "not positive, negative", the comma ends a statement."""
    if len(run) == 1 or not re.fullmatch(
        r"\W*[,;.。\n]\W*(?:option |选项)?", lower[run[0].end : run[1].start]
    ):
        return [run]
    before, after = (
        lower[max(0, run[0].start - REACH) : run[0].start],
        lower[run[-1].end : run[-1].end + REACH],
    )
    goes_on = wording.REJECTED_AFTER.match(after) or _VERB_AFTER.match(after)
    if (goes_on and wording.EXPLICIT_BEFORE.search(before)) or (
        len(run) == 2 and wording.NEGATED_BEFORE.search(before)
    ):
        return [run[:1], run[1:]]
    return [run]


def _joined(run: list[Mention]) -> Mention:
    labels = frozenset(label for mention in run for label in mention.labels)
    return Mention(run[0].start, run[-1].end, labels, any(mention.named for mention in run))
