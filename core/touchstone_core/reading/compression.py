"""A file's bytes, unpacked when they are compressed. The content decides, since names are often wrong."""

import bz2
import gzip
import lzma
import re
import tempfile
import zlib
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from io import BufferedIOBase, BufferedReader
from pathlib import Path
from typing import IO

from touchstone_core.errors import UserError

CHUNK_BYTES = 2**18
_SUFFIXES = {".gz", ".gzip", ".bz2", ".xz", ".zst", ".zstd"}
_BZIP2 = re.compile(rb"BZh[1-9](1AY&SY|\x17rE8P\x90)")
# The second form is a skippable frame, with which pzstd starts its files.
_ZSTANDARD = re.compile(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18")


def format_suffix(path: Path) -> str:
    """The lower-case suffix under any compression: `.jsonl` for `a.JSONL.gz`."""
    suffix = path.suffix.lower()
    return Path(path.stem).suffix.lower() if suffix in _SUFFIXES else suffix


def open_binary(path: Path) -> BufferedReader:
    try:
        return path.open("rb")
    except (FileNotFoundError, NotADirectoryError):
        raise UserError(f"{path} does not exist. Check the path.") from None
    except IsADirectoryError:
        raise UserError(f"{path} is a folder, and a file is needed here.") from None
    except OSError as error:
        raise UserError(f"{path} cannot be read: {error.strerror}.") from None


def byte_chunks(path: Path) -> Generator[bytes, None, None]:
    with open_binary(path) as file:
        try:
            yield from _unpacked(file)
        except (EOFError, OSError, zlib.error, lzma.LZMAError) as error:
            raise UserError(f"{path} is damaged or cut short ({error}). Copy or download it again.") from None


@contextmanager
def open_seekable(path: Path, head: bytes, scratch: Path | None = None) -> Iterator[IO[bytes]]:
    """For formats that are read from their end. `head` is the first of `byte_chunks`."""
    with open_binary(path) as file:
        if file.read(len(head)) == head:
            file.seek(0)
            yield file
            return
    with tempfile.TemporaryFile(dir=scratch) as unpacked:
        unpacked.writelines(byte_chunks(path))
        unpacked.seek(0)
        yield unpacked


def _unpacked(file: BufferedReader) -> Iterator[bytes]:
    head = file.peek(16)
    if _ZSTANDARD.match(head):
        return _zstandard_chunks(file)
    stream: BufferedIOBase = file
    if head.startswith(b"\x1f\x8b"):
        stream = gzip.GzipFile(fileobj=file)
    elif head.startswith(b"\xfd7zXZ\0"):
        stream = lzma.LZMAFile(file)  # noqa: SIM115
    elif _BZIP2.match(head):
        stream = bz2.BZ2File(file)
    return iter(lambda: stream.read(CHUNK_BYTES), b"")


def _zstandard_chunks(file: BufferedReader) -> Iterator[bytes]:
    """Frame by frame, because the library's own stream takes a truncated file for a whole one."""
    import zstandard

    decompressor = zstandard.ZstdDecompressor(max_window_size=2**31)
    frame = decompressor.decompressobj()
    packed = b""
    try:
        # Small reads bound what one call can expand to.
        while packed := packed or file.read(8192):
            if frame.eof:
                frame = decompressor.decompressobj()
            if chunk := frame.decompress(packed):
                yield chunk
            packed = frame.unused_data if frame.eof else b""
    except zstandard.ZstdError as error:
        raise OSError(str(error)) from None
    if not frame.eof:
        raise EOFError("it ends inside a frame")
