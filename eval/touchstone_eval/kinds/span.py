"""One short piece of text, or one of the task's labels if it has any."""

from touchstone_eval.kinds.baselines import answering_alike
from touchstone_eval.kinds.label import gold_label
from touchstone_eval.kinds.record import AnswerKind
from touchstone_eval.kinds.set import gold_text, set_scorer

KIND = AnswerKind(
    metrics=("accuracy", "set_f1"),
    scorer=lambda answered: set_scorer(answered, one_label=True),
    baselines=answering_alike,
    check_gold=lambda task, gold, meta: gold_label(task, gold) if task.labels else gold_text(gold),
    choices=lambda task, meta: tuple(task.labels),
)
