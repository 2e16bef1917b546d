"""The text of whatever is markup: a file, a Word document, or the text of a row."""

import io
import re
from collections import Counter
from pathlib import Path

from touchstone_core.reading import limits
from touchstone_data_prep.corpus.read.edgar import filing_text, is_filing
from touchstone_data_prep.corpus.read.html import HTML_TAG, html_text

_WHOLE_PAGE = re.compile(r"<(?:html|body|script|style)\b", re.IGNORECASE)
_MARKDOWN = re.compile(r"^(?:#{1,6} |\|)|(?:\A|\n\n)[^<>\n]+(?:\n\n|\Z)", re.MULTILINE)
_TABLE = re.compile(r"<table\b(?:(?!<table\b).)*?</table>", re.IGNORECASE | re.DOTALL)
_BLOCK_TAG = re.compile(r"</?(?:p|div|center|ul|ol|li|h[1-6]|br|tr|td|table)(?:\s[^<>]*|/)?>", re.IGNORECASE)
_HTML_START = re.compile(
    r"\s*(?:<\?xml[^>]*>\s*|<!--[^>]*>\s*|<XBRL>\s*){0,9}<(?:!doctype html|html|body|div|p|table)\b",
    re.IGNORECASE,
)


def is_markup(start: str) -> bool:
    return is_filing(start) or bool(_HTML_START.match(start))


def without_html(text: str, edits: Counter[str]) -> str:
    """For text that is HTML, or is Markdown with HTML in it. Prose that mentions a tag stays as it is."""
    if is_filing(text) and "<TEXT>" in text:
        return filing_text(text, edits)
    if "<" not in text or "```" in text:
        return text
    tags = len(HTML_TAG.findall(text))
    is_tagged = bool(tags and _HTML_START.match(text)) or tags >= max(3, text.count("\n") / 2)
    if is_tagged and (_WHOLE_PAGE.search(text) or not _MARKDOWN.search(text)):
        return markup_text(text, edits)
    # PDF converters write Markdown with tables in HTML. Its own line ends mean something, unlike HTML's.
    text = _TABLE.sub(lambda table: f"\n{html_text(table[0], edits)}\n", text)
    return "\n\n".join(_markdown_block(block, edits) for block in text.split("\n\n")) if is_tagged else text


def _markdown_block(block: str, edits: Counter[str]) -> str:
    if not _BLOCK_TAG.search(block):
        return block
    if block.lstrip().startswith("<"):
        return html_text(block, edits)
    return "\n".join(_BLOCK_TAG.sub(" " if "|" in line else "\n", line) for line in block.split("\n"))


def markup_text(markup: str, edits: Counter[str]) -> str:
    return filing_text(markup, edits) if is_filing(markup) else html_text(markup, edits)


def docx_text(content: bytes, path: Path, edits: Counter[str]) -> str:
    """Through mammoth's HTML, since python-docx leaves out tracked insertions and content controls."""
    import mammoth

    file = io.BytesIO(content)
    limits.check_zip(file, path)
    page = mammoth.convert_to_html(file, convert_image=lambda _: [], include_embedded_style_map=False)
    return html_text(page.value.replace(">↑</a>", "></a>"), edits)
