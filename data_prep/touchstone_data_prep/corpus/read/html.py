"""The text of a web page."""

import re
from collections import Counter, defaultdict
from typing import Any

from lxml import etree

from touchstone_data_prep.corpus.clean.pages import PAGE_BREAK
from touchstone_data_prep.corpus.read.tables import HtmlCell, table_lines

_INVISIBLE = ("head", "script", "style", "noscript", "template", "svg", "iframe", "select", "button")
# Inline XBRL's contexts and hidden facts, which can be longer than the filing.
_XBRL_HEADER = re.compile(r"<(ix\w*):header[\s>].*?</\1:header\s*>", re.IGNORECASE | re.DOTALL)
_REMOVED = "removed"
_NAVIGATION_TAGS = {"nav", "aside"}
_NAVIGATION_ROLES = {"navigation", "banner", "contentinfo", "search", "menu", "menubar", "complementary"}
_NAVIGATION_NAMES = re.compile(
    r"(?:^|[\s_-])(?:nav|navbar|navigation|menu|breadcrumbs?|sidebar|footer|cookies?|sharedl|social)(?:$|[\s_-])",
    re.IGNORECASE,
)
_PARAGRAPHS = {"p", "h", "h1", "h2", "h3", "h4", "h5", "h6", "table", "blockquote", "pre", "ul", "ol", "hr"}
_LINES = {"div", "li", "tr", "dt", "dd", "center", "section", "article", "caption", "header", "footer"}
_LINES |= {
    "br",
    "td",
    "th",
    "figure",
    "figcaption",
    "address",
    "summary",
    "details",
    "main",
    "form",
    "legend",
}
# Old filings never close their font tags, and the parser ignores what follows a page's end.
_UNWANTED_TAG = re.compile(r"</?(?:font|b|i|u)(?:\s[^<>]*)?>|</(?:html|body)\s*>", re.IGNORECASE)
_HIDDEN = re.compile(r"display\s*:\s*none", re.IGNORECASE)
_NEW_PAGE = re.compile(r"page-break-(?:before|after)\s*:\s*always", re.IGNORECASE)
_RAISED = re.compile(r"vertical-align\s*:\s*super|(?<![\w-])top\s*:\s*-", re.IGNORECASE)
# A block that is merely named like a menu, and holds no link, is prose from this length.
_PROSE_CHARACTERS = 300
_CONTROL = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
HTML_TAG = re.compile(r"</(?:p|div|td|li|span|font|a)>|<br\s*/?>", re.IGNORECASE)

# Private marks for the ends of blocks, so that the source's own white space can be collapsed around them.
_LINE, _PARAGRAPH, _PAGE, _SPACE = "\ufdd0", "\ufdd1", "\ufdd2", "\ufdd3"
# Around a superscript: a footnote's number must not become one more digit of a figure.
_RAISE, _LOWER = "\ufdd4", "\ufdd5"
_BREAKS = re.compile("[\ufdd0-\ufdd2][ \ufdd0-\ufdd2]*")


def html_text(markup: str, edits: Counter[str]) -> str:
    parser = etree.HTMLParser(encoding="utf-8", remove_comments=True, remove_pis=True, huge_tree=True)
    markup = _UNWANTED_TAG.sub("", _XBRL_HEADER.sub("", markup)).replace("\0", "")
    root = etree.fromstring(markup.encode() or b" ", parser)
    if any("depth" in error.message for error in parser.error_log):
        # The parser has dropped all that follows, so the layout is given up to keep the text.
        edits["pages nested too deeply for their layout"] += 1
        flat = re.sub(r"(?i)</?(?!script|style|head|title)[a-z][^<>]*>", "<br>", markup)
        root = etree.fromstring(flat.encode(), parser)
    if root is None:
        return ""
    etree.strip_elements(root, *_INVISIBLE, with_tail=False)
    _remove_navigation(root, edits)
    # Backwards, so that an element's children are finished before it is.
    for element in reversed(list(root.iter("sup", "span", *_PARAGRAPHS, *_LINES))):
        _mark_layout(element)
    _flatten_tables(root)
    text = _text(root)
    if _RAISE in text:
        text = re.sub(rf"{_RAISE}(?:(?<=\d.)|(?<=\d[.,].)){_RAISE}*(?=\d)", "^", text)
        text = re.sub(rf"{_LOWER}(?=\d)", " ", text).replace(_RAISE, "").replace(_LOWER, "")
    text = " ".join(text.split())
    return _BREAKS.sub(_break, text).replace(" \n", "\n").replace(_SPACE, " ").strip()


