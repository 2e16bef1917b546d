"""Reading a verdict out of what a judge wrote."""

import json
import re
import unicodedata
from typing import Any

from touchstone_eval.judge.questions import Grading

# A number, perhaps with the scale that the judge had in mind, and not the start of a range or a longer word.
_VALUE = (
    r"(-?\d+(?:\.\d+)?)(?:\s*(?:/|out of)\s*(\d+))?(?![\dA-Za-z%]|[.,]\d|\s*(?:-|–|~|to|or|到|至|或|/)\s*\d)"
)
_CUES = {"score": "score|得分|评分|分数", "kind": "kind|类型"}


def read_verdict(text: str, grading: Grading) -> tuple[float, str] | None:
    """The verdict and its reason. None if there is no verdict, several that differ, or one off the scale."""
    text = text.rpartition("</think>")[2].strip()
    if "<think>" in text:
        return None
    objects, prose = _split_json(text, grading.key)
    plain = unicodedata.normalize("NFKC", prose).replace("*", "")
    cued = re.finditer(
        rf"(?:{_CUES[grading.key]})\"?\s*(?::|=|is|为|是)+\s*\"?{_VALUE}", plain, re.IGNORECASE
    )
    # The prose counts beside the objects, as an object may be quoted from the reply under judgement.
    values = {_on_scale(match, grading) for match in cued}
    values |= {_bare_value(str(found[grading.key]), grading) for found in objects}
    values = values or {_bare_value(plain, grading)}
    reason = str(objects[-1].get("reason", "")) if objects else text
    value = values.pop()
    return None if values or value is None else (value, reason)


def _split_json(text: str, key: str) -> tuple[list[dict[str, Any]], str]:
    """The JSON objects that have `key`, and the text around them."""
    decoder, at, kept_from = json.JSONDecoder(strict=False), 0, 0
    objects, prose = [], []
    while (start := text.find("{", at)) >= 0:
        try:
            found, at = decoder.raw_decode(text, start)
        except (ValueError, RecursionError):
            at = start + 1
            continue
        if key in found:
            objects.append(found)
            prose.append(text[kept_from:start])
            kept_from = at
    return objects, "\n".join([*prose, text[kept_from:]])


def _bare_value(text: str, grading: Grading) -> float | None:
    match = re.fullmatch(rf"{_VALUE}\s*(?:分|points?)?[.。]?", text.strip())
    return _on_scale(match, grading) if match else None


def _on_scale(match: re.Match[str], grading: Grading) -> float | None:
    value, scale = float(match[1]), float(match[2] or grading.highest)
    valid = scale == grading.highest and grading.lowest <= value <= grading.highest
    return value if valid and (value.is_integer() or not grading.whole_numbers) else None
