"""A file's bytes, unpacked by xopen, and its text, in the encoding that chardet names."""

import codecs
import errno
import io
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import IO, Any

from touchstone_core.errors import ReadFailed, UserError
from touchstone_core.progress import say
from touchstone_core.reading import limits

# The confidence from which chardet is believed. Nearly any bytes are valid Windows-1252, UTF-8 with one
# broken character too, so that takes a web page's own word for it.
_UNICODE = dict.fromkeys(["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"], 0.0)
_ENCODINGS = _UNICODE | {"gb18030": 0.0, "big5hkscs": 0.2, "cp949": 0.2, "cp1252": 0.9, "iso8859-1": 0.9}
_CANDIDATES = ["ascii", *_ENCODINGS]
# Stands for undecodable bytes, so that they cost one row and not the file.
BAD_BYTE = "\udc80"
BAD_BYTE_PROBLEM = "a byte here does not fit the file's encoding. Mend the line, or save the file as UTF-8."
codecs.register_error("touchstone-mark", lambda error: (BAD_BYTE, error.end))
_say_once = cache(say)


def format_suffix(path: Path) -> str:
    """The lower-case suffix under any compression: `.jsonl` for `a.JSONL.gz`."""
    return Path(re.sub(r"\.(gz|gzip|bz2|xz|zstd?)$", "", path.name.lower())).suffix


class Stream(io.BufferedReader):
    """A file's bytes, with the limit on how far they expand that xopen lacks."""

    def __init__(self, path: Path, packed: IO[bytes], unpacked: Any) -> None:
        # The first fill must show the encoding and the compression ratio. A small file needs no large buffer.
        if size := unpacked is packed and packed.seekable() and packed.seek(0, io.SEEK_END):
            packed.seek(0)
        super().__init__(unpacked, min(size + 4096, 2**26) if size else 2**26)
        self.path, self._packed, self._is_plain, self.head = path, packed, unpacked is packed, self.peek()

    def read1(self, size: int = -1, /) -> bytes:
        if not self._is_plain:
            limits.check_ratio(self.path, self._packed.tell(), self.raw.tell())
        return super().read1(size)

    def random_access(self) -> IO[bytes]:
        return self._packed if self._is_plain else io.BytesIO(self.read(limits.MAX_ZIPPED_BYTES))

    def text(self, tell: Callable[[str], object] | None = None, assume: str = "utf-8") -> io.TextIOWrapper:
        """`assume` is the encoding where the bytes leave doubt. One that is not Unicode is told."""
        from chardet import detect

        # ASCII says nothing of the encoding, so the sample leaves out most of what comes before other bytes.
        beyond = None if self.head.isascii() else re.search(rb"[\x80-\xff]", self.head)
        start = beyond.start() // 4 * 4 if beyond else 0
        sample = self.head[: min(start, 2048)] + self.head[start : start + 16384]
        found = detect(sample, include_encodings=_CANDIDATES, no_match_encoding=None, compat_names=False)
        name, confidence = found["encoding"] or "", found["confidence"]
        if not name and (confidence == 1 or b"\0" in sample):
            raise UserError(f"{self.path} is binary data ({found['mime_type']}), and text is needed here.")
        if sample.startswith(b"version https://git-lfs"):
            raise UserError(f"{self.path} is a Git LFS pointer. `git lfs pull` fetches the real file.")
        encoding = name if name in _ENCODINGS and confidence >= _ENCODINGS[name] else assume
        if beyond and encoding not in _UNICODE:
            tell(encoding) if tell else _say_once(f"{self.path} is not Unicode, and is read as {encoding}.")
        return io.TextIOWrapper(self, encoding, "touchstone-mark")


@contextmanager
def open_bytes(path: Path) -> Iterator[Stream]:
    """Whatever a library raises while it parses the stream becomes an error that names the file."""
    from xopen import xopen

    try:
        with path.open("rb") as file:
            # Without a name, xopen goes by the content. That misses only the files of pzstd.
            file.raw.name = path.name if path.suffix == ".zst" else ""  # type: ignore[attr-defined]
            yield Stream(path, file, xopen(file, "rb", threads=0))
    except (UserError, MemoryError, ImportError):
        raise
    except FileNotFoundError:
        raise ReadFailed(f"{path} does not exist. Check the path.") from None
    except Exception as error:
        if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):
            raise ReadFailed(f"{path} cannot be read: {error.strerror}.") from None
        raise UserError(f"{path} is damaged or cut short ({error}). Copy or save it again.") from None


def read_text(path: Path, *, assume: str = "utf-8", limit: int = limits.MAX_CHARACTERS) -> str:
    with open_bytes(path) as stream:
        text = stream.text(assume=assume).read(limit + 1)
    if len(text) > limit:
        raise UserError(f"{path} is longer than the limit of {limit:,} characters. Split it.")
    if BAD_BYTE in text:
        line = text.count("\n", 0, text.index(BAD_BYTE)) + 1
        raise UserError(f"{path}, line {line}: {BAD_BYTE_PROBLEM}")
    return text


def numbered_lines(text: IO[str], path: Path) -> Iterator[tuple[int, str]]:
    """A line over the limit is cut just beyond it, and its rest is passed over."""
    blank = 0
    for number, line in enumerate(iter(lambda: text.readline(limits.MAX_CHARACTERS + 1), ""), 1):
        if (blank := blank + 1 if line.isspace() else 0) > limits.MAX_LINES:
            raise UserError(f"{path}, line {number}: blank lines are over the limit of {limits.MAX_LINES:,}.")
        yield number, line
        while line and not line.endswith("\n"):
            line = text.readline(2**20)
