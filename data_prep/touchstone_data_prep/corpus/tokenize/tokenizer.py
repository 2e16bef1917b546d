"""The model's own token ids, from gigatoken wherever it gives the same ones and else from `tokenizers`."""

import json
import re
import unicodedata
from functools import cache, cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from touchstone_core.errors import UserError
from touchstone_core.models import load_tokenizer
from touchstone_core.reading import read_json
from touchstone_core.store.atomic import write_text
from touchstone_core.store.fingerprint import FileDigests
from touchstone_data_prep.corpus.layout import Vocabulary

_PROBES = (
    "Net profit rose 12.5% to $1,234,567.89 (EUR 3.4m); it's NOT what they'VE said, isn't it?\n\n",
    "  two spaces,\ttab \n \n   indented\r\nline 00123456789 a_b-c/d https://x.example/a?b=1 ",
    "净利润同比增长１２.５％，“央行”宣布降息。\u3000繁體中文、かな、한글 📈 naïve e\u0301 ﬁ Ⅳ ½",
)
_UNCOMMON = re.compile("[^\0-\u017f\u2000-\u2027\u3000-\u3029\u4e00-\u9fa5\uff01-\uff5e]")
# gigatoken remembers every word that it meets, and Chinese clauses hardly ever repeat.
_CHARACTERS_PER_CACHE = 2**26


def tokenizer_digest(tokenizer: Path, digests: FileDigests) -> str:
    if tokenizer.is_file():
        config = tokenizer.with_name("tokenizer_config.json")
        return digests.of_file(tokenizer) + (digests.of_file(config) if config.is_file() else "")
    patterns = ("*.json", "*.txt", "*.model", "*.tiktoken")
    return digests.of_files(tokenizer, sorted(file for each in patterns for file in tokenizer.glob(each)))


def export_tokenizer(tokenizer: Path, end_of_document: str | None, path: Path) -> Vocabulary:
    """Save what transformers builds, so that no shard pays for importing it."""
    backend, end_of_sequence = _from_file(tokenizer) if tokenizer.is_file() else _from_model(tokenizer)
    token = end_of_document or end_of_sequence
    if token is None:
        raise UserError(f"{tokenizer} names no end-of-sequence token. Name one in 'end_of_document'.")
    if (end_id := backend.token_to_id(token)) is None:
        raise UserError(
            f"The document separator {token!r} is not in the vocabulary of {tokenizer}. "
            "Set 'end_of_document' to one of its tokens."
        )
    backend.no_truncation()
    backend.no_padding()
    write_text(path, backend.to_str())
    size = max(backend.get_vocab().values()) + 1
    probe = backend.encode("a")
    start_ids = probe.ids[: probe.special_tokens_mask.index(0)] if 0 in probe.special_tokens_mask else []
    fast = _is_reproduced(backend, _encoder(path.read_bytes(), end_id, True, tuple(start_ids)), start_ids)
    return Vocabulary(size=size, end_of_document_id=end_id, start_ids=start_ids, fast=fast)


def load_encoder(path: Path, vocabulary: Vocabulary) -> "Encoder":
    return _encoder(
        path.read_bytes(), vocabulary.end_of_document_id, vocabulary.fast, tuple(vocabulary.start_ids)
    )


# A worker loads the tokenizer once for all its shards.
@lru_cache(maxsize=1)
def _encoder(
    description: bytes, end_of_document_id: int, fast: bool, start_ids: tuple[int, ...]
) -> "Encoder":
    return Encoder(description, end_of_document_id, fast, start_ids)


def _from_file(path: Path) -> tuple[Any, str | None]:
    from tokenizers import Tokenizer

    try:
        backend = Tokenizer.from_file(str(path))
    except Exception as error:  # The library raises nothing narrower.
        raise UserError(f"{path} is not a tokenizer.json ({error}). Give the model's folder.") from None
    config = path.with_name("tokenizer_config.json")
    token = read_json(config).get("eos_token") if config.is_file() else None
    return backend, token["content"] if isinstance(token, dict) else token


def _from_model(folder: Path) -> tuple[Any, str | None]:
    tokenizer = load_tokenizer(folder)
    if not hasattr(tokenizer, "backend_tokenizer"):
        raise UserError(f"The tokenizer in {folder} has no `tokenizers` form. Add a tokenizer.json to it.")
    return tokenizer.backend_tokenizer, tokenizer.eos_token


def _is_reproduced(backend: Any, encoder: "Encoder", start_ids: list[int]) -> bool:
    """Only byte-level BPE without a rewriting normaliser is trusted to gigatoken, and only after a trial."""
    parts = (backend.normalizer, backend.decoder, backend.model)
    normalizer, decoder, model = (type(part).__name__ for part in parts)
    if normalizer not in ("NFC", "NoneType") or decoder != "ByteLevel" or model != "BPE":
        return False
    try:
        found = [encoder.encode(text)[:-1].tolist() for text in _PROBES]
    except (ValueError, RuntimeError, ImportError):
        return False
    return found == [start_ids + backend.encode(text, add_special_tokens=False).ids for text in _PROBES]


@cache
def _is_old_unicode(character: str) -> bool:
    """The two libraries know different versions of Unicode, so they disagree on its newer letters."""
    if unicodedata.ucd_3_2_0.category(character) != "Cn":
        return True
    return unicodedata.category(character)[0] in "SP" and not unicodedata.decomposition(character)


class Encoder:
    """A special token that a document spells out stays text: it must not end the document or open a turn."""

    def __init__(
        self, description: bytes, end_of_document_id: int, fast: bool, start_ids: tuple[int, ...] = ()
    ) -> None:
        self._start = np.array(start_ids, dtype=np.uint32)
        self._description, self._end, self._is_fast = description, np.uint32(end_of_document_id), fast
        self._fast: Any = None
        self._characters = 0

    def encode(self, text: str) -> NDArray[np.uint32]:
        """The ids of `text`, between the tokenizer's own start and the end-of-document id."""
        if self.is_fast_for(text):
            ids = self._encode_fast(text)
        else:
            ids = self._reference.encode(text, add_special_tokens=False).ids
        return np.concatenate([self._start, np.asarray(ids, dtype=np.uint32), [self._end]])

    def is_fast_for(self, text: str) -> bool:
        if not self._is_fast or self._added_tokens.search(text):
            return False
        return text.isascii() or all(map(_is_old_unicode, set(_UNCOMMON.findall(text))))

    def _encode_fast(self, text: str) -> Any:
        if self._fast is None or self._characters > _CHARACTERS_PER_CACHE:
            from gigatoken import Tokenizer

            self._fast, self._characters = Tokenizer.from_json(self._description), 0
        self._characters += len(text)
        return self._fast.encode(text)

    @cached_property
    def _added_tokens(self) -> re.Pattern[str]:
        # `tokenizers` writes them before the vocabulary, which is slow to parse and not needed here.
        start = self._description.index(b'"added_tokens":') + len(b'"added_tokens":')
        tokens, _ = json.JSONDecoder().raw_decode(self._description[start:].decode())
        return re.compile("|".join(re.escape(token["content"]) for token in tokens) or "(?!)")

    @cached_property
    def _reference(self) -> Any:
        from tokenizers import Tokenizer

        tokenizer = Tokenizer.from_buffer(self._description)
        tokenizer.encode_special_tokens = True
        return tokenizer
