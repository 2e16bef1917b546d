"""The `paper` protocol for TAT-QA and FinanceReasoning: their authors' rules, faults included."""

import ast
import math
import re
import string
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from touchstone_eval.benchmarks.finance_extra.program_of_thoughts import prediction
from touchstone_eval.extract.numbers import read_number
from touchstone_eval.kinds.record import Answered, Mark, Scorer, right_or_wrong
from touchstone_eval.replies import Reply

_SCALES = {"hundred": 100, "thousand": 1000, "million": 10**6, "billion": 10**9, "percent": 0.01}
_AROUND_NUMBERS = str.maketrans("", "", "'\"\\$€£¥%(),[]")
_PUNCTUATION = str.maketrans("", "", string.punctuation)
_CUE = re.compile(r"(?i)\banswer is\b[*\s:]*")
_FIRST_VALUE = re.compile(r"(?i)\b(true|yes)\b|\b(false|no)\b|(-?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)")
_TOLERANCE = 0.002


def _scale(words: str) -> float:
    return next((factor for name, factor in _SCALES.items() if name in words.lower()), 1)


def _is_number(text: str) -> bool:
    words = text.translate(_AROUND_NUMBERS).split()
    try:
        return not math.isnan(float(words[0])) and (len(words) == 1 or _scale(words[1]) != 1)
    except (IndexError, ValueError):
        return False


def _value(text: str) -> float | None:
    """With its own scale word, its percent sign, and brackets as a minus. `.5` has no value."""
    found = re.search(r"([+-]?\d+(\.\d+)?)|[+-]?\.\d", text.translate(_AROUND_NUMBERS))
    if not (found and found[1]):
        return None
    word = re.search(r"[\d.]\s?([a-zA-Z]+)", text)
    # A whole number stays one, and is then written without a point.
    number = float(found[1]) if found[2] or len(found[1]) > 300 else int(found[1])
    sign = -1 if re.search(r"\([\d.\s]+\)", text) else 1
    percent = 0.01 if re.search(r"[\d.\s]%", text.strip()) else 1
    return round(number * _scale(word[1] if word else "") * sign * percent, 4)


def _joined(items: Sequence[Any], scale: str) -> str:
    def spelt(item: str) -> str:
        value = _value(item) if _is_number(item) else None
        if value is None:
            return f"{item} {scale}" if scale else item
        return f"{value if '%' in item else round(value, 2) * _scale(scale):.4f}"

    return " ".join(spelt(str(item)) for item in sorted(items))


def _tokens(text: str) -> list[str]:
    words = (word if _is_number(word) else word.translate(_PUNCTUATION) for word in text.lower().split(" "))
    values = (str(_value(word)) if _is_number(word) else word for word in words)
    return re.sub(r"\b(a|an|the)\b", " ", " ".join(values)).split()


def tatqa_scores(items: Sequence[Any], scale: str, gold: Mapping[str, Any]) -> tuple[float, float]:
    """Exact match and F1 of an answer's items and scale. `gold` is a row's `meta`."""
    if not items:
        return 0.0, 0.0
    readings, first = [_joined(items, scale)], str(items[0])
    # A lone number is also tried unrounded, so that 0.2342 matches 23.42 percent.
    if (
        len(items) == 1
        and not scale
        and "%" not in first
        and _is_number(first)
        and (value := _value(first)) is not None
    ):
        readings.append(f"{value:.4f}")
    wanted = _tokens(_joined(gold["items"], gold["scale"]))

    def scores(said: list[str]) -> tuple[float, float]:
        shared = len({*said} & {*wanted})
        precision, recall = (shared / len({*side}) if side else 1.0 for side in (said, wanted))
        f1 = 2 * precision * recall / (precision + recall) if precision + recall else 0.0
        return float(said == wanted), float(np.round(f1, 2))

    exact, f1 = max(scores(_tokens(reading)) for reading in readings)
    return exact, exact if gold["answer_type"] in ("arithmetic", "count") else f1


def _items(answer: str) -> list[str]:
    """Several answers have semicolons between them, or are written as a list."""
    if answer.startswith("[") and answer.endswith("]"):
        with suppress(SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
            return list(map(str, ast.literal_eval(answer)))
    return [item.strip() for item in answer.split(";") if item.strip()]


def tatqa(answered: Answered) -> Scorer | str:
    if not all("items" in reply.meta for reply in answered.replies):
        return "The paper score needs each gold answer's scale and type: pass --data."

    def mark(text: str, row: Reply) -> Mark:
        answer = _CUE.split(text)[-1].strip().removesuffix(".")
        outcome = answered.outcome(row)
        items, scale = prediction(outcome) if outcome else (_items(answer), "")
        exact, f1 = tatqa_scores(items, scale, row.meta)
        return Mark(answer or None, exact, {"rows": 1, "exact_match": exact, "token_f1": f1})

    rule = "what follows the last 'answer is', split at semicolons, with numbers and scales normalised"
    if answered.outcomes:
        rule = "the result and its units as Program of Thoughts reads them, with numbers normalised"
    return Scorer(
        mark, {"exact_match": rule, "token_f1": f"over sets of words; {rule}"}, figure=("exact_match",)
    )


def _final_value(text: str) -> float | None:
    """The authors have a language model read the reply. Units are dropped and never applied; true is 1."""
    *before, last = _CUE.split(text)
    if before or "\n" not in text.strip():
        found = _FIRST_VALUE.search(re.sub(r"[$€£¥,{}\\]", "", last.replace("−", "-")))
        if found:
            return float(found[3]) if found[3] else float(bool(found[1]))
    number = read_number(text).number
    return float(number.value) if number else None


def _within_tolerance(text: str, row: Reply) -> Mark:
    said, gold = _final_value(text), _final_value(row.gold)
    if said is None or gold is None:
        return right_or_wrong(None, False)
    tolerance = 0 if row.gold.isalpha() else _TOLERANCE * abs(gold)
    return right_or_wrong(f"{said:.10g}", abs(said - gold) <= tolerance)


def financereasoning(_: Answered) -> Scorer:
    rule = "the first value after the last 'answer is' is within 0.2% of the gold answer"
    return Scorer(_within_tolerance, {"accuracy": rule})
