"""Text reduced to its letters and digits, and hashes of its windows.

Matching works on the UTF-8 bytes of that form. It needs no word splitter, so it treats both languages alike:
a window is about five English words or eight Chinese characters, whatever the spacing and punctuation.
"""

import re
import string
import unicodedata
from functools import cache, lru_cache

import numpy as np
from numpy.typing import NDArray

WINDOW_BYTES = 24
HAN_PER_WORD = 13 / 8

_LOWER = bytes.maketrans(string.ascii_uppercase.encode(), string.ascii_lowercase.encode())
_NOT_ALPHANUMERIC = bytes(code for code in range(128) if not chr(code).isalnum())
_HAN = re.compile("[\u3400-\u9fff]")
_WORD = re.compile(r"[^\W\u3400-\u9fff][^\s\u3000-\u9fff\uff00-\uff0f\uff1a-\uff20]*")
_MULTIPLIERS = np.array([0x9E3779B97F4A7C15, 0xC2B2AE3D27D4EB4F, 0xFF51AFD7ED558CCD], dtype=np.uint64)


def word_count(text: str) -> float:
    return len(_WORD.findall(text)) + len(_HAN.findall(text)) / HAN_PER_WORD


def code_points(text: str) -> NDArray[np.uint32]:
    return np.frombuffer(text.encode("utf-32-le", "replace"), dtype=np.uint32)


def alphanumerics(text: str) -> int:
    return int(np.count_nonzero(_folding_table().take(code_points(text))))


# Several steps in a row ask about the same document.
@lru_cache(maxsize=1)
def fold(text: str) -> bytes:
    if text.isascii():
        return text.encode().translate(_LOWER, _NOT_ALPHANUMERIC)
    folded = _folding_table().take(code_points(text))
    return str(folded[folded != 0].tobytes(), "utf-32-le").encode()


def source_offsets(text: str) -> NDArray[np.intp]:
    """For each byte of `fold(text)`, the position in `text` that it came from."""
    starts_character = np.frombuffer(fold(text), dtype=np.uint8) & 0xC0 != 0x80
    positions = np.flatnonzero(_folding_table().take(code_points(text)))
    return np.asarray(positions[np.cumsum(starts_character) - 1])


@lru_cache(maxsize=1)
def window_hashes(folded: bytes) -> NDArray[np.uint64]:
    """One hash for each position at which a whole window fits. The high bits are the best mixed."""
    count = len(folded) - WINDOW_BYTES + 1
    if count <= 0:
        return np.empty(0, dtype=np.uint64)
    words = np.ndarray((len(folded) - 7,), dtype="<u8", buffer=folded, strides=(1,))
    hashes = np.zeros(count, dtype=np.uint64)
    for offset, multiplier in zip(range(0, WINDOW_BYTES, 8), _MULTIPLIERS, strict=True):
        hashes ^= words[offset : offset + count]
        hashes *= multiplier
        hashes ^= hashes >> np.uint64(29)
    return hashes


@cache
def _folding_table() -> NDArray[np.uint32]:
    """Lower case and half width for a letter or digit, 0 for all else."""
    table = np.zeros(0x110000, dtype=np.uint32)
    for first, end in ((0x3400, 0x4DC0), (0x4E00, 0xA000), (0xAC00, 0xD7A4), (0x20000, 0x323B0)):
        table[first:end] = np.arange(first, end)
    for code in (*range(0x3400), *range(0xF900, 0x10000)):
        plain = unicodedata.normalize("NFKC", chr(code)).lower()[0]
        if chr(code).isalnum() and plain.isalnum():
            table[code] = ord(plain)
    return table
