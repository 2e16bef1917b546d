"""Web crawls: the pages of a WARC file, and the texts of a WET file."""

import codecs
from collections import Counter
from collections.abc import Iterator
from email.message import Message
from typing import IO, Any, NamedTuple

from touchstone_core.reading import limits

_SUFFIXES = {
    "text/html": ".html",
    "application/xhtml+xml": ".html",
    "text/plain": ".txt",
    "application/pdf": ".pdf",
}


class Page(NamedTuple):
    place: str
    # Of a file that would hold the same.
    suffix: str
    encoding: str
    content: bytes


def pages(stream: IO[bytes], edits: Counter[str]) -> Iterator[Page]:
    from warcio.archiveiterator import WARCIterator

    for number, record in enumerate(WARCIterator(stream), 1):
        if record.rec_type not in ("response", "resource", "conversion"):
            continue
        http = record.http_headers
        kind = Message()
        kind["Content-Type"] = (http or record.rec_headers).get_header("Content-Type", "text/html")
        if kind.get_content_type() not in _SUFFIXES or (http and http.get_statuscode() != "200"):
            edits["crawled errors, redirects and media left out"] += 1
            continue
        content = record.content_stream().read(limits.MAX_CHARACTERS + 1)
        if len(content) <= limits.MAX_CHARACTERS and _is_cut_short(record):
            raise EOFError(f"it ends inside record {number}")
        address = record.rec_headers.get_header("WARC-Target-URI", "")
        suffix = _SUFFIXES[kind.get_content_type()]
        yield Page(f"record {number} ({address[:200]})", suffix, _declared(kind), content)


def _is_cut_short(record: Any) -> bool:
    """warcio takes a record that lacks its end for a whole one."""
    record.raw_stream.read()
    return bool(getattr(record.raw_stream, "limit", 0))


def _declared(kind: Message) -> str:
    try:
        name = codecs.lookup(kind.get_content_charset("utf-8")).name
    except (LookupError, ValueError):
        return "utf-8"
    # Browsers read Latin-1 as Windows-1252 and GB2312 as GB18030, and pages rely on it.
    return {"iso8859-1": "cp1252", "ascii": "cp1252", "gb2312": "gb18030", "gbk": "gb18030"}.get(name, name)
