"""Noticing a server that cuts long prompts and says nothing, as Ollama does.

Its count of the prompt's tokens raises the doubt, and a test settles it: a server that reads the whole
prompt counts more tokens when words are put in front.
"""

import re
import threading
from collections.abc import Callable

Messages = list[dict[str, str]]

_PADDING = "Please read all of the text below. " * 2
# About the fewest tokens that a text can have: a word, three digits, or three Chinese characters each.
_PIECE = re.compile(r"[\u3400-\u9fff]{1,3}|\d{1,3}|[A-Za-z]+|[^\s\w]+")
# No context is this small, so such a count is no measure of the prompt.
SMALLEST_CONTEXT = 50


class TruncationCheck:
    """Safe to share between threads. What one test shows spares others."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._found = False
        # Of the prompts that were read whole: the fewest tokens a piece, the most pieces, the most tokens.
        self._lowest_ratio, self._most_pieces, self._most_tokens = 0.7, 0, 0

    def was_cut(self, messages: Messages, tokens: int, count: Callable[[Messages], int | None]) -> bool:
        """`tokens` is the server's count of `messages`, and `count` asks it for another."""
        pieces = sum(len(_PIECE.findall(message["content"])) for message in messages)
        with self._lock:
            if not self._in_doubt(pieces, tokens):
                return False
            # Ollama drops the oldest turns and keeps the system message.
            first = next(message for message in messages if message["role"] == "user")
            padded = count([m | {"content": _PADDING + m["content"]} if m is first else m for m in messages])
            if padded and padded <= tokens:
                self._found = True
                return True
            self._lowest_ratio = min(self._lowest_ratio, 0.9 * tokens / max(pieces, 1))
            self._most_pieces, self._most_tokens = (
                max(self._most_pieces, pieces),
                max(self._most_tokens, tokens),
            )
            return False

    def _in_doubt(self, pieces: int, tokens: int) -> bool:
        if tokens < SMALLEST_CONTEXT:
            return False
        # Contexts are powers of two. A cut prompt fills one, or nearly so if it lost whole turns.
        context = 1 << (tokens - 9).bit_length()
        fills_context = context >= 256 and context - tokens <= (context // 4 if context >= 2048 else 8)
        longest_yet = pieces > self._most_pieces or tokens > self._most_tokens
        return tokens < self._lowest_ratio * pieces or (longest_yet and (fills_context or self._found))
