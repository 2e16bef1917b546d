"""A request's parameters, and what becomes of those that a server refuses."""

from typing import Any

from touchstone_eval.backends.api.refusals import named_parameter

Body = dict[str, Any]
# Each parameter that is set or, with None, left out, for this server. `_RENAMED_LIMIT` takes a value of ours.
Changes = dict[str, Any]

_RENAMED_LIMIT = "max_completion_tokens"
# A refusal may quote the whole request, so those that matter least are given up first.
_DISPENSABLE = (
    "repetition_penalty",
    "skip_special_tokens",
    "chat_template_kwargs",
    "enable_thinking",
    "reasoning_effort",
    "thinking",
    "stop",
    "seed",
    "top_p",
    "temperature",
)


def thinking_switches(on: bool) -> Body:
    """No one parameter is standard. A server ignores or refuses those that are not its own."""
    return {
        "chat_template_kwargs": {"enable_thinking": on, "thinking": on},  # vLLM, SGLang, llama.cpp
        "enable_thinking": on,  # DashScope
        "thinking": {"type": "enabled" if on else "disabled"},  # DeepSeek, GLM
        "reasoning_effort": "medium" if on else "none",  # OpenAI, Gemini, Ollama
        # Without a parser for reasoning, vLLM would delete Gemma 4's marks.
        "skip_special_tokens": False if on else None,
    }


def changed(body: Body, changes: Changes, extra_body: Body) -> Body:
    """What is sent. The user's `extra_body` has the last word."""
    body = body | changes
    if _RENAMED_LIMIT in changes:
        body[_RENAMED_LIMIT] = body.pop("max_tokens")
    return {key: value for key, value in (body | extra_body).items() if value is not None}


def next_change(sent: Body, complaint: str, extra_body: Body) -> Changes:
    """What might satisfy a server that refused `sent`. Empty if the complaint is of nothing of ours."""
    ours = sent.keys() - extra_body.keys()
    if "stream" in complaint.lower() and "stream" not in sent:
        # DashScope thinks only in a stream.
        if "enable_thinking" in complaint and "enable_thinking" not in sent.keys() | extra_body.keys():
            return {"enable_thinking": False}
        if "enable_thinking" in complaint or "only support stream" in complaint:
            return {"stream": True, "stream_options": {"include_usage": True}}
    if "max_tokens" in ours and _RENAMED_LIMIT in complaint and "too large" not in complaint:
        return {_RENAMED_LIMIT: True}
    refused = named_parameter(complaint, (name for name in _DISPENSABLE if name in ours))
    return {refused: None} if refused else {}


def dropped(changes: Changes) -> list[str]:
    """`enable_thinking` counts too where the server had it turned off."""
    return sorted(name for name, value in changes.items() if not value)
