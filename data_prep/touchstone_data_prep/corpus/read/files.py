"""The step that reads users' files and hub datasets, and sets aside what cannot be read."""

import io
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO

from datatrove.data import Document
from datatrove.pipeline.base import PipelineStep

from touchstone_core.errors import MissingColumn, ReadFailed, UserError
from touchstone_core.reading import RECORD_SUFFIXES, Record, format_suffix, limits
from touchstone_core.reading.json_files import json_records
from touchstone_core.reading.record import Rows, folded
from touchstone_core.reading.records import file_rows, parquet_records
from touchstone_core.reading.streams import BAD_BYTE, BAD_BYTE_PROBLEM, Stream, open_bytes
from touchstone_data_prep.corpus.clean.pages import PAGE_BREAK
from touchstone_data_prep.corpus.layout import Input, SourcePlan
from touchstone_data_prep.corpus.ledger import READ_AS, Ledger
from touchstone_data_prep.corpus.read.byte_ranges import range_rows
from touchstone_data_prep.corpus.read.edgar import is_filing
from touchstone_data_prep.corpus.read.hub import hub_records
from touchstone_data_prep.corpus.read.markup import docx_text, is_markup, markup_text
from touchstone_data_prep.corpus.read.pdf import pdf_text
from touchstone_data_prep.corpus.read.rows import MAX_DOCUMENT_CHARACTERS, header_names, row_documents
from touchstone_data_prep.corpus.read.warc import pages

_TEXT_SUFFIXES = ("", ".txt", ".text", ".md", ".markdown")
_MARKUP_SUFFIXES = (".html", ".htm", ".xhtml", ".shtml", ".sgml", ".nc")
_TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx")
# A whole submission holds its images and its data files too.
_MAX_FILING_CHARACTERS = 2**28
_MAX_BINARY_BYTES = 2**29

Texts = Iterator[tuple[str, str]]


class ReadInputs(PipelineStep):  # type: ignore[misc]
    type, name = "READER", "files and hub datasets"

    def __init__(self, inputs: Iterable[Input], sources: dict[str, SourcePlan], ledger: Ledger) -> None:
        super().__init__()
        self._inputs, self._sources, self._ledger = inputs, sources, ledger

    def run(self, data: None, rank: int = 0, world_size: int = 1) -> Iterator[Document]:
        for item in self._inputs:
            if item.left_out:
                self._ledger.drop("read", item.left_out, item.name)
            else:
                yield from _InputReader(item, self._sources[item.source], self._ledger).documents()


