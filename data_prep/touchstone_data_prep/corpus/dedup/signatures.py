"""MinHash signatures of a document's wording and, apart from it, of its figures."""

import re
import unicodedata
from collections import Counter

import numpy as np
import xxhash
from numpy.typing import NDArray

from touchstone_data_prep.corpus.decontaminate.ngrams import fold, window_hashes

BANDS = 16
_WORDING_BINS = 128
_FIGURES = 64
_NO_FIGURE = 0xFFFFFFFF
_EMPTY = np.iinfo(np.uint64).max
_LOW_BITS = np.uint64(2**57 - 1)
SIGNATURE = np.dtype([("exact", "<u8"), ("wording", "<u2", _WORDING_BINS), ("figures", "<u4", _FIGURES)])

# The groups: a figure, the minus or bracket before it, and its scale. The sign is found by looking back,
# since a scan for digits alone is fast. Dates and times are matched whole, to be left out: a reprint
# differs in them and is still a copy.
_FIGURE = re.compile(
    r"([0-9０-９](?:(?<=(?<![0-9A-Za-z%])([-−－(（]).)|)"
    r"(?:(?<=[12])[09][0-9]{2}(?:[-/.][0-9]{1,2}[-/.][0-9]{1,2}| ?年)|[0-9]?(?::[0-9]{2}| ?[月日])"
    r"|[0-9０-９]*(?:[.,．][0-9０-９]+)*))(?:\s?((?:m|b|tr)illion|万亿|[万亿])|)"
)
_NUMERALS = "零一二两三四五六七八九十百千壹贰叁肆伍陆柒捌玖拾佰仟"
_SPELT_FIGURE = re.compile(
    rf"[{_NUMERALS}](?:(?<=[百千])分之[{_NUMERALS}点]+|[{_NUMERALS}万亿点]{{0,20}}[美港]?元)"
)
# A figure that recurs counts up to this often, so that list numbers do not crowd out the rest.
_OCCURRENCES = 3
_DATE_OR_TIME = re.compile(r".*[年月日:/-].*|\d{4}\.\d+\.\d+")
_BAND_MULTIPLIERS = np.array(
    [xxhash.xxh3_64_intdigest(bytes([index])) | 1 for index in range(_WORDING_BINS)], dtype=np.uint64
)


def signature(text: str) -> bytes:
    exact = xxhash.xxh3_64_intdigest(text)
    return exact.to_bytes(8, "little") + _wording(text, exact).tobytes() + _figures(text).tobytes()


def _wording(text: str, exact: int) -> NDArray[np.uint16]:
    """One-permutation MinHash: the least hash in each of 128 ranges, at the cost of one pass."""
    hashes = window_hashes(fold(text))
    if not len(hashes):
        hashes = np.array([exact], dtype=np.uint64)
    least = np.full(_WORDING_BINS, _EMPTY, dtype=np.uint64)
    np.minimum.at(least, (hashes >> np.uint64(57)).view(np.int64), hashes & _LOW_BITS)
    # In a short text, an empty range borrows from the next that is filled.
    filled = np.flatnonzero(least != _EMPTY)
    if len(filled) < _WORDING_BINS:
        least = least[filled.take(np.searchsorted(filled, np.arange(_WORDING_BINS)), mode="wrap")]
    return least.astype("<u2")


def _figures(text: str) -> NDArray[np.uint32]:
    """The 64 least hashes, in order: all figures of a short report, and a fair sample of a long one's.

    The hash of a figure's first occurrence is even, and those of its repeats are odd.
    """
    counts = Counter(() if text.isascii() else _SPELT_FIGURE.findall(text))
    for (digits, sign, scale), count in Counter(_FIGURE.findall(text)).items():
        if not _DATE_OR_TIME.fullmatch(digits):
            # Brackets make a figure negative, but not a share's code or a year.
            figure = digits if len(digits) > 3 and digits.isdigit() and sign in "(（" else sign + digits
            counts[unicodedata.normalize("NFKC", figure + scale).replace(",", "")] += count
    hashes = {
        xxhash.xxh32_intdigest(figure, seed=occurrence) & ~1 | (occurrence > 0)
        for figure, count in counts.items()
        for occurrence in range(min(count, _OCCURRENCES))
    }
    return np.array((sorted(hashes) + [_NO_FIGURE] * _FIGURES)[:_FIGURES], dtype="<u4")


def band_keys(signatures: NDArray[np.void]) -> NDArray[np.uint64]:
    """One row of keys for each document. Documents that share a key are compared."""
    weighted = (signatures["wording"] + np.uint64(1)) * _BAND_MULTIPLIERS
    # A band takes every 16th range, since neighbouring ranges of a short text repeat each other.
    keys: NDArray[np.uint64] = weighted.reshape(len(signatures), -1, BANDS).sum(axis=1, dtype=np.uint64)
    return keys


def figure_keys(signatures: NDArray[np.void]) -> NDArray[np.uint64]:
    weighted = signatures["figures"] * _BAND_MULTIPLIERS[:_FIGURES]
    keys: NDArray[np.uint64] = weighted.sum(axis=1, dtype=np.uint64)
    return keys


def is_near_copy(later: NDArray[np.void], earlier: NDArray[np.void], similarity: float) -> NDArray[np.bool_]:
    """Alike in wording, and the later one brings next to no figure that the earlier one lacks."""
    alike = (later["wording"] == earlier["wording"]).mean(axis=1) >= similarity
    ours, theirs = later["figures"], earlier["figures"]
    # Up to this hash, both lists are complete.
    limit = np.minimum(np.minimum(ours[:, -1:], theirs[:, -1:]), _NO_FIGURE - 1)
    both = np.sort(np.hstack([ours, theirs]), axis=1)
    twice = (both[:, 1:] == both[:, :-1]) & (both[:, 1:] <= limit)
    shared, known = twice.sum(axis=1), (ours <= limit).sum(axis=1)
    gone = (theirs <= limit).sum(axis=1) - shared
    # A figure that merely recurs, as in an added headline, is new only where it takes another's place.
    repeats = (ours & 1 & (ours <= limit)).sum(axis=1, dtype=int) - (both[:, 1:] & twice).sum(
        axis=1, dtype=int
    )
    new = known - shared - repeats + np.minimum(repeats, gone)
    has_a_stray_number = (new == 1) & (gone == 0) & (shared > 0)
    copies: NDArray[np.bool_] = alike & ((new <= 0.05 * known) | has_a_stray_number)
    return copies
