"""The step that reads users' files and hub datasets, and sets aside what cannot be read."""

import codecs
import re
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from datatrove.data import Document
from datatrove.pipeline.base import PipelineStep

from touchstone_core.errors import UserError
from touchstone_core.reading import RECORD_SUFFIXES, Record, format_suffix, open_text, read_records
from touchstone_core.reading.compression import byte_chunks, open_seekable
from touchstone_core.reading.tables import MissingColumn
from touchstone_data_prep.corpus.clean.pages import PAGE_BREAK
from touchstone_data_prep.corpus.layout import Input, SourcePlan
from touchstone_data_prep.corpus.ledger import Ledger
from touchstone_data_prep.corpus.read.byte_ranges import stretch_records
from touchstone_data_prep.corpus.read.hub import hub_records
from touchstone_data_prep.corpus.read.markup import is_markup, markup_text
from touchstone_data_prep.corpus.read.rows import MAX_DOCUMENT_CHARACTERS, header_names, row_documents

_TEXT_SUFFIXES = ("", ".txt", ".text", ".md", ".markdown")
_MARKUP_SUFFIXES = (".html", ".htm", ".xhtml", ".shtml", ".sgml")
_TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx")
_MAX_MARKUP_CHARACTERS = 2**26
# A scanned page may still carry a stamp or a page number as text.
_MIN_CHARACTERS_PER_PAGE = 20
_CHARSET = re.compile(rb"""charset=["']?([\w-]+)""", re.IGNORECASE)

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
                yield from _Reading(item, self._sources[item.source], self._ledger).documents()


class _Reading:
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

    def _unparsed_row(self, error: UserError) -> None:
        self._rows += 1
        self._unusable_row(error)

    def _texts(self) -> Texts:
        if self._item.hub:
            return self._row_texts(hub_records(self._item.name, self._item.hub))
        if self._item.offset is not None:
            return self._row_texts(stretch_records(self._item, self._unparsed_row))
        path, suffix = self._path, format_suffix(self._path)
        if not path.is_file():
            raise UserError("it is a broken link, or not a plain file.")
        with closing(byte_chunks(path)) as chunks:
            head = next(chunks, b"")[:4096]
        if suffix == ".pdf" or head.startswith(b"%PDF-"):
            return self._pdf_texts(head)
        if suffix not in RECORD_SUFFIXES + _TEXT_SUFFIXES + _MARKUP_SUFFIXES:
            raise UserError(
                f"{suffix} files are not read. Unpack it, or convert it to txt, Markdown, HTML, PDF, CSV, "
                "JSON or Parquet."
            )
        start, fallback = "", _declared_encoding(head)
        if suffix not in RECORD_SUFFIXES:
            with open_text(path, fallback=fallback) as stream:
                start = stream.read(1000)
        if suffix in RECORD_SUFFIXES or re.match(r'\s*(?:\[\s*)?\{\s*"[^"]+"\s*:', start):
            required = header_names(self._source) if suffix in _TABLE_SUFFIXES else []
            return self._row_texts(read_records(path, required, on_bad_line=self._unparsed_row))
        if suffix in _MARKUP_SUFFIXES or (suffix not in (".md", ".markdown") and is_markup(start)):
            return self._markup_texts(fallback)
        return self._plain_texts()

    def _row_texts(self, records: Iterator[Record]) -> Texts:
        def counted() -> Iterator[Record]:
            for record in records:
                self._rows += 1
                yield record

        return row_documents(counted(), self._source, self._ledger.edits, self._unusable_row)

    def _plain_texts(self) -> Texts:
        with open_text(self._path) as stream:
            text, line = "", 1
            while text := text + stream.read(MAX_DOCUMENT_CHARACTERS + 1 - len(text)):
                if text.count("\0") > len(text) / 100:
                    raise UserError("it is binary data, not text.")
                piece = next(_split_long(text))
                if piece.strip():
                    yield f"line {line}" if line > 1 else "", piece
                text, line = text[len(piece) :], line + piece.count("\n")

    def _markup_texts(self, fallback: str | None) -> Texts:
        with open_text(self._path, fallback=fallback) as stream:
            markup = stream.read(_MAX_MARKUP_CHARACTERS + 1)
        if len(markup) > _MAX_MARKUP_CHARACTERS:
            raise UserError(f"it has more than {_MAX_MARKUP_CHARACTERS:,} characters of markup. Split it.")
        if text := markup_text(markup, self._ledger.edits):
            yield "", text

    def _pdf_texts(self, head: bytes) -> Texts:
        import pypdfium2

        with open_seekable(self._path, head, self._ledger.folder) as unpacked:
            try:
                with closing(pypdfium2.PdfDocument(unpacked)) as pdf:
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


def _declared_encoding(head: bytes) -> str | None:
    """A page's own word for its encoding counts when the bytes are neither Unicode nor GB18030."""
    declared = _CHARSET.search(head)
    try:
        name = codecs.lookup(declared[1].decode()).name if declared else ""
    except LookupError:
        return None
    # Browsers read Latin-1 as Windows-1252, and pages rely on it.
    return {"iso8859-1": "cp1252", "ascii": "cp1252", "cp1252": "cp1252", "big5": "cp950"}.get(name)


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