class _InputReader:
    """One input, and how much of it was lost."""

    def __init__(self, item: Input, source: SourcePlan, ledger: Ledger) -> None:
        self._item, self._source, self._ledger = item, source, ledger
        self._path = Path(item.path or item.name)
        self._rows = self._bad_rows = 0

    def documents(self) -> Iterator[Document]:
        has_text = False
        try:
            for place, text in self._texts():
                has_text = has_text or bool(text.strip())
                if len(text) > MAX_DOCUMENT_CHARACTERS and is_markup(text):
                    # Its pieces would no longer pass for markup.
                    text = markup_text(text, self._ledger.edits)
                for number, piece in enumerate(_split_long(text), 1):
                    where = filter(None, [self._item.name, place, f"part {number}" if number > 1 else ""])
                    yield Document(piece, ", ".join(where), metadata={"source": self._item.source})
            if not has_text and not self._bad_rows and not self._item.offset:
                raise UserError("it holds no text.")
            lost = self._bad_rows / max(self._rows, self._bad_rows, 1)
        except UserError as error:
            # The file system or the network has failed. Another try is the cure, and not going on without it.
            if isinstance(error, ReadFailed) or self._item.hub:
                raise ReadFailed(str(error)) from None
            cure = " Or name the text's columns in 'text_fields'." if isinstance(error, MissingColumn) else ""
            self._set_aside(error, " The text before that was kept." if has_text else cure)
            lost = 1
        loss = self._ledger.report.loss
        loss.files += 1
        loss.size += self._item.size
        loss.lost_files += lost
        loss.lost_size += lost * self._item.size

    def _set_aside(self, error: UserError, note: str = "") -> None:
        message = str(error).removeprefix(str(self._path))
        place = row[0] if (row := re.match(r", \w+ \d+", message)) else ""
        problem = re.sub("^(?=is |has |cannot |does )", "it ", message.removeprefix(place).lstrip(": "))
        self._ledger.set_aside(self._item.name + place, problem + note)

    def _unusable_row(self, error: UserError) -> None:
        self._bad_rows += 1
        self._set_aside(error)

    def _count_encoding(self, encoding: str) -> None:
        self._ledger.edits[READ_AS + encoding] += not self._item.offset

    def _texts(self) -> Texts:
        path, suffix = self._path, format_suffix(self._path)
        if self._item.hub:
            yield from self._row_texts(hub_records(self._item))
        elif self._item.offset is not None:
            yield from self._row_texts(range_rows(self._item, self._count_encoding))
        elif self._item.is_special:
            raise UserError("it is a broken link, or not a plain file.")
        elif suffix == ".parquet":
            yield from self._row_texts(self._parquet_rows())
        elif suffix in RECORD_SUFFIXES:
            required = header_names(self._source) if suffix in _TABLE_SUFFIXES else []
            yield from self._row_texts(file_rows(path, required, self._count_encoding))
        else:
            with open_bytes(path) as stream:
                is_crawl = stream.head.startswith(b"WARC/")
                yield from self._crawl_texts(stream) if is_crawl else self._file_texts(stream, suffix)

    def _parquet_rows(self) -> Rows:
        """Dates are read only if named, since one that Python cannot hold would stop the file."""
        from pyarrow import parquet, types

        with open_bytes(self._path) as stream:
            file = stream.random_access()
            named = {folded(name) for name in (*self._source.text_fields, self._source.join_by or "")}
            schema = parquet.read_schema(file)
            columns = [
                each.name for each in schema if not types.is_temporal(each.type) or folded(each.name) in named
            ]
            yield from parquet_records(file, self._path, (), columns)

    def _file_texts(self, stream: Stream, suffix: str, assume: str = "utf-8") -> Texts:
        edits = self._ledger.edits
        if suffix == ".pdf" or stream.head.startswith(b"%PDF-"):
            yield "", pdf_text(_whole(stream), edits)
            return
        if suffix == ".docx":
            if page := docx_text(_whole(stream), self._path, edits):
                yield "", page
            return
        if suffix not in _TEXT_SUFFIXES + _MARKUP_SUFFIXES:
            raise UserError(
                f"{suffix} files are not read. Unpack it, or convert it to txt, Markdown, HTML, PDF, DOCX, "
                "CSV, JSON or Parquet."
            )
        # EDGAR asks for ASCII, and what slips through comes from Windows.
        is_edgar = is_filing(stream.head[:1000].decode("ascii", "ignore"))
        text = stream.text(self._count_encoding, "cp1252" if is_edgar else assume)
        start = stream.head[:4000].decode(text.encoding, "replace")
        if re.match(r'\s*(?:\[\s*)?\{\s*"[^"]+"\s*:', start):
            yield from self._row_texts(json_records(text, re.sub("\r\n?", "\n", start), self._path, ()))
        elif suffix in _MARKUP_SUFFIXES or (suffix not in (".md", ".markdown") and is_markup(start)):
            limit = _MAX_FILING_CHARACTERS if is_edgar else limits.MAX_CHARACTERS
            if page := self._markup_text(text, limit):
                yield "", page
        else:
            yield from self._plain_texts(text)

    def _crawl_texts(self, stream: Stream) -> Texts:
        for page in pages(stream, self._ledger.edits):
            self._rows += 1
            content = io.BytesIO(page.content)
            try:
                if len(page.content) > limits.MAX_CHARACTERS:
                    raise UserError(f"it is over the limit of {limits.MAX_CHARACTERS:,} bytes.")
                texts = list(
                    self._file_texts(Stream(self._path, content, content), page.suffix, page.encoding)
                )
            except (UserError, ValueError, LookupError, RecursionError) as error:
                problem = str(error).removeprefix(str(self._path)).lstrip(",: ")
                self._unusable_row(UserError(f"{self._path}, {page.place}: {problem}"))
                continue
            yield from ((", ".join(filter(None, [page.place, place])), text) for place, text in texts)

    def _row_texts(self, rows: Iterable[Record | UserError]) -> Texts:
        def records() -> Iterator[Record]:
            for row in rows:
                self._rows += 1
                if isinstance(row, Record):
                    yield row
                else:
                    self._unusable_row(row)

        return row_documents(records(), self._source, self._ledger.edits, self._unusable_row)

    def _decoded(self, text: str, line: int = 1) -> str:
        if BAD_BYTE in text:
            line += text.count("\n", 0, text.index(BAD_BYTE))
            raise UserError(f"{self._path}, line {line}: {BAD_BYTE_PROBLEM}")
        return text

    def _plain_texts(self, stream: IO[str]) -> Texts:
        text, line = "", 1
        while text := self._decoded(text + stream.read(MAX_DOCUMENT_CHARACTERS + 1 - len(text)), line):
            if text.count("\0") > len(text) / 100:
                raise UserError("it is binary data, not text.")
            piece = next(_split_long(text))
            if piece.strip():
                yield f"line {line}" if line > 1 else "", piece
            text, line = text[len(piece) :], line + piece.count("\n")

    def _markup_text(self, stream: IO[str], limit: int) -> str:
        markup = stream.read(limit + 1)
        if len(markup) > limit:
            raise UserError(f"it has more than {limit:,} characters of markup. Split it.")
        text = markup_text(markup.replace(BAD_BYTE, "\ufffd"), self._ledger.edits)
        # A bad byte in a script or an attachment does no harm.
        if "\ufffd" in text:
            self._decoded(markup)
        return text


def _whole(stream: Stream) -> bytes:
    """Libraries that read a file themselves would report a failure of the file system as damage."""
    content = stream.read(_MAX_BINARY_BYTES + 1)
    if len(content) > _MAX_BINARY_BYTES:
        raise UserError(f"it is over the limit of {_MAX_BINARY_BYTES:,} bytes. Split it.")
    return content


def _split_long(text: str) -> Iterator[str]:
    """Pieces that end at a paragraph, a line or a sentence where they can."""
    start = 0
    while len(text) - start > MAX_DOCUMENT_CHARACTERS:
        half, limit = start + MAX_DOCUMENT_CHARACTERS // 2, start + MAX_DOCUMENT_CHARACTERS
        ends = (text.rfind(mark, half, limit) + 1 for mark in (PAGE_BREAK, "\n\n", "\n", "。", ". ", " "))
        end = next(filter(None, ends), limit)
        yield text[start:end]
        start = end
    yield text[start:]
