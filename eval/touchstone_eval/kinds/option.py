"""The letter of one of a question's options."""

from dataclasses import replace

from touchstone_eval.extract.claims import Force
from touchstone_eval.extract.labels import Choice, LabelReader, read_option_text
from touchstone_eval.extract.question import OptionQuestion
from touchstone_eval.kinds import label
from touchstone_eval.kinds.record import Answered, BadGold, Meta, Scorer
from touchstone_eval.replies import Reply
from touchstone_eval.task import Task


def options_of(row: Reply) -> dict[str, str]:
    options = row.meta.get("options") or {}
    pairs = options.items() if isinstance(options, dict) else zip("ABCDEFGHIJ", options, strict=False)
    return {str(letter): str(text) for letter, text in pairs}


def _read(reader: LabelReader, text: str, row: Reply) -> Choice:
    question = OptionQuestion.of(row.input or row.prompt)
    choice = reader.read(text, question.asking)
    if choice.force >= Force.IMPLIED:
        return choice
    # A reply may go through the letters, and then conclude with an option's text.
    by_text = read_option_text(text, options_of(row) or question.options, question.asking)
    if by_text.label and (by_text.force >= Force.IMPLIED or not choice.labels):
        return Choice(by_text.labels, Force.MENTIONED, "the option's text")
    return choice


def _scorer(answered: Answered) -> Scorer:
    reader = LabelReader.of(answered.task.labels)
    # Some exams have questions with several right options. Elsewhere a list chooses nothing.
    several = any(len(reader.read(row.gold).labels) > 1 for row in answered.replies)

    def whole(choice: Choice) -> Choice:
        listed = several and choice.is_list
        return replace(choice, labels=frozenset([",".join(sorted(choice.labels))])) if listed else choice

    return label.class_scorer(
        answered.task,
        lambda text, row: whole(_read(reader, text, row)),
        lambda gold: whole(reader.read(gold)),
    )


def _check_gold(task: Task, gold: str, meta: Meta) -> str:
    letter = label.gold_label(task, gold)
    if letter not in meta.get("options", [letter]):
        raise BadGold("names an option that the row does not have. Correct it.")
    return letter


def _choices(task: Task, meta: Meta) -> tuple[str, ...]:
    options = meta.get("options") or task.labels
    return tuple(options) if isinstance(options, dict) else tuple(task.labels)[: len(options)]


def _submitted(task: Task, reply: Reply) -> str:
    return _read(LabelReader.of(task.labels), reply.reply, reply).label or ""


KIND = replace(
    label.KIND,
    scorer=_scorer,
    check_gold=_check_gold,
    choices=_choices,
    submitted=_submitted,
    has_options=True,
)
