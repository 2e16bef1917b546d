"""What providers mean when they refuse a request. Each has its own status codes and words."""

import re
from collections.abc import Iterable
from enum import Enum, auto


class Refusal(Enum):
    FILTERED = auto()
    TOO_LONG = auto()
    LIMIT_TOO_HIGH = auto()
    STILL_THINKING = auto()
    RATE_LIMIT = auto()
    # OpenAI's words for an empty account are DashScope's for its limit per minute.
    QUOTA = auto()
    NO_CREDIT = auto()
    KEY = auto()
    ADDRESS = auto()
    PASSING = auto()
    OTHER = auto()


def _any_of(*phrases: str) -> re.Pattern[str]:
    return re.compile("|".join(phrases), re.IGNORECASE)


_FILTERED = _any_of(
    "content_?filter|ResponsibleAIPolicyViolation",  # Azure
    "data_?inspection_?failed",  # DashScope
    "Content Exists Risk",  # DeepSeek
    "was flagged|content_policy_violation",  # OpenRouter, OpenAI
)
_TOO_LONG = _any_of(
    "context[ _](length|size|window|limit)|maximum (model|context) length",
    "(prompt|input|message)s? (is |are )?too (long|large)|too many tokens",
    "Range of input length should be",  # DashScope
    "exceeds the maximum number of tokens allowed",  # Gemini
    r"`inputs` (tokens \+ `max_new_tokens` must be|must have less than)",  # TGI
    "exceeds the maximum allowed length",  # SGLang
)
_REPLY_LIMIT = _any_of("max_?(completion_|new_|output_?)?tokens")
_PER_MINUTE = _any_of("aliyun|alibabacloud|token-limit|increase your quota limit|per.?minute")
_EMPTY_ACCOUNT = _any_of(r"platform\.openai\.com|free (allocated quota|tier)")
_FILTERED_FINISH = _any_of("content_filter|sensitive|safety|prohibited|recitation")


def classify(status: int, text: str) -> Refusal:
    if status in (400, 403, 422, 451) and _FILTERED.search(text):
        return Refusal.FILTERED
    if status in (401, 403):
        return Refusal.KEY
    if status in (404, 405) or 300 <= status < 400:
        return Refusal.ADDRESS
    if "insufficient_quota" in text and status == 429 and not _EMPTY_ACCOUNT.search(text):
        return Refusal.RATE_LIMIT if _PER_MINUTE.search(text) else Refusal.QUOTA
    if status == 402 or "insufficient_quota" in text:
        return Refusal.NO_CREDIT
    if status == 413 or (status in (400, 422, 500) and _TOO_LONG.search(text)):
        return Refusal.TOO_LONG
    if status == 429 and "Request too large" in text:
        # OpenAI: this one request is more than the account may use in a minute.
        return Refusal.TOO_LONG
    if status == 400 and "output limit was reached" in text:
        return Refusal.STILL_THINKING
    if status in (400, 422) and _REPLY_LIMIT.search(text):
        return Refusal.LIMIT_TOO_HIGH
    if status == 429:
        return Refusal.RATE_LIMIT
    return Refusal.PASSING if status in (408, 409, 425) or status >= 500 else Refusal.OTHER


def is_filtered(finish_reason: object) -> bool:
    return bool(_FILTERED_FINISH.match(str(finish_reason)))


def is_filter_error(error: object) -> bool:
    """For an error that comes with the status 200."""
    return bool(_FILTERED.search(str(error)))


def named_parameter(text: str, parameters: Iterable[str]) -> str | None:
    """The first of `parameters` that a refusal names."""
    return next((name for name in parameters if re.search(rf"\b{name}\b", text, re.IGNORECASE)), None)
