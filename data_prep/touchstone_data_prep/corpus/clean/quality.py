"""Language and quality rules that need no model. None of them counts digits against a document."""

import re

import numpy as np

from touchstone_data_prep.corpus.decontaminate.ngrams import (
    alphanumerics,
    code_points,
    fold,
    window_hashes,
    word_count,
)
from touchstone_data_prep.corpus.settings import Language

_SAMPLE_CHARACTERS = 2000
_LATIN_WORD = re.compile("[A-Za-zÀ-ÿ]+")
_ENGLISH = "the of and to in is that for with was are by from this have be it at as on"
# Frequent in Spanish, French, German, Portuguese, Italian, Dutch or Indonesian, and rare in English.
_FOREIGN = (
    "de la el que en los las del por con una para le les des et du un est dans pour qui sur der die und das "
    "den von zu mit ist nicht ein eine für auf im os não em um da di il che della è het een van voor "
    "yang dan untuk dengan"
)
_FOREIGN_WORDS, _ENGLISH_WORDS = frozenset(_FOREIGN.split()), frozenset(_ENGLISH.split())
# What draws a table, and white space, count neither as text nor as symbols.
_LAYOUT = re.compile("[ \t\n\u3000|.,:$%()=_+*—–\u2500-\u257f｜－（）％/-]+")
_GARBLED = re.compile("[\ufffd\ue000-\uefff]|锟斤拷|\\(cid:\\d+\\)")
_ENCODED = re.compile(r"[A-Za-z0-9+/]+=*")


def _sample(text: str) -> str:
    """Four samples from across the document, since a filing's first page is not like the rest."""
    if len(text) <= 4 * _SAMPLE_CHARACTERS:
        return text
    return "\n".join(
        text[start : start + _SAMPLE_CHARACTERS] for start in range(0, len(text) - 3, len(text) // 4)
    )


def language_of(text: str) -> Language:
    """A table without words counts as English, or as Chinese if its labels are."""
    sample = _sample(text)
    words = _LATIN_WORD.findall(sample)
    if not sample.isascii():
        codes = code_points(sample)
        han, kana, hangul, other = (
            int(np.count_nonzero((codes >= first) & (codes <= last)))
            for first, last in ((0x3400, 0x9FFF), (0x3041, 0x30FA), (0xAC00, 0xD7A3), (0x370, 0x1DFF))
        )
        if hangul + other / 3 > max(han, len(words)) or (kana > 0.3 * han and kana > len(words)):
            return "other"
        if han > len(words):
            return "zh"
    # Several, and in lower case: English tables are full of Los Angeles, `DE` and `S.A. de C.V.`
    foreign = list(filter(_FOREIGN_WORDS.__contains__, words))
    english = sum(map(_ENGLISH_WORDS.__contains__, map(str.lower, words)))
    return "other" if len(set(foreign)) > 1 and len(foreign) > max(english, 0.08 * len(words)) else "en"


def is_too_short(text: str, min_words: int) -> bool:
    start = 20 * min_words
    return word_count(text[:start]) < min_words and word_count(text) < min_words


def quality_fault(text: str) -> str | None:
    sample = _sample(text)
    if sum(map(len, _GARBLED.findall(sample))) > 0.05 * len(sample):
        return "garbled"
    if (
        sum(len(word) for word in sample.split() if len(word) >= 60 and _ENCODED.fullmatch(word))
        > len(sample) / 2
    ):
        return "encoded data"
    filled = alphanumerics(sample)
    if filled < 0.5 * len(sample) and filled < 0.5 * len(_LAYOUT.sub("", sample)):
        return "mostly symbols"
    letters = fold(text)
    hashes = np.sort(window_hashes(letters))
    if len(hashes) > 100 and np.count_nonzero(hashes[1:] != hashes[:-1]) < 0.2 * len(hashes):
        # A sparse table repeats its zeros.
        return "repetitive" if len(letters.translate(None, b"0123456789")) > len(letters) / 2 else None
    return None
