"""What came of a program, and its result as the text that is scored."""

import re
from dataclasses import dataclass
from decimal import Decimal
from typing import Literal

Cause = Literal[
    "no program",
    "unfinished",
    "syntax error",
    "missing library",
    "unsupported Python",
    "no access",
    "time limit",
    "memory limit",
    "recursion limit",
    "runtime error",
    "no result",
    "crash",
]
Value = bool | int | float | str

_SCALE = re.compile(r"(?i)percent|%|thousand|[mb]illion|trillion|[百千]?万亿?|亿")


@dataclass(frozen=True)
class Outcome:
    program: str
    # The result: one value, or the items of a list. A program that failed has none.
    values: tuple[Value, ...] = ()
    units: str = ""
    cause: Cause | None = None
    # What the model is told of the failure. It holds nothing measured, so that a resumed run finds its turn.
    error: str = ""

    def text(self, gold: str = "") -> str:
        """The result as a model would write it. `gold` only says whether truth is spelt yes or True."""
        found = _SCALE.search(self.units)
        scale = found[0].lower().replace("percent", "%") if found else ""
        truth = ("False", "True") if gold.strip().lower() in ("false", "true") else ("no", "yes")
        return "; ".join(truth[v] if isinstance(v, bool) else _scaled(_spelt(v), scale) for v in self.values)


def _spelt(value: int | float | str) -> str:
    if not isinstance(value, float):
        return str(value).strip()
    # Without binary noise, two ways to compute one answer get one vote.
    digits = 12 if abs(value) < 1e8 else 15
    return f"{Decimal(repr(float(f'{value:.{digits}g}'))):f}"


def _scaled(text: str, scale: str) -> str:
    if not (scale and text[-1:].isdigit()):
        return text
    return f"{text} {scale}" if scale.isascii() and scale != "%" else text + scale
