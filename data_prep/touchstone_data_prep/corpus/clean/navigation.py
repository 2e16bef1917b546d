"""Menus and contents pages in text that has already lost its markup."""

import re
from itertools import takewhile

_NAVIGATION_LINES = {
    *("table of contents", "back to top", "return to text", "skip to main content", "skip to content"),
    *("返回顶部", "返回首页", "打印本页", "关闭窗口"),
}
_CONTENTS_HEADING = re.compile(r"contents|index|目\s*[录錄]")
_CONTENTS_ENTRY = re.compile(r"[.…·]{6} ?(?:\d{1,3}|[IVXivx]{1,5})$")
_CONTENTS_REACH = 12
_SKIP_LINK = re.compile("skip to (?:main )?content", re.IGNORECASE)
_MENU_WORD = re.compile(
    r"\b(?:Skip to|Home|Menu|Search|Site Map|Subscribe|Contact|Log ?[Ii]n|WriteSignatures [Ii]n)\b"
)


def without_navigation(lines: list[str]) -> list[str]:
    kept = []
    # Financial tables draw dot leaders too, so entries count only in a run that follows a contents heading.
    contents_end = -1
    for row, line in enumerate(lines[_menu_length(lines) :]):
        short = line.lstrip().lower() if len(line) < 80 else ""
        # Filings repeat "Table of Contents" as a link on every page, so that heading counts only once.
        if _CONTENTS_HEADING.fullmatch(short) or (short == "table of contents" and contents_end < 0):
            contents_end = row + _CONTENTS_REACH
        if row <= contents_end and _CONTENTS_ENTRY.search(line[-20:]):
            contents_end = row + _CONTENTS_REACH
        elif short not in _NAVIGATION_LINES:
            kept.append(line.removesuffix(" Return to text"))
    return kept


def _menu_length(lines: list[str]) -> int:
    """A page saved as text opens with its skip link, and then link titles up to the first prose."""
    if not any(_SKIP_LINK.search(line, 0, 200) for line in lines[:3]):
        return 0
    titles = list(takewhile(_is_mostly_capitals, lines))
    return max((row for row, line in enumerate(titles, 1) if _MENU_WORD.search(line)), default=0)


def _is_mostly_capitals(line: str) -> bool:
    words = re.findall("[A-Za-z]{4,}", _SKIP_LINK.sub("", line))
    return sum(word[0].isupper() for word in words) >= 0.6 * len(words) and (bool(words) or len(line) < 30)
