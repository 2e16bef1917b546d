"""Noticing a server that cuts long prompts and says nothing, as Ollama does.

Its count of the prompt's tokens raises the doubt, and a test settles it: a server that reads the whole
prompt counts more tokens when words are put in front.
"""

import math
import re
import threading
from collections.abc import Callable
from operator import gt

Messages = list[dict[str, str]]

_PADDING = "Please read all of the text below. " * 2
# About the fewest tokens that a text can have: a word, three digits, or three Chinese characters each.
_PIECE = re.compile(r"[\u3400-\u9fff]{1,3}|\d{1,3}|[A-Za-z]+|[^\s\w]+")
# No context is this small, so such a count is no measure of the prompt.
SMALLEST_CONTEXT = 50

# From here on, any count may be a context, or the half of one that Ollama keeps of a longer prompt.
_USUAL_SMALLEST_CONTEXT = 1000


class TruncationCheck:
    """Safe to share between threads. What one test shows spares others."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        # Of the prompts that were read whole: the fewest tokens a piece, and the most by each measure.
        self._lowest_ratio, self._longest = 0.7, [0, 0, 0]
        self._fewest_pieces_cut = math.inf

    def was_cut(self, messages: Messages, tokens: int, count: Callable[[Messages], int | None]) -> bool:
        """`tokens` is the server's count of `messages`, and `count` asks it for another."""
        text = " ".join(message["content"] for message in messages)
        pieces = len(_PIECE.findall(text))
        # Pieces understate Chinese, and bytes understate numbers.
        size = [tokens, pieces, len(text.encode(errors="replace"))]
        with self._lock:
            if not self._in_doubt(tokens, pieces, longest_yet=any(map(gt, size, self._longest))):
                return False
            # Ollama drops the oldest turns and keeps the system message.
            first = next(message for message in messages if message["role"] == "user")
            padded = count([m | {"content": _PADDING + m["content"]} if m is first else m for m in messages])
            if padded and padded <= tokens:
                self._fewest_pieces_cut = min(self._fewest_pieces_cut, pieces)
                return True
            self._lowest_ratio = min(self._lowest_ratio, 0.9 * tokens / max(pieces, 1))
            self._longest = list(map(max, size, self._longest))
            return False

    def _in_doubt(self, tokens: int, pieces: int, *, longest_yet: bool) -> bool:
        if tokens < SMALLEST_CONTEXT:
            return False
        may_be_full = tokens >= _USUAL_SMALLEST_CONTEXT or any(abs(tokens - n) <= 8 for n in (256, 512))
        near_a_cut_one = pieces > self._fewest_pieces_cut / 2
        return near_a_cut_one or tokens < self._lowest_ratio * pieces or (longest_yet and may_be_full)
