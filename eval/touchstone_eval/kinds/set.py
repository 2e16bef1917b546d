"""Several short answers in any order, from the task's labels if it has any."""

import re
from functools import cache

from touchstone_eval.extract.cleaning import plain
from touchstone_eval.extract.sets import JOINER, SetReader, answer_part
from touchstone_eval.kinds.baselines import answering_alike
from touchstone_eval.kinds.label import gold_label, label_named
from touchstone_eval.kinds.record import Answered, AnswerKind, BadGold, Mark, Meta, Scorer, UnreadableGold
from touchstone_eval.replies import Reply
from touchstone_eval.statistics.metrics import f1
from touchstone_eval.task import Task

_PUNCTUATION = " .,;:-–—。，；、"
_SIGNATURES = {"accuracy": "share of rows whose set of answers is the gold set", "set_f1": "mean over rows"}


def set_scorer(answered: Answered, one_label: bool = False) -> Scorer:
    labels = answered.task.labels
    reader = SetReader(labels)
    gold_of = cache(lambda gold: reader.split(answer_part(gold)) or reader.split(plain(gold).lower()))

    def mark(text: str, row: Reply) -> Mark:
        gold = gold_of(row.gold)
        if not gold:
            raise UnreadableGold(row, "an answer")
        answers = reader.read(text, row.prompt)
        if one_label and len(labels.keys() & answers) > 1:
            answers = []
        said, wanted = _match_answers(answers, gold)
        right, set_f1 = float(said == wanted), f1(len(wanted), len(said), len(said & wanted))
        counts = {"rows": 1, "accuracy": right, "set_f1": set_f1}
        return Mark(
            ", ".join(answers) or None, right, counts, ", ".join(gold), vote=", ".join(sorted(answers))
        )

    return Scorer(mark, _SIGNATURES)


def _match_answers(answers: list[str], gold: list[str]) -> tuple[set[str], set[str]]:
    """Both as sets without spaces. An answer that only joins gold ones, as 甲和乙 does, counts as those."""
    wanted = {item.replace(" ", "") for item in gold}
    given: set[str] = set()
    for answer in answers:
        compact = answer.replace(" ", "")
        given |= {compact} if compact in wanted else _joined_items(answer, wanted) or {compact}
    return given, wanted


def _joined_items(answer: str, wanted: set[str]) -> set[str]:
    """Splits at the joiners that lie between gold items, and leaves other text as extra answers."""
    tokens = re.split(f"({JOINER})", answer)
    found: set[str] = set()
    longest, index = max(map(len, wanted), default=0), 0
    while index < len(tokens):
        end, compact, item = index, "", tokens[index]
        for position in range(index, min(len(tokens), index + 4 * longest + 1)):
            compact += tokens[position].strip()
            if len(compact) > longest:
                break
            if position % 2 == 0 and compact in wanted:
                end, item = position, compact
        found.add(item)
        index = end + 2
    return found - {""} if found & wanted else set()


def gold_text(gold: str) -> str:
    if not gold.strip(_PUNCTUATION):
        raise BadGold("holds nothing that a reply could be compared with. Correct it, or remove the row.")
    return gold


def _check_gold(task: Task, gold: str, meta: Meta) -> str:
    if not task.labels:
        return gold_text(gold)
    if label_named(task, gold):
        return gold
    pieces = [piece.strip() for piece in re.split(r"[,;，；、|\n]", gold) if piece.strip()]
    words = (word for piece in pieces for word in ([piece] if label_named(task, piece) else piece.split()))
    return ", ".join(gold_label(task, word) for word in words)


KIND = AnswerKind(
    metrics=tuple(_SIGNATURES),
    scorer=set_scorer,
    baselines=answering_alike,
    check_gold=_check_gold,
    list_separator=", ",
)
