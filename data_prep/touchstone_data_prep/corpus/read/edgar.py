"""Filings in EDGAR's SGML wrapper: the filer's own documents, without what the SEC's systems add."""

import re
from collections import Counter
from collections.abc import Iterator

from touchstone_data_prep.corpus.clean.pages import PAGE_BREAK
from touchstone_data_prep.corpus.read.html import HTML_TAG, html_text

_START = re.compile(
    r"[\s\ufeff]*(?:-----BEGIN PRIVACY-ENHANCED|<(?:SEC|IMS)-(?:DOCUMENT|HEADER)>|<SUBMISSION>|<DOCUMENT>)"
)
_TEXT_START = re.compile("<TEXT>")
# The viewer's pages, scripts and styles all have the type XML. EX-27 is a data schedule of the 1990s.
_DATA_TYPE = re.compile(r"<TYPE>\s*(?:XML|JSON|ZIP|EXCEL|GRAPHIC|PDF|EX-(?:27|10[0-3]))\b", re.IGNORECASE)
_DATA_FILE = re.compile(r"<FILENAME>.*\.(?:xml|xsd|js|css|json|zip|xlsx?|pdf|jpe?g|gif|png)\s", re.IGNORECASE)
_ENCODED = re.compile(r"\s*(?:<PDF>|<XBRL>|<XML>|<JSON>|<\?xml|begin \d{3} )", re.IGNORECASE)
_HTML = re.compile(r"<html\b", re.IGNORECASE)
_LAYOUT_TAG = re.compile(r"</?(?:TABLE|CAPTION|S|C|FN|F\d+|R|PRE)>", re.IGNORECASE)


def is_filing(start: str) -> bool:
    return bool(_START.match(start))


def filing_text(filing: str, edits: Counter[str]) -> str:
    texts = []
    for header, start, end in _documents(filing):
        # Inline XBRL is a web page inside an <XBRL> tag.
        is_page = _HTML.search(filing, start, min(end, start + 4000))
        is_encoded = _ENCODED.match(filing, start) and not is_page
        if is_encoded or _DATA_TYPE.search(header) or _DATA_FILE.search(header):
            edits["data files and images removed from filings"] += 1
        elif is_page or HTML_TAG.search(filing, start, end):
            texts.append(html_text(filing[start:end], edits))
        else:
            texts.append(re.sub(r"(?i)<PAGE>[ \d]*", PAGE_BREAK, _LAYOUT_TAG.sub("", filing[start:end])))
    return "\n\n".join(texts)


def _documents(filing: str) -> Iterator[tuple[str, int, int]]:
    """Each document's header, and the bounds of its text."""
    end = 0
    while opening := _TEXT_START.search(filing, end):
        header = filing[end : opening.start()].rpartition("<DOCUMENT>")[2]
        end = filing.find("</TEXT>", opening.end())
        end = len(filing) if end < 0 else end
        yield header, opening.end(), end
