"""Which columns of a row hold the conversation, where the config does not say."""

from functools import lru_cache

from touchstone_core.reading import Record
from touchstone_core.reading.record import folded
from touchstone_data_prep.mix.settings import FieldMap

# Each in order of preference.
_CHATS = ("messages", "conversations")
_OTHER_CHATS = ("conversation", "contents", "dialog", "dialogue", "chat")
_REQUESTS = ("instruction", "query", "prompt", "question", "problem")
_OTHER_ANSWERS = ("response", "completion", "solution", "answer", "assistant", "chosen")
_SYSTEMS = ("system", "system_prompt", "system_instruction", "systemInstruction")
_REASONING = ("reasoning_content", "reasoning", "thinking", "thought", "cot", "complex_cot", "rationale")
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
# A file of instructions has at least one of these.
KNOWN_COLUMNS = (
    *_CHATS,
    "output",
    *(str(fields.output) for layout in _BILINGUAL for fields in layout),
    *_OTHER_ANSWERS,
    *_OTHER_CHATS,
)


def usual_fields(record: Record) -> list[FieldMap]:
    """Go by what is filled in: Parquet and CSV files that join several formats have all their columns."""
    filled = (name for name, value in record.fields.items() if value not in (None, "", []))
    return _layout(tuple(filled), tuple(record.fields))


@lru_cache(maxsize=256)
def _layout(filled: tuple[str, ...], present: tuple[str, ...]) -> list[FieldMap]:
    def first(*names: str | None, among: tuple[str, ...] = filled) -> str | None:
        known = set(map(folded, among))
        return next((name for name in names if name and folded(name) in known), None)

    if filled != present and not first(*KNOWN_COLUMNS):
        # So that the error names what is empty.
        return _layout(present, present)
    common = {"system": first(*_SYSTEMS), "reasoning": first(*_REASONING)}
    # Outside a preference pair, `chosen` may be a mark.
    chosen = first("chosen") if first("rejected") else None
    if chat := first(*_CHATS):
        return [FieldMap(messages=chat, output=chosen, **common)]
    if not first("output"):
        for layout in _BILINGUAL:
            if first(*(fields.output for fields in layout)):
                return [fields for fields in layout if first(fields.output, among=present)]
    request, answer = first(*_REQUESTS), first("output", chosen, *_OTHER_ANSWERS)
    if answer == "assistant":
        # Beside another answer, `user` is more likely a name.
        request = first("user", "human") or request
    subject = first("input", "context", *(name for name in _REQUESTS if name != request))
    if answer == "output":
        subject = "input"
    if (chat := first(*_OTHER_CHATS)) and not (answer and (request or first("input"))):
        return [FieldMap(messages=chat, output=chosen, **common)]
    columns = {"instruction": request or "instruction", "input": subject, "output": answer or "output"}
    return [FieldMap(**columns, history="history", **common)]
