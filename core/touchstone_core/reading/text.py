"""Text from bytes, as a stream: one encoding per file, no byte order mark, and `\\n` for every line end."""

import codecs
import io
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from itertools import chain
from pathlib import Path
from typing import Any, TextIO

from touchstone_core.errors import UserError
from touchstone_core.reading.compression import CHUNK_BYTES, byte_chunks
from touchstone_core.reading.encoding import binary_kind, encoding_at_start, encoding_of

# Stands for undecodable bytes until a reader reports them. No decoder yields a lone surrogate.
BAD_BYTE = "\udc80"
BAD_BYTE_PROBLEM = (
    "it holds a byte that does not fit the file's encoding. UTF-8, UTF-16 and GB18030 are read; "
    "mend the line, or save the file as UTF-8."
)
codecs.register_error("touchstone-mark", lambda error: (BAD_BYTE, error.end))


def read_text(path: Path, *, fallback: str | None = None) -> str:
    """`fallback` is the encoding to assume for bytes that are neither Unicode nor GB18030."""
    with open_text(path, fallback=fallback) as stream:
        return stream.read()


@contextmanager
def open_text(path: Path, *, fallback: str | None = None) -> Iterator[TextIO]:
    with closing(byte_chunks(path)) as chunks:
        pieces = _refusing_bad_bytes(marked_text(chunks, str(path), fallback), str(path))
        yield io.TextIOWrapper(io.BufferedReader(_Utf8Stream(pieces)), encoding="utf-8", newline="\n")


def marked_text(chunks: Iterator[bytes], source: str, fallback: str | None = None) -> Iterator[str]:
    """Pieces of text, with BAD_BYTE wherever decoding failed."""
    line_ends = io.IncrementalNewlineDecoder(None, translate=True)
    for piece in _decoded(chunks, source, fallback):
        yield line_ends.decode(piece)
    yield line_ends.decode("", final=True)


def bounded_lines(pieces: Iterable[str], limit: int) -> Iterator[str | None]:
    """Lines without their ends. One longer than `limit` comes as None, at once, and is never held whole."""
    parts: list[str] = []
    length = 0
    for piece in pieces:
        first, *others = piece.split("\n")
        if length <= limit:
            parts.append(first)
            length += len(first)
            if length > limit:
                parts = []
                yield None
        if others:
            if length <= limit:
                yield "".join(parts)
            yield from (line if len(line) <= limit else None for line in others[:-1])
            parts, length = [others[-1]], len(others[-1])
            if length > limit:
                yield None
    if 0 < length <= limit:
        yield "".join(parts)


def _decoded(chunks: Iterator[bytes], source: str, fallback: str | None) -> Iterator[str]:
    head = _at_least(b"", chunks)
    if kind := binary_kind(head):
        raise UserError(f"{source} is {kind}, not the text file that is needed here.")
    encoding, mark_length = encoding_at_start(head)
    head = head[mark_length:]
    if encoding is None:
        # ASCII reads the same in every candidate, so the choice waits for the first byte that differs.
        while head and head.isascii():
            yield head.decode("ascii")
            head = next(chunks, b"")
        head = _at_least(head, chunks)
        encoding = encoding_of(head, fallback)
    decoder = codecs.getincrementaldecoder(encoding)("touchstone-mark")
    for chunk in chain([head], chunks):
        yield decoder.decode(chunk)
    yield decoder.decode(b"", final=True)


def _at_least(head: bytes, chunks: Iterator[bytes]) -> bytes:
    """`head` and a chunk's worth of what follows it, so that no guess rests on a cut character."""
    more = b""
    while len(more) < CHUNK_BYTES and (chunk := next(chunks, b"")):
        more += chunk
    return head + more


def _refusing_bad_bytes(pieces: Iterable[str], source: str) -> Iterator[str]:
    line = 1
    for piece in pieces:
        if (position := piece.find(BAD_BYTE)) >= 0:
            line += piece.count("\n", 0, position)
            raise UserError(f"{source}, line {line}: {BAD_BYTE_PROBLEM}")
        line += piece.count("\n")
        yield piece


class _Utf8Stream(io.RawIOBase):
    def __init__(self, pieces: Iterable[str]) -> None:
        self._chunks = (piece.encode() for piece in pieces if piece)
        self._unread = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        unread = self._unread or memoryview(next(self._chunks, b""))
        count = min(len(buffer), len(unread))
        buffer[:count] = unread[:count]
        self._unread = unread[count:]
        return count
