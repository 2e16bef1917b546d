"""The step that reads users' files and hub datasets, and sets aside what cannot be read."""

import re
from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path
from typing import IO

from datatrove.data import Document
from datatrove.pipeline.base import PipelineStep

from touchstone_core.errors import MissingColumn, UserError
from touchstone_core.reading import RECORD_SUFFIXES, Record, format_suffix
from touchstone_core.reading.json_files import json_records
from touchstone_core.reading.records import file_rows
from touchstone_core.reading.streams import BAD_BYTE, BAD_BYTE_PROBLEM, Stream, open_bytes
from touchstone_data_prep.corpus.clean.pages import PAGE_BREAK
from touchstone_data_prep.corpus.layout import Input, SourcePlan
from touchstone_data_prep.corpus.ledger import READ_AS, Ledger
from touchstone_data_prep.corpus.read.byte_ranges import range_rows
from touchstone_data_prep.corpus.read.hub import hub_records
from touchstone_data_prep.corpus.read.markup import is_markup, markup_text
from touchstone_data_prep.corpus.read.rows import MAX_DOCUMENT_CHARACTERS, header_names, row_documents

_TEXT_SUFFIXES = ("", ".txt", ".text", ".md", ".markdown")
_MARKUP_SUFFIXES = (".html", ".htm", ".xhtml", ".shtml", ".sgml")
_TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx")
_MAX_MARKUP_CHARACTERS = 2**26
# A scanned page may still carry a stamp or a page number as text.
_MIN_CHARACTERS_PER_PAGE = 20

Texts = Iterator[tuple[str, str]]


class ReadInputs(PipelineStep):  # type: ignore[misc]
    type, name = "READER", "files and hub datasets"

    def __init__(self, inputs: list[Input], sources: dict[str, SourcePlan], ledger: Ledger) -> None:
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
                for number, piece in enumerate(_split_long(text), 1):
                    where = filter(None, [self._item.name, place, f"part {number}" if number > 1 else ""])
                    yield Document(piece, ", ".join(where), metadata={"source": self._item.source})
            if not has_text and not self._bad_rows and not self._item.offset:
                raise UserError("it holds no text.")
            lost = self._bad_rows / max(self._rows, self._bad_rows, 1)
        except UserError as error:
            if self._item.hub:
                raise  # A dropped connection is cured by running again, not by going on without the rest.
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
            yield from self._row_texts(hub_records(self._item.name, self._item.hub))
        elif self._item.offset is not None:
            yield from self._row_texts(range_rows(self._item, self._count_encoding))
        elif not path.is_file():
            raise UserError("it is a broken link, or not a plain file.")
        elif suffix in RECORD_SUFFIXES:
            required = header_names(self._source) if suffix in _TABLE_SUFFIXES else []
            yield from self._row_texts(file_rows(path, required, self._count_encoding))
        else:
            with open_bytes(path) as stream:
                yield from self._file_texts(stream, suffix)

    def _file_texts(self, stream: Stream, suffix: str) -> Texts:
        if suffix == ".pdf" or stream.head.startswith(b"%PDF-"):
            return self._pdf_texts(stream.random_access())
        if suffix not in _TEXT_SUFFIXES + _MARKUP_SUFFIXES:
            raise UserError(
                f"{suffix} files are not read. Unpack it, or convert it to txt, Markdown, HTML, PDF, CSV, "
                "JSON or Parquet."
            )
        text = stream.text(self._count_encoding)
        start = stream.head[:4000].decode(text.encoding, "replace")
        if re.match(r'\s*(?:\[\s*)?\{\s*"[^"]+"\s*:', start):
            return self._row_texts(json_records(text, start.replace("\r", "\n"), self._path, ()))
        if suffix in _MARKUP_SUFFIXES or (suffix not in (".md", ".markdown") and is_markup(start)):
            return self._markup_texts(text)
        return self._plain_texts(text)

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

    def _markup_texts(self, stream: IO[str]) -> Texts:
        markup = self._decoded(stream.read(_MAX_MARKUP_CHARACTERS + 1))
        if len(markup) > _MAX_MARKUP_CHARACTERS:
            raise UserError(f"it has more than {_MAX_MARKUP_CHARACTERS:,} characters of markup. Split it.")
        if text := markup_text(markup, self._ledger.edits):
            yield "", text

    def _pdf_texts(self, file: IO[bytes]) -> Texts:
        import pypdfium2

        try:
            with closing(pypdfium2.PdfDocument(file)) as pdf:
                pages = []
                for page in pdf:
                    # PDFium writes a hyphen at the end of a line as a control character.
                    pages.append(page.get_textpage().get_text_bounded().replace("\x02", "-"))
                    page.close()
        except pypdfium2.PdfiumError as error:
            raise UserError(f"it is a damaged or locked PDF ({error}).") from None
        scanned = sum(len(page.strip()) < _MIN_CHARACTERS_PER_PAGE for page in pages)
        if scanned >= 0.9 * len(pages):
            raise UserError("it is a PDF without a text layer, as a scan is. Run OCR on it first.")
        self._ledger.edits["PDF pages without text"] += scanned
        yield "", PAGE_BREAK.join(pages)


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
