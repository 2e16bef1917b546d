"""Reading a completion, in the forms that servers give it."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from touchstone_eval.backends.api.refusals import is_filter_error, is_filtered
from touchstone_eval.backends.model import Answer

_REASONING_FIELDS = ("reasoning_content", "reasoning")


def read_completion(completion: Any) -> Answer:
    """Raises for one that holds a server's failure and not the model's answer."""
    choice, usage = (completion.get("choices") or [{}])[0], completion.get("usage") or {}
    reason, message = choice.get("finish_reason"), choice.get("message") or {}
    if is_filtered(reason) or is_filter_error(completion.get("error") or choice.get("error")):
        return Answer("", 0, False, filtered=True)
    if choice.get("error") or reason in ("error", "abort", "insufficient_system_resource"):
        raise ValueError(reason)
    text = choice["text"] if "text" in choice else message.get("content")
    reasoning = next(
        (field for field in map(message.get, _REASONING_FIELDS) if isinstance(field, str) and field), ""
    )
    if isinstance(text, list):
        reasoning += "".join(_text(part.get("thinking", "")) for part in text)
    if text is None:
        # A refusal is an answer, and so is a thought with nothing after it.
        text = message.get("refusal") or ("" if reason == "length" or reasoning else None)
    read, written, total = (_count(usage, f"{key}_tokens") for key in ("prompt", "completion", "total"))
    thought = _count(usage.get("completion_tokens_details") or usage, "reasoning_tokens")
    if read and total and total > read + (written or 0):
        # Gemini shows its reasoning only in the total.
        thought, written = total - read - (written or 0), total - read
    return Answer(
        _text(text).lstrip() if reasoning else _text(text),
        shots=0,
        prompt_cut=False,
        reply_cut=reason == "length",
        prompt_tokens=read,
        reply_tokens=written,
        reasoning=_text(reasoning).strip(),
        reasoning_tokens=thought or None,
    )


def joined(chunks: Iterable[Any]) -> dict[str, Any]:
    """The completion that a stream's chunks make."""
    message: dict[str, str] = defaultdict(str)
    reason, usage = "abort", None
    for chunk in chunks:
        usage = chunk.get("usage") or usage
        for choice in chunk["choices"]:
            reason = choice.get("finish_reason") or reason
            for key in ("content", *_REASONING_FIELDS):
                message[key] += choice["delta"].get(key) or ""
    return {"choices": [{"message": message, "finish_reason": reason}], "usage": usage}


def _text(content: object) -> str:
    if isinstance(content, list):
        content = "".join(part["text"] for part in content if part.get("type") == "text")
    if not isinstance(content, str):
        raise TypeError(content)
    # JSON can carry half of a surrogate pair, which no tokenizer takes.
    return content.encode(errors="replace").decode()


def _count(usage: dict[str, Any], key: str) -> int | None:
    value = usage.get(key)
    return value if isinstance(value, int) else None
