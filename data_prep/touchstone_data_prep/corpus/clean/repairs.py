"""Repairs to a document's text. Each looks for a cheap sign first, since most documents need few of them."""

import html
import re
import unicodedata
from collections import Counter
from functools import lru_cache
from html.entities import html5
from statistics import median

from touchstone_data_prep.corpus.clean.navigation import without_navigation
from touchstone_data_prep.corpus.clean.pages import without_headers_and_footers
from touchstone_data_prep.corpus.read.markup import without_html

_HAN = "\u3400-\u9fff"
# What a UTF-8 continuation byte looks like when it is read as Windows-1252 or Latin-1.
_CONTINUATION = "\x80-\xbf€‚ƒ„…†‡ˆ‰Š‹ŒŽ‘’“”•–—˜™š›œžŸ"
_MOJIBAKE = re.compile(
    f"[Â-ô](?:[{_CONTINUATION}]|(?<=[^A-Z][ÂÃ]) )(?:[Â-ô{_CONTINUATION}]|(?<=[à-ï][{_CONTINUATION}]) )*"
)
_INVISIBLE = re.compile("[\x00-\x08\x0e-\x1f\x7f-\x9f\xad\u200b\u2060\ufeff\ufffe\uffff]")
# Separators keep figures apart. The upper controls are Windows-1252's dashes and quotes read as Latin-1.
_STANDS_FOR = dict.fromkeys("\x1c\x1d\x1e\x1f", " ") | {
    chr(code): bytes([code]).decode("cp1252", "ignore") for code in range(0x80, 0xA0)
}
_ODD_SPACE = re.compile("[\xa0\u2000-\u200a\u202f]")
# PDFs often give a radical in place of the character that looks the same. NFKC knows the Kangxi radicals,
# but not these of the supplement, and it would change full-width punctuation too.
_RADICAL = re.compile("[\u2e80-\u2fd5]")
_SUPPLEMENT = str.maketrans(
    "⺎⺒⺟⺠⻁⻄⻅⻆⻉⻋⻑⻓⻔⻘⻙⻚⻛⻜⻝⻢⻣⻤⻥⻦⻧⻨⻩⻪⻫⻬⻭⻮⻯⻰⻲⻳",
    "兀巳母民虎西见角贝车長长门青韦页风飞食马骨鬼鱼鸟卤麦黄黾斉齐歯齿竜龙亀龟",
)
_ENTITY = re.compile(r"&(?:[a-z]{2,8}|#\d{2,6}|#x[0-9a-fA-F]{2,5});")
_COLOUR_CODE = re.compile(r"\x1b\[[0-9;]*m")
_INLINE_TAGS = re.compile(r"<(a|b|i|u|em|strong|span|font)(?: [^<>]*)?>([^<>]*)</\1>")
_COMMENT = re.compile(r"<!--[^\0]{0,2000}?-->")
_HAS_HAN = re.compile(f"[{_HAN}]")
_CLAUSE_MARK = re.compile("[，。；]")
_SENTENCE_ENDS = tuple("。！？：；!?:;…") + tuple(end + quote for end in "。！？" for quote in "”’」）)")
_NEW_ITEM = re.compile(
    r"\s|[#|>*•●■□√◆-]|[（(][一二三四五六七八九十\d]{1,3}[）)]|[一二三四五六七八九十]{1,3}、|\d{1,2}(?:、|[.．](?!\d))"
    r"|第[一二三四五六七八九十百零\d]{1,6}(?:[章节条编]|部分)\s|[图表] ?\d|专栏|注[：:\d]|(?:数据|资料)来源"
)
_SPACE_BEFORE_UNIT = re.compile(r" (?<=\d )(?=[年月日万亿元个家天倍户人项笔只次期号点美])")
_MIN_WRAPPED_CHARACTERS = 10


def clean_text(text: str, edits: Counter[str]) -> str:
    text = repair_characters(without_html(text, edits), edits)
    if "</" in text and "`" not in text:
        text = _INLINE_TAGS.sub(r"\2", text)
    if "<!--" in text:
        text, count = _COMMENT.subn("", text)
        edits["comments removed"] += count
    text, has_pages = without_headers_and_footers(text, edits)
    lines = without_navigation([line.rstrip() for line in text.split("\n")])
    edits["contents and navigation lines removed"] += text.count("\n") + 1 - len(lines)
    if _HAS_HAN.search(text):
        text = _unwrap_chinese(lines, edits)
    else:
        text = _unwrap_english(lines, edits) if has_pages else "\n".join(lines)
    return unicodedata.normalize("NFC", re.sub(r"\n\n\n+", "\n\n", text).strip())


