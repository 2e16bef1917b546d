"""Telling a model's reasoning from its answer, by the marks that thinking models put around it."""

import re
from typing import NamedTuple

_TAGS = "think|thinking|thought|reasoning|seed:think"
_OPENING = re.compile(
    rf"<(?:{_TAGS})>|\[THINK\]|◁think▷"
    r"|<\|channel>(?:thought)?"  # Gemma 4
    r"|<\|channel\|>(?:analysis|commentary)?(?:<\|message\|>)?"  # gpt-oss
)
_CLOSING = re.compile(
    rf"(?:</(?:{_TAGS})>|\[/THINK\]|◁/think▷"
    r"|<channel\|>"
    r"|(?:<\|end\|>\s*)?(?:<\|start\|>assistant\s*)?<\|channel\|>final[^\n]{0,40}?<\|message\|>"
    # What is left of gpt-oss's mark where a server drops special tokens.
    r"|assistantfinal)\s*"
)
_END_OF_CHANNEL = re.compile(r"<\|(?:return|end)\|>\s*\Z")


class Thought(NamedTuple):
    reasoning: str
    answer: str
    # Whether the text has the opening mark, and not only the closing one.
    marked: bool
    # Where the text after the closing mark starts. None if the thought is not closed.
    end: int | None


def split_reasoning(text: str, *, opened: bool, cut: bool) -> Thought | None:
    """None if the text holds no reasoning. `opened` says that the prompt ends in an opening mark."""
    closing = next(reversed(list(_CLOSING.finditer(text))), None)
    thought = text[: closing.start()] if closing else text
    opening = None if opened and not _OPENING.match(text.lstrip()) else _OPENING.search(thought)
    before, reasoning = (text[: opening.start()], thought[opening.end() :]) if opening else ("", thought)
    if closing:
        answer = _END_OF_CHANNEL.sub("", text[closing.end() :]) or before.strip()
        return Thought(reasoning.strip(), answer, bool(opening), closing.end())
    # A model that ends its turn inside a thought that only the template opened was tuned to answer there.
    if opening or (opened and cut):
        return Thought(reasoning.strip(), "" if cut else before.strip(), bool(opening), None)
    return None


def opens_thought(prompt: str) -> bool:
    return any(not prompt[mark.end() :].strip() for mark in _OPENING.finditer(prompt))


def is_mark(token: str) -> bool:
    return bool(_OPENING.fullmatch(token) or _CLOSING.fullmatch(token))
