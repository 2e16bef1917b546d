"""The chat format that the instruction mix, tuning and evaluation must agree on, token for token."""

import re
from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import lru_cache
from typing import Any

from jinja2 import TemplateError

from touchstone_core.settings import Settings

Message = Mapping[str, Any]
Tools = Sequence[Mapping[str, Any]]

_QUESTION = {"role": "user", "content": "Q"}
_ANSWER = {"role": "assistant", "content": "Touchstone"}
_THINKING_SWITCHES = ("enable_thinking", "thinking")
_OPENED_THOUGHT = re.compile(r"<([\w:]*think\w*)>\s*\Z")


class ChatFormat(Settings):
    name: str
    jinja: str
    """A Hugging Face chat template. It writes the start token itself where the model has one."""
    end_of_turn: str
    """The token that ends an answer."""
    date: str = "2024-07-26"
    """What a template is told that today is, so that a prompt is the same tomorrow."""
    thinking: bool | None = None
    """Whether the prompt lets the model think before it answers. None leaves that to the template."""

    def render(self, tokenizer: Any, messages: Sequence[Message], tools: Tools = ()) -> str:
        """The text that the model continues with its next answer."""
        text = self.apply(tokenizer, messages, tools, prompt=True)
        return text + _forced_no_thought(self, tokenizer) if self.thinking is False else text

    def apply(self, tokenizer: Any, messages: Sequence[Message], tools: Tools = (), *, prompt: bool) -> str:
        """What the template itself writes, with or without the prompt for another answer."""
        text: str = tokenizer.apply_chat_template(
            # gpt-oss's template has another name for reasoning.
            [{**m, "thinking": m["reasoning_content"]} if "reasoning_content" in m else m for m in messages],
            tools=list(tools) or None,
            chat_template=self.jinja,
            add_generation_prompt=prompt,
            tokenize=False,
            strftime_now=datetime.fromisoformat(self.date).strftime,
            **({} if self.thinking is None else dict.fromkeys(_THINKING_SWITCHES, self.thinking)),
        )
        return text

    def no_thought(self, tokenizer: Any) -> str:
        """What stands between the default prompt and an answer without reasoning. Empty for most models."""
        return _no_thought(self.model_copy(update={"thinking": None}), tokenizer)

    def prompt_ids(self, tokenizer: Any, messages: Sequence[Message], tools: Tools = ()) -> list[int]:
        return _encode(tokenizer, self.render(tokenizer, messages, tools))

    def answer_ids(self, tokenizer: Any, answer: str) -> list[int]:
        """What tuning teaches the model to write after `prompt_ids`."""
        return _encode(tokenizer, answer) + _encode(tokenizer, self.end_of_turn)


def opened_thought(prompt: str) -> str | None:
    """The closing tag, where a prompt ends in the tag that opens a thought."""
    opened = _OPENED_THOUGHT.search(prompt)
    return f"</{opened[1]}>" if opened else None


@lru_cache(maxsize=8)
def _no_thought(chat: ChatFormat, tokenizer: Any) -> str:
    prompt = chat.apply(tokenizer, [_QUESTION], prompt=True)
    try:
        answered = chat.apply(tokenizer, [_QUESTION, _ANSWER], prompt=False)
    except TemplateError:
        answered = ""
    lead = answered[len(prompt) :].rpartition(_ANSWER["content"])[0] if answered.startswith(prompt) else ""
    if lead.strip():
        return lead
    closing = opened_thought(prompt)
    return f"{closing}\n\n" if closing else ""


@lru_cache(maxsize=8)
def _forced_no_thought(chat: ChatFormat, tokenizer: Any) -> str:
    """The text that turns thinking off. Empty where the template's own switch does that."""
    usual = chat.model_copy(update={"thinking": None}).apply(tokenizer, [_QUESTION], prompt=True)
    return chat.no_thought(tokenizer) if chat.apply(tokenizer, [_QUESTION], prompt=True) == usual else ""


def _encode(tokenizer: Any, text: str) -> list[int]:
    ids: list[int] = tokenizer.encode(text, add_special_tokens=False)
    return ids
