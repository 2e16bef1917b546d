"""One row of a user's file as turns: Alpaca, ShareGPT and `messages` formats."""

import re
from typing import Any

from touchstone_core.reading import Record, as_text, parse_json
from touchstone_data_prep.mix.examples import turn
from touchstone_data_prep.mix.settings import FieldMap, Language

_COMMON = {"system": "system", "history": "history"}
_ALPACA = FieldMap(instruction="instruction", input="input", output="output", **_COMMON)
_BILINGUAL = [
    [
        FieldMap(
            instruction=pattern.format(language, "instruction"),
            input=pattern.format(language, "input"),
            output=pattern.format(language, "output"),
            language=language,
        )
        for language in ("en", "zh")
    ]
    for pattern in ("{0}_{1}", "{1}_{0}")
]
_CHATS = [FieldMap(messages=name, system="system") for name in ("messages", "conversations")]
_LAYOUTS = [*([chat] for chat in _CHATS), [_ALPACA], *_BILINGUAL]
# One of these tells a file of instructions.
KNOWN_COLUMNS = tuple(str(fields.messages or fields.output) for layout in _LAYOUTS for fields in layout)

_ROLES = {"system": "system", "developer": "system", "user": "user", "human": "user"} | dict.fromkeys(
    ("assistant", "gpt", "chatgpt", "bot", "model"), "assistant"
)
_HAN = re.compile("[\u3400-\u9fff]")
_LATIN_WORD = re.compile("[A-Za-z]+")


def usual_fields(record: Record) -> list[FieldMap]:
    """Go by what is filled in: Parquet and CSV files that join several formats have all their columns."""
    layouts = [[f for f in layout if str(f.messages or f.output) in record] for layout in _LAYOUTS]
    present = [layout for layout in layouts if layout] or [[_ALPACA]]
    filled = (layout for layout in present if any(record[str(f.messages or f.output)] for f in layout))
    return present[0] if len(present) == 1 else next(filled, present[0])


def read_turns(record: Record, fields: FieldMap) -> list[dict[str, str]]:
    """The turns in order. The last may be a request without an answer."""

    def text(column: str | None) -> str:
        return record.text(column, "") if column else ""

    if fields.messages:
        turns = [_message(record, message) for message in _list(record, fields.messages)]
    else:
        request = "\n".join(part for part in (text(fields.instruction), text(fields.input)) if part.strip())
        pairs = [*_list(record, fields.history), [request, text(fields.output)]]
        if not all(isinstance(pair, list | tuple) and len(pair) == 2 for pair in pairs):
            raise record.error(f"'{fields.history}' must be a list of [request, answer] pairs.")
        roles = ("user", "assistant")
        turns = [turn(role, _text(record, pair[side])) for pair in pairs for side, role in enumerate(roles)]
    system = turns.pop(0)["content"] if turns and turns[0]["role"] == "system" else text(fields.system)
    if len(turns) < 2 or any(t["role"] != ("user", "assistant")[i % 2] for i, t in enumerate(turns)):
        raise record.error("the turns must go user, assistant, user, assistant and so on.")
    for message in turns:
        if not message["content"].strip():
            raise record.error(f"the {'request' if message['role'] == 'user' else 'answer'} is empty.")
    return [turn("system", system), *turns] if system.strip() else turns


def language_of(turns: list[dict[str, str]]) -> Language:
    """Chinese where its characters outnumber the Latin words."""
    text = " ".join(message["content"] for message in turns)
    return "zh" if len(_HAN.findall(text)) > len(_LATIN_WORD.findall(text)) else "en"


def _list(record: Record, column: str | None) -> list[Any]:
    value = (record.get(column) if column else None) or []
    if isinstance(value, str):
        value = parse_json(value, f"{record.where}, '{column}'")
    if not isinstance(value, list):
        raise record.error(f"'{column}' must be a list.")
    return value


def _message(record: Record, message: Any) -> dict[str, str]:
    if not isinstance(message, dict):
        raise record.error("each turn must have `role` and `content`, or `from` and `value`.")
    message = {str(key).strip().lower(): value for key, value in message.items() if value is not None}
    role = str(message.get("role", message.get("from"))).strip().lower()
    if role not in _ROLES:
        raise record.error(f"a turn has the role '{role}'; only system, user and assistant are supported.")
    if message.get("tool_calls") or message.get("function_call") or message.get("weight") == 0:
        raise record.error("tool calls and turns of weight 0 are not supported.")
    content = message.get("content", message.get("value"))
    if isinstance(content, list) and all(isinstance(p, dict) and p.get("type") == "text" for p in content):
        content = "\n".join(_text(record, part.get("text")) for part in content)
    return turn(_ROLES[role], _text(record, content))


def _text(record: Record, value: Any) -> str:
    if isinstance(value, list | dict | bytes):
        raise record.error("a turn holds something other than text.")
    return "" if value is None else as_text(value)
