"""Answers with reasoning or tool calls, as the text that the chat template wants the model to write."""

import re
from collections.abc import Sequence
from typing import Any

from jinja2 import TemplateError

from touchstone_core.formats.chat import ChatFormat, Tools, opened_thought
from touchstone_core.formats.mix import LOSS, TAUGHT, is_taught
from touchstone_data_prep.mix.examples import CALLS, REASONING, ChatTurn, turn

UNUSED_REASONING = "reasoning unused, as the chat template has no place for it"
UNUSED_TOOLS = "list of tools unused, as the chat template has no place for it"
UNUSED_TEXT = "text beside a tool call unused, as the chat template has no place for it"
# A template is a program: given a turn that it does not expect, it may also fail as Python does.
TEMPLATE_ERRORS = (TemplateError, TypeError, ValueError)

_INLINE_THOUGHT = re.compile(r"\s*+(?:<think>)?(.*?)</think>\s*(\S.*)", re.DOTALL)
_REQUEST = turn("user", "Q")
_FUNCTION = {"name": "probed_tool", "description": "", "parameters": {"type": "object", "properties": {}}}
_CALL = {"id": "123456789", "type": "function", "function": {"name": "probed_call", "arguments": {}}}


class AnswerWriter:
    """Finds what a template can hold by trying it: templates declare nothing."""

    def __init__(self, chat: ChatFormat, tokenizer: Any) -> None:
        self._chat, self._tokenizer = chat, tokenizer
        prompt = self._try([_REQUEST], prompt=True)
        self._no_thought = chat.no_thought(tokenizer) if prompt and chat.thinking is not False else ""
        # DeepSeek-R1's template opens a thought in the prompt, and strips it from every answer.
        self._closing_tag = opened_thought(prompt)
        thought = self._try([_REQUEST, turn("assistant", "A") | {REASONING: "probed_thought"}])
        self._writes_reasoning = thought.startswith(prompt) and "probed_thought" in thought
        self.has_reasoning = bool(self._writes_reasoning or self._closing_tag)
        self._lists_tools = "probed_tool" in self._try(
            [_REQUEST], [{"type": "function", "function": _FUNCTION}]
        )
        result = turn("tool", "probed_result") | {"tool_call_id": _CALL["id"]}
        called = self._try([_REQUEST, turn("assistant", "") | {CALLS: [_CALL]}, result])
        self.has_tools = "probed_call" in called and "probed_result" in called

    def with_reasoning_apart(self, messages: list[ChatTurn]) -> list[ChatTurn]:
        """A thought in tags within an answer, where the template has a form of its own for one."""
        if not self.has_reasoning:
            return messages
        return [_thought_apart(message) for message in messages]

    def write(self, given: Sequence[ChatTurn], tools: Tools, edits: set[str]) -> list[ChatTurn]:
        """The turns, with `TAUGHT` on each answer that needs it. Adds to `edits` what is left unused."""
        messages = [dict(message) for message in given]
        if tools and not self._lists_tools:
            edits.add(UNUSED_TOOLS)
        for message in messages:
            if not self.has_reasoning and message.pop(REASONING, None):
                edits.add(UNUSED_REASONING)
        for index, message in enumerate(messages):
            if is_taught(message) and (self._no_thought or REASONING in message or CALLS in message):
                message[TAUGHT] = self._as_last_turn(messages[:index], message, tools)
                if CALLS in message and message["content"].strip() not in message[TAUGHT]:
                    edits.add(UNUSED_TEXT)
                if index < len(messages) - 1:
                    self._fit_to_history(messages, index, tools)
        return messages

    def _as_last_turn(self, history: list[ChatTurn], answer: ChatTurn, tools: Tools) -> str:
        chat = self._chat
        if CALLS in answer or (REASONING in answer and self._writes_reasoning):
            prompt = chat.render(self._tokenizer, history, tools)
            whole = chat.apply(self._tokenizer, [*history, answer], tools, prompt=False)
            if not whole.startswith(prompt):
                raise TemplateError("it does not write this answer as the continuation of its prompt")
            return whole[len(prompt) :].rstrip()
        thought = f"{answer[REASONING].strip()}\n{self._closing_tag}\n\n" if REASONING in answer else ""
        # Leading space would merge into the last token of the prompt with thinking off.
        return f"{thought or self._no_thought}{answer['content'].lstrip()}{chat.end_of_turn}"

    def _fit_to_history(self, messages: list[ChatTurn], index: int, tools: Tools) -> None:
        """Teach an earlier answer as the last prompt has it, unless that has lost its reasoning."""
        answer = messages[index]
        last_prompt = self._chat.render(self._tokenizer, messages[:-1], tools)
        prompt = self._chat.render(self._tokenizer, messages[:index], tools)
        for form in (answer[TAUGHT], answer[TAUGHT].removeprefix(self._no_thought)):
            if last_prompt.startswith(prompt + form):
                answer[TAUGHT] = form
                return
        del answer[TAUGHT]
        answer[LOSS] = False

    def _try(self, messages: list[ChatTurn], tools: Tools = (), *, prompt: bool = False) -> str:
        try:
            if prompt:
                return self._chat.render(self._tokenizer, messages)
            return self._chat.apply(self._tokenizer, messages, tools, prompt=False)
        except TEMPLATE_ERRORS:
            return ""


def _thought_apart(message: ChatTurn) -> ChatTurn:
    found = message["role"] == "assistant" and _INLINE_THOUGHT.fullmatch(message["content"])
    if not found:
        return message
    thought = message.get(REASONING) or found[1].strip()
    return message | {"content": found[2]} | ({REASONING: thought} if thought else {})
