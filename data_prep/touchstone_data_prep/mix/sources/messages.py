"""One turn, as OpenAI, Anthropic, Gemini, ShareGPT, LlamaFactory and ms-swift write it."""

import json
from typing import Any

from touchstone_core.formats.mix import LOSS
from touchstone_core.reading import Record, as_text, parse_json
from touchstone_data_prep.mix.examples import CALLS, REASONING, ChatTurn, turn
from touchstone_data_prep.mix.sources.marks import is_marked_bad, may_be_a_mark

_CALL = "tool_call"
_ROLES = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human", "prompter"), "user"),
    **dict.fromkeys(("assistant", "gpt", "chatgpt", "bot", "model", "ai"), "assistant"),
    **dict.fromkeys(
        ("tool", "function", "observation", "ipython", "tool_response", "function_response"), "tool"
    ),
    **dict.fromkeys(("tool_call", "function_call"), _CALL),
}
_ROLE_KEYS = ("role", "from", "speaker")
_CONTENT_KEYS = ("content", "value", "text", "parts")
_REASONING_KEYS = ("reasoning_content", "reasoning", "thinking", "thought", "reasoning_text")
_CALL_KEYS = ("tool_calls", "function_call")
# Axolotl marks spans of a turn in these.
_DETAIL_KEYS = ("train_detail", "training_detail")
_READ_KEYS = {*_ROLE_KEYS, *_CONTENT_KEYS, *_REASONING_KEYS, *_CALL_KEYS, *_DETAIL_KEYS, "tool_call_id", "id"}
# XTuner and Firefly put a request and its answer in one object.
_PAIRS = (("input", "output"), ("human", "assistant"), ("user", "assistant"))


def read_message(record: Record, message: Any, unused: set[str]) -> list[ChatTurn]:
    """One message may give several turns, as with tool results. Keys that are not read go into `unused`."""
    if not isinstance(message, dict):
        raise record.error("each turn must have `role` and `content`, or `from` and `value`.")
    message = _lowered(message)
    if (said := _first(message, _ROLE_KEYS)) is None:
        return _pair(record, message)
    if not (role := _ROLES.get(str(said).strip().lower())):
        raise record.error(f"a turn has the role '{said}'; system, user, assistant and tool are supported.")
    content = _first(message, _CONTENT_KEYS)
    if role == "tool":
        return [_result(message.get("tool_call_id"), content)]
    unused.update(
        key
        for key in message.keys() - _READ_KEYS
        if _is_text_or_list(message[key]) or may_be_a_mark(key, message[key])
    )
    if role == _CALL:
        turns = [turn("assistant", "") | {CALLS: _calls(record, content)}]
    else:
        turns = read_content(record, role, content)
    if answer := next((each for each in turns if each["role"] == "assistant"), None):
        if reasoning := next(filter(_is_text_or_list, map(message.get, _REASONING_KEYS)), None):
            answer[REASONING] = read_content(record, "assistant", reasoning)[-1]["content"]
        if calls := next(filter(None, map(message.get, _CALL_KEYS)), None):
            answer[CALLS] = _calls(record, calls)
        details = _first(message, _DETAIL_KEYS)
        marked = [
            message,
            _first(message, ("metadata", "meta")),
            *(details if isinstance(details, list) else []),
        ]
        if any(is_marked_bad(each) for each in marked if isinstance(each, dict)):
            answer[LOSS] = False
    return turns


def read_content(record: Record, role: str, content: Any) -> list[ChatTurn]:
    """Text, or a list of parts. Tool results among the parts become turns before this one."""
    if not isinstance(content, list):
        return [turn(role, _text(record, content))]
    message, results = turn(role, ""), []
    texts: dict[str, list[str]] = {"content": [], REASONING: []}
    for given in content:
        part = _lowered(given) if isinstance(given, dict) else {"text": given}
        kind, text = part.get("type", "text"), _first(part, ("text", "value", "thinking", "content"))
        if call := _first(part, ("functioncall", "function_call")) or kind in ("tool_use", _CALL):
            described = part.get("value", part) if call is True else call
            message[CALLS] = [*message.get(CALLS, []), *_calls(record, described)]
        elif response := _first(part, ("functionresponse", "function_response")):
            results.append(
                _result(None, response.get("response") if isinstance(response, dict) else response)
            )
        elif kind == "tool_result":
            results.append(_result(part.get("tool_use_id"), text))
        elif kind in ("thinking", "reasoning") or part.get("thought") is True:
            texts[REASONING].append(_text(record, text))
        elif kind in ("text", "input_text", "output_text") and text is not None:
            texts["content"].append(_text(record, text))
        else:
            raise record.error("a turn holds something other than text.")
        if role == "assistant" and is_marked_bad(part):
            message[LOSS] = False
    message |= {key: "\n".join(parts) for key, parts in texts.items() if any(parts)}
    return results if results and not message["content"] else [*results, message]


