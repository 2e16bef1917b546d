"""The `strict` protocol: is the answer right? A reply is read first, and only then set beside the gold."""

import re
from collections.abc import Callable, Sequence
from functools import cache, partial

from touchstone_core.errors import UserError
from touchstone_eval.extract.claims import Force
from touchstone_eval.extract.cleaning import plain
from touchstone_eval.extract.items import EntityReader, Item, RelationReader
from touchstone_eval.extract.labels import LabelReader, read_option_text
from touchstone_eval.extract.numbers import read_number
from touchstone_eval.extract.sets import SetReader, answer_part, match_answers
from touchstone_eval.extract.texts import read_text
from touchstone_eval.replies import Reply
from touchstone_eval.results import UNPARSED
from touchstone_eval.scoring.marks import Mark, Scorer, right_or_wrong
from touchstone_eval.statistics import overlap
from touchstone_eval.statistics.metrics import class_counts, f1, item_counts
from touchstone_eval.task import Task

_YES_NO: dict[str, tuple[str, ...]] = {"yes": (), "no": ()}
_SHORTEST_ECHO = 40
_SHARE_RIGHT = "share of rows that are right; unparsed is wrong"


class UnreadableGold(UserError):
    def __init__(self, row: Reply, wanted: str) -> None:
        super().__init__(f"row {row.id} has the gold answer {row.gold[:80]!r}, which is not {wanted}")


def strict_scorer(task: Task, rows: Sequence[Reply], chain_of_thought: bool = False) -> Scorer:
    match task.kind:
        case "label" | "option":
            return _labels(task, rows)
        case "number":
            return _numbers()
        case "set" | "span":
            return _sets(task)
        case "entities":
            read = cache(EntityReader(task.labels).read)
            signature = "micro F1 over each row's set of (name, type)"
            return Scorer(lambda text, row: _items(read(text), read(row.gold)), {"entity_f1": signature})
        case "relations":
            return _relations(task)
        case _:
            return Scorer(partial(_text, task, chain_of_thought), overlap.strict_signatures(task.language))


def options_of(row: Reply) -> dict[str, str]:
    options = row.meta.get("options") or {}
    pairs = options.items() if isinstance(options, dict) else zip("ABCDEFGHIJ", options, strict=False)
    return {str(letter): str(text) for letter, text in pairs}


def _labels(task: Task, rows: Sequence[Reply]) -> Scorer:
    reader = LabelReader.of(task.labels)
    # Some of the authors' CPA questions have several right options. Only there is a list an answer.
    several = task.kind == "option" and any(len(reader.read(row.gold).labels) > 1 for row in rows)

    def read(text: str) -> str | None:
        choice = reader.read(text)
        return ",".join(sorted(choice.labels)) if several and choice.force > Force.IMPLIED else choice.label

    def mark(text: str, row: Reply) -> Mark:
        # A prompt's own examples are no answer, where a model repeats the prompt before it answers.
        text = text.removeprefix(row.prompt) if len(row.prompt) > _SHORTEST_ECHO else text
        answer = read(text)
        if task.kind == "option" and not reader.read(text).labels:
            answer = read_option_text(text, options_of(row))
        gold = read(row.gold)
        if gold is None:
            raise UnreadableGold(row, f"one of {', '.join(task.labels)}")
        return Mark(answer, float(answer == gold), class_counts(gold, answer or UNPARSED), gold)

    signatures = {
        "weighted_f1": "F1 of each gold label, weighted by its rows; unparsed is a class of its own",
        "accuracy": _SHARE_RIGHT,
        "mcc": "Matthews correlation over all classes; unparsed is a class of its own",
    }
    return Scorer(mark, signatures)


def _numbers() -> Scorer:
    yes_no, number_in = LabelReader.of(_YES_NO), cache(read_number)

    def mark(text: str, row: Reply) -> Mark:
        reading, choice = number_in(text), yes_no.read(text)
        word = None if reading.stated and choice.force < Force.EXPLICIT else choice.label
        number = None if word and choice.force is Force.EXPLICIT and not reading.stated else reading.number
        # "Yes, it rose 5%" answers a question of either sort, and a reader knows which one was asked.
        if gold_number := number_in(row.gold).number:
            right = number is not None and number.equals(gold_number)
            return right_or_wrong(str(number) if number else word, right, str(gold_number))
        gold = yes_no.read(row.gold).label
        if gold is None:
            raise UnreadableGold(row, "a number, yes or no")
        return right_or_wrong(word or (str(number) if number else None), word == gold, gold)

    return Scorer(mark, {"accuracy": f"{_SHARE_RIGHT}; equal at the reply's precision, from two digits"})


def _sets(task: Task) -> Scorer:
    reader = SetReader(task.labels)
    gold_of = cache(lambda gold: reader.split(answer_part(gold)) or reader.split(plain(gold).lower()))

    def mark(text: str, row: Reply) -> Mark:
        gold = gold_of(row.gold)
        if not gold:
            raise UnreadableGold(row, "an answer")
        answers = reader.read(text, row.prompt)
        if task.kind == "span" and task.labels and len(set(answers) & set(task.labels)) > 1:
            answers = []
        said, wanted = match_answers(answers, gold)
        right, set_f1 = float(said == wanted), f1(len(wanted), len(said), len(said & wanted))
        counts = {"rows": 1, "accuracy": right, "set_f1": set_f1}
        return Mark(", ".join(answers) or None, right, counts, ", ".join(gold))

    signatures = {
        "accuracy": "share of rows whose set of answers is the gold set",
        "set_f1": "mean over rows",
    }
    return Scorer(mark, signatures)


def _relations(task: Task) -> Scorer:
    triples_in: Callable[[str], set[Item]] = cache(RelationReader(task.labels).read)
    names = LabelReader.of(task.labels)

    def named_in(text: str) -> set[Item]:
        relations = {triple[:1] for triple in triples_in(text) if triple[0] in task.labels}
        label = (
            None
            if relations
            else names.read(text).label
            if task.labels
            else re.sub(r"[\W_]+", "", text.lower())
        )
        return {(label,)} if label else relations

    def mark(text: str, row: Reply) -> Mark:
        if gold := triples_in(row.gold):
            return _items(triples_in(text) or named_in(text), gold)
        # The question gave both entities, and asks only how they are related.
        if not (gold := named_in(row.gold)):
            raise UnreadableGold(row, "a relation of this task")
        return _items(named_in(text), gold)

    return Scorer(mark, {"relation_f1": "micro F1 over each row's set of (relation, head, tail)"})


def _items(said: set[Item], gold: set[Item]) -> Mark:
    sizes = len(gold), len(said), len(said & gold)
    answer, wanted = ("; ".join(sorted(", ".join(item) for item in items)) for items in (said, gold))
    return Mark(answer or (None if gold else ""), f1(*sizes), item_counts(*sizes), wanted)


def _text(task: Task, chain_of_thought: bool, text: str, row: Reply) -> Mark:
    answer, gold = read_text(text, chain_of_thought), read_text(row.gold) or row.gold
    rouge = overlap.strict_rouge(answer, gold)
    counts = {"rows": 1, **rouge, **overlap.bleu_counts(answer, gold, task.language)}
    return Mark(answer or None, rouge["rougeL"], counts, gold)