def _remove_navigation(root: Any, edits: Counter[str]) -> None:
    whole = _length(root)
    has_main = bool(root.xpath("//main | //article | //*[@role='main']"))
    pending = list(root)
    while pending:
        element = pending.pop()
        if _HIDDEN.search(element.get("style", "")) and _length(element) < whole / 2:
            edits["hidden blocks removed"] += bool(_length(element))
            element.clear(keep_tail=True)
            # A hidden cell takes no column.
            element.tag = _REMOVED if element.tag in ("td", "th") else element.tag
        elif _is_navigation(element, whole, has_main):
            edits["navigation blocks removed"] += bool(_length(element))
            element.clear(keep_tail=True)
        else:
            pending.extend(element)


def _is_navigation(element: Any, whole: int, has_main: bool) -> bool:
    tag = element.tag
    if tag in _NAVIGATION_TAGS or element.get("role") in _NAVIGATION_ROLES or tag == "footer":
        return _length(element) < whole
    if tag == "header":
        return not element.xpath("ancestor::main | ancestor::article | ancestor::*[@role='main']") and (
            has_main or element.find(".//a") is not None
        )
    if tag not in ("div", "ul", "ol"):
        return False
    if _NAVIGATION_NAMES.search(f"{element.get('class', '')} {element.get('id', '')}"):
        if element.find(".//a") is None and _length(element) >= _PROSE_CHARACTERS:
            return False
        # A wrapper of the whole page can be called `has-sidebar`.
        return _length(element) < whole / 2 or _is_mostly_links(element)
    return len(element) >= 3 and _is_mostly_links(element)


def _is_mostly_links(element: Any) -> bool:
    links = element.findall(".//a[@href]")
    if len(links) < 3 or element.find(".//p") is not None:
        return False
    return sum(map(_length, links)) > 0.8 * _length(element)


def _mark_layout(element: Any) -> None:
    tag = element.tag
    if tag == "pre":
        text = _text(element).replace("\n", _LINE).replace(" ", _SPACE)
        element.clear(keep_tail=True)
        element.text = _xml_safe(text)
    elif tag == "sup" or (tag == "span" and _RAISED.search(element.get("style", ""))):
        _surround(element, _RAISE, _LOWER)
    mark = _PARAGRAPH if tag in _PARAGRAPHS else _LINE if tag in _LINES else ""
    if mark:
        new_page = _PAGE if _NEW_PAGE.search(element.get("style", "")) else ""
        _surround(element, mark + new_page, mark)


def _flatten_tables(root: Any) -> None:
    tables: dict[Any, list[tuple[Any, list[HtmlCell]]]] = defaultdict(list)
    for row in root.iter("tr"):
        if row.find(".//table") is None:
            texts = [_text(cell) for cell in row]
            # Old pages put whole articles in a table's cell.
            if all(len(text) < 1000 for text in texts):
                cells = [
                    HtmlCell(
                        " ".join(_BREAKS.sub(" ", text).split()), cell.get("colspan"), cell.get("rowspan")
                    )
                    for text, cell in zip(texts, row, strict=True)
                    if cell.tag != _REMOVED
                ]
                tables[next(row.iterancestors("table"), None)].append((row, cells))
    for rows in tables.values():
        for (row, _), line in zip(rows, table_lines([cells for _, cells in rows]), strict=True):
            del row[:]
            row.text = _xml_safe((row.text or "") + line)


def _surround(element: Any, before: str, after: str) -> None:
    element.text = _xml_safe(before + (element.text or ""))
    element.tail = _xml_safe(after + (element.tail or ""))


def _xml_safe(text: str) -> str:
    """lxml parses control characters, and refuses to be given them."""
    return _CONTROL.sub(" ", text)


def _break(match: re.Match[str]) -> str:
    return PAGE_BREAK if _PAGE in match[0] else "\n\n" if _PARAGRAPH in match[0] else "\n"


def _text(element: Any) -> str:
    text: str = etree.tostring(element, method="text", encoding="unicode", with_tail=False)
    return text


def _length(element: Any) -> int:
    return len("".join(_text(element).split()))
