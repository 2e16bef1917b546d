"""One row of a user's file as a conversation whose turns are in order."""

import re
from dataclasses import dataclass, field
from typing import Any

from touchstone_core.formats.mix import LOSS
from touchstone_core.formats.rows import Language
from touchstone_core.reading import Record, parse_json
from touchstone_data_prep.mix.examples import CALLS, REASONING, ChatTurn, turn, up_to_last_taught
from touchstone_data_prep.mix.settings import FieldMap
from touchstone_data_prep.mix.sources.messages import read_content, read_message, read_tools

TOOL_COLUMNS = ("tools", "functions")
CONTEXT_ONLY = "answers marked as bad are not taught"
# Some files say in this way whether the answer holds reasoning.
_SWITCH = re.compile(r"\s*(on|off|true|false|yes|no|0|1|low|medium|high)?\s*", re.IGNORECASE)
_HAN = re.compile("[\u3400-\u9fff]")
_LATIN_WORD = re.compile("[A-Za-z]+")
# A spreadsheet's cell holds turns as JSON.
_TURNS_AS_TEXT = re.compile(r'\s*\[?\s*\{\s*"(role|from|content)"\s*:.*"(role|value|content)"\s*:', re.DOTALL)


@dataclass
class ParsedConversation:
    # Empty when every answer is marked as bad.
    turns: list[ChatTurn] = field(default_factory=list)
    tools: list[dict[str, Any]] = field(default_factory=list)
    edits: set[str] = field(default_factory=set)
    unused_keys: set[str] = field(default_factory=set)


def read_conversation(record: Record, fields: FieldMap) -> ParsedConversation:
    conversation = ParsedConversation()
    turns = _in_order(record, _given_turns(record, fields, conversation.unused_keys), conversation.edits)
    reasoning = record.get(fields.reasoning) if fields.reasoning else None
    if isinstance(reasoning, str | list) and reasoning and not _SWITCH.fullmatch(str(reasoning)):
        last = next(each for each in reversed(turns) if each["role"] == "assistant")
        last.setdefault(REASONING, read_content(record, "assistant", reasoning)[-1]["content"])
    if turns[-1]["role"] != "assistant":
        conversation.edits.add("unanswered last turn removed")
    if any(LOSS in each for each in turns):
        conversation.edits.add(CONTEXT_ONLY)
    conversation.turns = up_to_last_taught(turns)
    for column in TOOL_COLUMNS:
        if not conversation.tools and record.get(column):
            conversation.tools = read_tools(record, column)
    return conversation


def conversation_language(turns: list[ChatTurn]) -> Language:
    """Chinese where its characters outnumber the Latin words."""
    text = " ".join(message["content"] for message in turns)
    return "zh" if len(_HAN.findall(text)) > len(_LATIN_WORD.findall(text)) else "en"


def _given_turns(record: Record, fields: FieldMap, unused: set[str]) -> list[ChatTurn]:
    def text(column: str | None) -> str:
        return record.text(column, "") if column else ""

    def read(messages: list[Any]) -> list[ChatTurn]:
        return [each for message in messages for each in read_message(record, message, unused)]

    def held_turns(column: str | None) -> list[ChatTurn]:
        """Prompts and completions can be lists of turns too."""
        value = record.get(column) if column else None
        if isinstance(value, str) and column not in ("instruction", "output") and _TURNS_AS_TEXT.match(value):
            value = parse_json(value, f"{record.where}, '{column}'")
        messages = value if isinstance(value, list) else [value]
        return read(messages) if all(isinstance(message, dict) for message in messages) else []

    if fields.messages:
        turns = read(_list(record, fields.messages))
    else:
        turns = []
        for entry in _list(record, fields.history):
            if isinstance(entry, list | tuple) and len(entry) == 2:
                turns += read_content(record, "user", entry[0]) + read_content(record, "assistant", entry[1])
            elif isinstance(entry, dict):
                turns += read([entry])
            else:
                raise record.error(f"'{fields.history}' must be a list of [request, answer] pairs.")
        asked = held_turns(fields.instruction)
        if not asked and not text(fields.instruction) and isinstance(record.get(fields.input or ""), list):
            asked = held_turns(fields.input)
        turns += asked or [
            turn("user", "\n".join(filter(str.strip, (text(fields.instruction), text(fields.input)))))
        ]
    if fields.output and not (fields.messages and turns and turns[-1]["role"] == "assistant"):
        answer = held_turns(fields.output) or [turn("assistant", text(fields.output))]
        # A preference pair's `chosen` may repeat the whole conversation.
        turns = answer if any(each["role"] == "user" for each in answer) else turns + answer
    if fields.system and not (turns and turns[0]["role"] == "system"):
        system = record.get(fields.system)
        system = system.get("parts", system) if isinstance(system, dict) else system
        is_parts = isinstance(system, list)
        turns = read_content(record, "system", system if is_parts else text(fields.system)) + turns
    return turns


def _in_order(record: Record, given: list[ChatTurn], edits: set[str]) -> list[ChatTurn]:
    """A system turn if any, then requests or tool results and answers by turns."""
    turns: list[ChatTurn] = []
    for message in given:
        role, before = message["role"], turns[-1] if turns else {"role": "system"}
        if role == "system" and not message["content"].strip():
            continue
        if role in ("user", "assistant") and not (message["content"].strip() or CALLS in message):
            raise record.error(f"the {'request' if role == 'user' else 'answer'} is empty.")
        if role == "assistant" and before["role"] == "system":
            edits.add("opening greeting removed")
        elif role == "tool":
            _add_result(record, turns, message)
        elif turns and role == before["role"]:
            turns[-1] = _joined(before, message)
            edits.add("turns of one speaker joined")
        elif role == "system" and turns:
            raise record.error("a system turn must come first.")
        else:
            turns.append(message)
    if not any(message["role"] == "assistant" for message in turns):
        raise record.error("the turns must go user, assistant, user, assistant and so on.")
    return turns


def _joined(first: ChatTurn, second: ChatTurn) -> ChatTurn:
    joined = first | second
    for key in ("content", REASONING):
        if key in joined:
            joined[key] = "\n".join(filter(None, (first.get(key), second.get(key))))
    if CALLS in joined:
        joined[CALLS] = first.get(CALLS, []) + second.get(CALLS, [])
    return joined


def _add_result(record: Record, turns: list[ChatTurn], result: ChatTurn) -> None:
    """In the order of the calls: most templates write no ids."""
    start = len(turns)
    while start and turns[start - 1]["role"] == "tool":
        start -= 1
    if not start or CALLS not in turns[start - 1]:
        raise record.error("a turn has the role 'tool', and follows no tool call.")
    places = {call["id"]: place for place, call in enumerate(turns[start - 1][CALLS]) if "id" in call}
    turns[start:] = sorted([*turns[start:], result], key=lambda each: places.get(each.get("tool_call_id"), 0))


def _list(record: Record, column: str | None) -> list[Any]:
    value = (record.get(column) if column else None) or []
    if isinstance(value, str):
        value = parse_json(value, f"{record.where}, '{column}'")
    if not isinstance(value, list):
        raise record.error(f"'{column}' must be a list.")
    return value
