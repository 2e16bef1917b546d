"""Which encoding some bytes are in. A doubtful case counts as UTF-8, whose decoder names the bad byte."""

import codecs
import re

_MARKS = [
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
    ("\ufeff".encode("gb18030"), "gb18030"),
]
_NOT_TEXT = {
    b"PK\x03\x04": "a zip archive or an Office file",
    b"\xd0\xcf\x11\xe0": "an old or password-protected Office file",
    b"%PDF-": "a PDF",
    b"PAR1\x15": "a Parquet file",
    b"\x89PNG": "an image",
    b"\xff\xd8\xff": "an image",
    b"version https://git-lfs": "a Git LFS pointer (`git lfs pull` fetches the real file)",
}
# Group 1: a four-byte character, or one from the rows of everyday Chinese and its punctuation.
# Latin-1, Big5 and Shift JIS often decode as GB18030 without an error, but mostly to other characters.
_GB18030_CHARACTER = re.compile(
    rb"([\x81-\xfe][0-9][\x81-\xfe][0-9]|[\xa1-\xa3\xa8\xa9\xb0-\xf7][\xa1-\xfe]|\xa8[\x43\x44])"
    rb"|([\x81-\xfe][\x40-\xfe]|[\x80-\xff])"
)
_ONE_CUT_UTF8_CHARACTER = re.compile(rb"[\0-\x7f]*[\xe0-\xef][\x80-\xbf][\0-\x7f]*")


def binary_kind(head: bytes) -> str | None:
    return next((kind for magic, kind in _NOT_TEXT.items() if head.startswith(magic)), None)


def encoding_at_start(head: bytes) -> tuple[str | None, int]:
    """What the first bytes settle, and the length of the byte order mark."""
    for mark, encoding in _MARKS:
        if head.startswith(mark):
            return encoding, len(mark)
    return _unmarked_utf16(head[:65536]), 0


def encoding_of(sample: bytes, fallback: str | None) -> str:
    """Choose among the encodings that agree on ASCII. `sample` holds the first bytes beyond it."""
    if _mostly_utf8(sample):
        return "utf-8"
    if _reads_as_gb18030(sample) and not _ONE_CUT_UTF8_CHARACTER.fullmatch(sample):
        return "gb18030"
    return fallback or "utf-8"


def _reads_as_gb18030(sample: bytes) -> bool:
    characters = _GB18030_CHARACTER.findall(sample)
    everyday = sum(1 for character, _ in characters if character)
    # Big5 lists the common traditional characters first, which makes it a handy table of them.
    others = (other.decode("gb18030", "ignore").encode("big5", "ignore") for _, other in characters if other)
    traditional = sum(b"\xa4\x40" <= other <= b"\xc6\x7e" for other in others)
    return everyday >= 0.2 * len(characters) and everyday + traditional >= 0.75 * len(characters)


def _mostly_utf8(sample: bytes) -> bool:
    try:
        codecs.getincrementaldecoder("utf-8")().decode(sample)
    except UnicodeDecodeError:
        valid = sample.decode(errors="ignore")
        bad_bytes = len(sample) - len(valid.encode())
        return len(valid) - len(valid.encode("ascii", "ignore")) >= bad_bytes
    return True


def _unmarked_utf16(head: bytes) -> str | None:
    """UTF-16 shows in the zero bytes of its line ends and ASCII. A stray zero in UTF-8 is not that."""
    zeros = head.count(0)
    if not zeros or (zeros < 0.1 * len(head) and _mostly_utf8(head)):
        return None
    ascii_counts = {}
    for encoding in ("utf-16-le", "utf-16-be"):
        text = codecs.getincrementaldecoder(encoding)("replace").decode(head)
        if "\0" not in text and text.count("\ufffd") <= len(text) / 1000:
            ascii_counts[encoding] = len(text.encode("ascii", "ignore")) + 10 * text.count("\n")
    return max(ascii_counts, key=ascii_counts.__getitem__, default=None)
