"""Digests by which the rows of two results are paired, whatever their order and ids."""

import re
import unicodedata
from collections.abc import Sequence
from os.path import commonprefix

from touchstone_core.store.fingerprint import fingerprint
from touchstone_eval.replies import Reply

_ASCII_MARKS = bytes(code for code in range(128) if not chr(code).isalnum())
_MARKS = re.compile(r"[\W_]+")


def letters_and_digits(text: str) -> str:
    """What is left of a text however it was spaced, quoted or cased."""
    if text.isascii():
        # Many times faster than the pattern, on prompts that hold whole pages.
        return text.encode().translate(None, _ASCII_MARKS).decode().lower()
    return _MARKS.sub("", unicodedata.normalize("NFKC", text)).casefold()


def row_digests(rows: Sequence[Reply]) -> list[tuple[str | None, str | None]]:
    """Of each row's own text and of its whole prompt. None where the file does not tell.

    Where the input is not known, the text is the prompt without the start and end that all prompts share,
    which are an instruction and a chat template.
    """
    if len(rows) > 1 and len({(row.prompt, row.input) for row in rows}) == 1:
        return [(None, None)] * len(rows)
    texts = [letters_and_digits(row.input or row.prompt) for row in rows]
    if not all(row.input for row in rows):
        prompts = [letters_and_digits(row.prompt) for row in rows]
        distinct = list(set(prompts) - {""})
        start = len(commonprefix(distinct)) if len(distinct) > 1 else 0  # noqa: RUF071
        end = len(commonprefix([text[start:][::-1] for text in distinct])) if len(distinct) > 1 else 0  # noqa: RUF071
        texts = [
            text if row.input else text[start : len(text) - end] or text
            for text, row in zip(texts, rows, strict=True)
        ]
    return [
        (fingerprint(text) if text else None, fingerprint(row.prompt) if row.prompt else None)
        for text, row in zip(texts, rows, strict=True)
    ]