def repair_characters(text: str, edits: Counter[str]) -> str:
    def mend(match: re.Match[str]) -> str:
        mended = _without_mojibake(match[0])
        edits["mojibake repaired"] += mended != match[0]
        return mended

    if "&" in text:
        text = _ENTITY.sub(_unescaped, text)
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    if not text.isascii():
        text = _ODD_SPACE.sub(" ", _MOJIBAKE.sub(mend, text))
        if _RADICAL.search(text):
            text = _without_radicals(text, edits)
    if "\x1b" in text:
        text = _COLOUR_CODE.sub("", text)
    if " @" in text:
        # WikiText's spelling of a hyphen, comma or point inside a word or number.
        text = re.sub(" @([-,.])@ ", r"\1", text)
    return _INVISIBLE.sub(lambda match: _STANDS_FOR.get(match[0], ""), text)


def _without_radicals(text: str, edits: Counter[str]) -> str:
    edits["radicals made characters"] += len(_RADICAL.findall(text))
    if not re.search("[為與這們會業]", text):
        # NFKC gives the traditional form of this one.
        text = text.replace("⼾", "户")
    return _RADICAL.sub(lambda match: unicodedata.normalize("NFKC", match[0].translate(_SUPPLEMENT)), text)


def _unescaped(entity: re.Match[str]) -> str:
    """`html.unescape` alone would read the `&not` of `&notes;`."""
    return html.unescape(entity[0]) if entity[0][1] == "#" else html5.get(entity[0][1:], entity[0])


@lru_cache(maxsize=4096)
def _without_mojibake(run: str) -> str:
    from ftfy import fix_encoding

    if run.rstrip() == "â€":
        # A closing quote ends in the byte 9D, which Windows-1252 lacks and so often loses.
        return run.replace("â€", "”")
    if run == "â„ ":
        # A service mark, whose last byte reads as a no-break space and was then made a plain one.
        return "℠ "
    # ftfy judges by the neighbours too, and these two runs say nothing without any.
    mended = fix_encoding(f"a{run}a")[1:-1] if run in ("Â ", "Ã ") else fix_encoding(run)
    # Where the space stood for the last byte, the words around it still need one.
    return mended + " " if run.endswith(" ") and not mended[-1:].isspace() else mended


def _is_table_row(line: str) -> bool:
    return " | " in line or "\t" in line.lstrip() or line.startswith(("|", "│"))


def _unwrap_chinese(lines: list[str], edits: Counter[str]) -> str:
    """Join a line to the next where it stops inside a sentence: headings and table rows hold no clause."""
    unfinished = [
        row
        for row, line in enumerate(lines[:-1])
        if len(line) >= _MIN_WRAPPED_CHARACTERS and lines[row + 1] and not line.endswith(_SENTENCE_ENDS)
        if not _is_table_row(line) and not line.startswith("#") and _HAS_HAN.search(line)
    ]
    prose = {row for row in unfinished if _CLAUSE_MARK.search(lines[row])}
    if not prose:
        return "\n".join(lines)
    width = median(len(lines[row]) for row in prose)
    ends = ["\n"] * len(lines)
    for row in unfinished:
        line, following = lines[row], lines[row + 1]
        continues = row > 0 and ends[row - 1] != "\n"
        fills_a_line = 0.85 * width <= len(line) <= 1.5 * width and line.count(" ") <= 2
        is_wrapped = row in prose or (fills_a_line and (continues or not _NEW_ITEM.match(line.lstrip())))
        if is_wrapped and not _NEW_ITEM.match(following) and not _is_table_row(following):
            # Two figures must not fuse into one.
            seam = line[-1] + following[0]
            ends[row] = " " if seam.isascii() or seam.isdecimal() else ""
    joined = len(ends) - ends.count("\n")
    edits["wrapped lines joined"] += joined
    text = "".join(map(str.__add__, lines, ends))
    return _SPACE_BEFORE_UNIT.sub("", text) if joined > len(lines) / 10 else text


def _unwrap_english(lines: list[str], edits: Counter[str]) -> str:
    ends = [
        " "
        if len(line) > 50 and following[:1].islower() and "   " not in line and not _is_table_row(line)
        else "\n"
        for line, following in zip(lines, [*lines[1:], ""], strict=False)
    ]
    edits["wrapped lines joined"] += ends.count(" ")
    return "".join(map(str.__add__, lines, ends))
