"""The kinds of answer. Each is a module here and a line in this table."""

from touchstone_eval.kinds import (
    entities,
    judged,
    label,
    number,
    number_or_text,
    option,
    relations,
    set,
    span,
    text,
)
from touchstone_eval.kinds.record import AnswerKind

KINDS: dict[str, AnswerKind] = {
    "label": label.KIND,
    "option": option.KIND,
    "number": number.KIND,
    "set": set.KIND,
    "span": span.KIND,
    "number_or_text": number_or_text.KIND,
    "entities": entities.KIND,
    "relations": relations.KIND,
    "text": text.KIND,
    "judged": judged.KIND,
}
