"""Guessing a row's next tokens from where its last ones occurred before (prompt lookup decoding).

With few rows, a step's time goes into reading the weights, so checking a guess is almost free. A guess is
kept only as far as the model chooses the same tokens, so no reply changes.
"""

from itertools import cycle, islice

# The longer the match, the further it is likely to go on: tokens matched, and tokens guessed.
_GUESSES = ((12, 8), (4, 3), (2, 1))
# A step with more tokens than this is bound by arithmetic.
_SPARE_TOKENS = 32
# Until then most rows are about to end.
_FIRST_GUESS_AFTER = 24


def draft(prompt: list[int], reply: list[int], room: int, rows: int) -> list[int]:
    """At most `room` tokens, for one of a step's `rows`."""
    most = min(room, _SPARE_TOKENS // rows)
    if len(reply) < _FIRST_GUESS_AFTER or most < 1:
        return []
    ids = prompt + reply
    text = "".join(map(chr, ids))
    for matched, guessed in _GUESSES:
        if (start := text.rfind(text[-matched:], 0, -1)) >= 0:
            return list(islice(cycle(ids[start + matched :]), min(guessed, most)))
    return []