def read_tools(record: Record, column: str) -> list[dict[str, Any]]:
    """In OpenAI's form, which chat templates take. Nothing where the column holds something else."""
    given = record[column]
    if isinstance(given, str) and given.lstrip().startswith(("[", "{")):
        given = parse_json(given, f"{record.where}, '{column}'")
    tools = []
    for entry in given if isinstance(given, list) else [given]:
        if isinstance(entry, dict):
            declared = entry.get("functionDeclarations") or entry.get("function_declarations")
            for function in declared or [entry.get("function") or entry]:
                if not isinstance(function, dict) or not function.get("name"):
                    raise record.error(f"a tool in '{column}' has no name.")
                renamed = {"parameters" if key == "input_schema" else key: v for key, v in function.items()}
                renamed.pop("type", None)
                tools.append({"type": "function", "function": _without_nulls(renamed)})
    return tools


def _pair(record: Record, message: dict[str, Any]) -> list[ChatTurn]:
    for request, answer in _PAIRS:
        if request in message and answer in message:
            keys = {"system": "system", "user": request, "assistant": answer}
            turns = [turn(role, _text(record, message[key])) for role, key in keys.items() if key in message]
            turns[-1] |= {LOSS: False} if is_marked_bad(message) else {}
            return turns
    raise record.error("each turn must have `role` and `content`, or `from` and `value`.")


def _calls(record: Record, given: Any) -> list[dict[str, Any]]:
    if isinstance(given, str):
        given = parse_json(given, f"{record.where}, a tool call")
    calls = []
    for call in given if isinstance(given, list) else [given]:
        function = call.get("function") or call if isinstance(call, dict) else None
        if not isinstance(function, dict) or not isinstance(function.get("name"), str):
            raise record.error("a tool call has no name.")
        arguments = _first(function, ("arguments", "parameters", "input", "args")) or {}
        if isinstance(arguments, str):
            arguments = parse_json(arguments, f"{record.where}, a tool call's arguments")
        if not isinstance(arguments, dict):
            raise record.error("a tool call's arguments must be an object.")
        named = {"id": str(call["id"])} if call.get("id") else {}
        described = {"name": function["name"], "arguments": json.loads(_as_json(arguments))}
        calls.append({**named, "type": "function", "function": described})
    return calls


def _result(call_id: Any, content: Any) -> ChatTurn:
    parts = content if isinstance(content, list) else []
    if parts and all(isinstance(part, dict) and part.get("type") == "text" for part in parts):
        content = "\n".join(str(_first(part, ("text", "value")) or "") for part in parts)
    text = content if isinstance(content, str) else "" if content is None else _as_json(content)
    return turn("tool", text) | ({"tool_call_id": str(call_id)} if call_id else {})


def _as_json(value: Any) -> str:
    """Parquet also holds dates and decimals."""
    return json.dumps(value, ensure_ascii=False, default=as_text)


def _without_nulls(value: Any) -> Any:
    """Parquet gives each tool the keys of all the others, as nulls."""
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return json.loads(_as_json(value))


def _lowered(values: dict[Any, Any]) -> dict[str, Any]:
    return {str(key).strip().lower(): value for key, value in values.items() if value is not None}


def _first(values: dict[str, Any], keys: tuple[str, ...]) -> Any:
    return next((values[key] for key in keys if values.get(key) is not None), None)


def _is_text_or_list(value: Any) -> bool:
    return bool(value.strip() if isinstance(value, str) else isinstance(value, list) and value)


def _text(record: Record, value: Any) -> str:
    if isinstance(value, list | dict | bytes):
        raise record.error("a turn holds something other than text.")
    return "" if value is None else as_text(value)
