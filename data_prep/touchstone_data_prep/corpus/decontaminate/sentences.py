"""What a match is in its document: a bare name, which stays, or a part of sentences, which go whole."""

import re

# How far a cut may grow on each side. Text without a sentence's end in so long is a list or a table.
_REACH = 1500
_ABBREVIATIONS = "No Nos Mr Mrs Ms Dr St Inc Corp Co Ltd vs Jr Jan Feb Aug Sept Oct Nov Dec approx".split()
_NOT_ABBREVIATED = r"(?<!\b[A-Z])(?<!\.[a-z])" + "".join(rf"(?<!\b{word})" for word in _ABBREVIATIONS)
_CLOSERS = "[\"'”’」》)）\\]]*"
_END = re.compile(
    rf"[。！？]+{_CLOSERS}"
    # A footnote's number may follow the full stop.
    rf"|{_NOT_ABBREVIATED}[.!?]+{_CLOSERS}(?:(?<!\d.)\^?\d\d?)?(?=\s+[^\sa-z]|\s*\Z|[\u3400-\u9fff])"
    r"|(?<= )[.!?](?=\s)|\n"
)
_GOES_ON = re.compile(r"(?:[,，、]|\b(?:the|of|and|or|to|in|an?|for|by|with|that|on|at|from)) *\Z")
_WRAPPED_CHARACTERS = 50

_LEGAL_FORM = (
    r"有限公司|有限责任公司|股份公司|(?:有限|普通)合伙|Inc|INC|LLC|LLP|L\.P|N\.A|PLC|plc|(?i:ltd|corp)"
)
_BODY = (
    r"(?<!上市)(?<![子新家该本])公司|集团|银行|委员会|交易所|事务所|研究院|管理局|协会|中心|证券投资基金"
    r"|(?i:company|corporation|limited|association|bank|trust|fund|system|committee|commission|america)"
)
_CHINESE_NAME = re.compile(r"[\u3400-\u9fffA-Za-z·（）()\s]{1,45}")
# What makes a clause of words that end like a name, as in 小米入股某某有限公司.
_CLAUSE_WORD = re.compile(
    "[的与是拟将被已了]|收购|入股|成立|设立|参股|增持|减持|转让|出售|宣布|携手|牵手|更名|起诉|注销|处罚|子公司"
)
_ENGLISH_NAME = re.compile(r"(?:(?:[A-Z][\w.'’-]*|of|the|and|for|de|plc|&),?(?:\s+|\Z)){1,20}")


def is_bare_name(text: str, start: int, end: int, *, is_whole_row: bool) -> bool:
    """A row's whole text is more likely a headline, so there it takes a company's legal form."""
    span = text[start:end]
    if not is_whole_row and text[start - 1 : start] == "《" and text.find("》", start) == end:
        return True
    if not re.search(rf"(?:{_LEGAL_FORM if is_whole_row else f'{_LEGAL_FORM}|{_BODY}'})\Z", span[-20:]):
        return False
    if re.search("[\u3400-\u9fff]", span):
        return bool(_CHINESE_NAME.fullmatch(span)) and not _CLAUSE_WORD.search(span)
    return bool(_ENGLISH_NAME.fullmatch(span))


def whole_sentences(text: str, start: int, end: int) -> tuple[int, int]:
    """The bounds of the sentences that `text[start:end]` touches."""
    low, high = max(0, start - _REACH), min(len(text), end + _REACH)
    # The search reaches past `start` for what a full stop must be followed by.
    earlier = (match for match in _END.finditer(text, low, start + 4) if match.end() <= start)
    before = [match.end() for match in earlier if _ends_sentence(match, start)]
    after = (match.end() for match in _END.finditer(text, end, high) if _ends_sentence(match, end))
    # With no end in reach, the cut takes whole words, or what is left of the text.
    first = text.rfind(" ", max(0, start - 30), start) + 1 or start if low else 0
    last = max(text.find(" ", end, end + 30), end) if high < len(text) else high
    return max(before, default=first), next(after, last)


def _ends_sentence(match: re.Match[str], edge: int) -> bool:
    """A line's end does, unless the text is wrapped there. `edge` is where the benchmark's text stops."""
    if match[0] != "\n":
        return True
    text, at = match.string, match.start()
    line = text[max(text.rfind("\n", 0, at) + 1, at - 200) : at]
    following = text[at + 1 : at + 100].partition("\n")[0].lstrip()
    if not line.strip() or not following or " | " in line or " | " in following:
        return True
    if _GOES_ON.search(line):
        return False
    if abs(at - edge) <= 1:
        return not following[0].islower() or line.lstrip()[0].islower()
    return not following[0].islower() and (len(line) < _WRAPPED_CHARACTERS or line[-1] >= "\u3000")
