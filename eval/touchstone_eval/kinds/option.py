"""The letter of one of a question's options."""

from dataclasses import replace

from touchstone_eval.extract.claims import Force
from touchstone_eval.extract.labels import LabelReader, read_option_text
from touchstone_eval.kinds import label
from touchstone_eval.kinds.record import Answered, BadGold, Meta, Scorer
from touchstone_eval.replies import Reply
from touchstone_eval.task import Task


def options_of(row: Reply) -> dict[str, str]:
    options = row.meta.get("options") or {}
    pairs = options.items() if isinstance(options, dict) else zip("ABCDEFGHIJ", options, strict=False)
    return {str(letter): str(text) for letter, text in pairs}


def _scorer(answered: Answered) -> Scorer:
    reader = LabelReader.of(answered.task.labels)
    # Some exams have questions with several right options. Only there is a list an answer.
    several = any(len(reader.read(row.gold).labels) > 1 for row in answered.replies)

    def letters(text: str) -> str | None:
        choice = reader.read(text)
        return ",".join(sorted(choice.labels)) if several and choice.force > Force.IMPLIED else choice.label

    def read(text: str, row: Reply) -> str | None:
        return letters(text) if reader.read(text).labels else read_option_text(text, options_of(row))

    return label.class_scorer(answered.task, read, letters)


def _check_gold(task: Task, gold: str, meta: Meta) -> str:
    letter = label.gold_label(task, gold)
    if letter not in meta.get("options", [letter]):
        raise BadGold("names an option that the row does not have. Correct it.")
    return letter


def _choices(task: Task, meta: Meta) -> tuple[str, ...]:
    options = meta.get("options") or task.labels
    return tuple(options) if isinstance(options, dict) else tuple(task.labels)[: len(options)]


def _submitted(task: Task, reply: Reply) -> str:
    choice = LabelReader.of(task.labels).read(reply.reply)
    return (choice.label if choice.labels else read_option_text(reply.reply, options_of(reply))) or ""


KIND = replace(
    label.KIND,
    scorer=_scorer,
    check_gold=_check_gold,
    choices=_choices,
    submitted=_submitted,
    has_options=True,
)
