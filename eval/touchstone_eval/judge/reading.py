"""Reading a verdict out of what a judge wrote."""

import json
import re
import unicodedata
from collections.abc import Iterator
from typing import Any

from touchstone_eval.judge.rubrics import Rubric

# A number, perhaps with the scale that the judge had in mind, and not the start of a range or a longer word.
_VALUE = (
    r"(-?\d+(?:\.\d+)?)(?:\s*(?:/|out of)\s*(\d+))?(?![\dA-Za-z%]|[.,]\d|\s*(?:-|–|~|to|or|到|至|或|/)\s*\d)"
)
_CUES = {"score": "score|得分|评分|分数", "kind": "kind|类型"}


def read_verdict(text: str, rubric: Rubric) -> tuple[float, str] | None:
    """The verdict and its reason. None if there is no verdict, several that differ, or one off the scale."""
    text = text.rpartition("</think>")[2].strip()
    if "<think>" in text:
        return None
    objects = [found for found in _json_objects(text) if rubric.key in found]
    if objects:
        values = {_bare_value(str(found[rubric.key]), rubric) for found in objects}
        reason = str(objects[-1].get("reason", ""))
    else:
        plain = unicodedata.normalize("NFKC", text).replace("*", "")
        cued = re.finditer(
            rf"(?:{_CUES[rubric.key]})\"?\s*(?::|=|is|为|是)+\s*\"?{_VALUE}", plain, re.IGNORECASE
        )
        values = {_on_scale(match, rubric) for match in cued} or {_bare_value(plain, rubric)}
        reason = text
    value = values.pop()
    return None if values or value is None else (value, reason)


def _json_objects(text: str) -> Iterator[dict[str, Any]]:
    decoder, at = json.JSONDecoder(strict=False), 0
    while (at := text.find("{", at)) >= 0:
        try:
            found, at = decoder.raw_decode(text, at)
            yield found
        except (ValueError, RecursionError):
            at += 1


def _bare_value(text: str, rubric: Rubric) -> float | None:
    match = re.fullmatch(rf"{_VALUE}\s*(?:分|points?)?[.。]?", text.strip())
    return _on_scale(match, rubric) if match else None


def _on_scale(match: re.Match[str], rubric: Rubric) -> float | None:
    value, scale = float(match[1]), float(match[2] or rubric.highest)
    valid = scale == rubric.highest and rubric.lowest <= value <= rubric.highest
    return value if valid and (value.is_integer() or not rubric.whole_numbers) else None
