"""The `paper` protocol for Golden Touchstone: what the authors' released scorer gives, faults included."""

import random
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import cache

from touchstone_eval.kinds.record import Answered, Mark, Scorer, right_or_wrong
from touchstone_eval.replies import Reply
from touchstone_eval.statistics import overlap
from touchstone_eval.statistics.metrics import class_counts, f1, item_counts
from touchstone_eval.task import Task

# The authors' overall figure takes F1 and MCC for these, and F1 and accuracy for other label tasks.
_SCORED_BY_MCC = ("lendingclub", "djia", "astock")
_TRIPLE_FORMAT = "relation1: word1, word2"
_NAME = re.compile(r"[\w\s]+")
_TYPE = re.compile(r",\s*([A-Z]+)")
_TRIPLE = re.compile(r"([^:\n]*):([^,\n]*),(.*)$")


def official_scorer(answered: Answered) -> Scorer | str:
    task, replies = answered.task, answered.replies
    match task.paper_rule:
        case "gold as pattern":
            return Scorer(
                _gold_as_pattern, {"accuracy": "the gold answer, as a regex, is found in the reply"}
            )
        case "gold as substrings":
            return Scorer(_gold_as_substrings, {"accuracy": "each piece of the gold answer is in the reply"})
        case "entity tags" if not all("tags" in reply.meta for reply in replies):
            return "The paper score needs the gold tags: pass --data."
        case "relations by position" if not all(reply.prompt for reply in replies):
            return "The paper score needs each row's prompt, which this file lacks."
        case "entity tags":
            return Scorer(_entity_tags, {"entity_f1": "over BIO spans, weighted by each type's support"})
        case "relations by position":
            known = {label.replace("_", " ") for label in task.labels}
            signature = "micro F1 over relations paired by position"
            return Scorer(lambda text, row: _relations(text, row, known), {"relation_f1": signature})
        case "summary":
            return Scorer(_summary, overlap.paper_signatures())
        case _:
            return _labels(task)


def _first_of(wordings: dict[str, str], boundary: str) -> Callable[[str], str | None]:
    pattern = re.compile(f"{boundary}(?:{'|'.join(wordings)}){boundary}")
    return lambda text: wordings[match[0]] if (match := pattern.search(text)) else None


def _labels(task: Task) -> Scorer:
    codes = {label.lower(): label for label in task.labels}
    names = {others[0]: label for label, others in task.labels.items() if others}
    searches = {
        "first word": [(codes, r"\b")],
        "digit, else word": [(codes, r"\b"), (names, r"\b")],
        "name, else digit": [(names, ""), (codes, "")],
        "first letter": [(codes, "")],
    }
    finders = [_first_of(*search) for search in searches[str(task.paper_rule)]]

    @cache
    def read(text: str) -> str | None:
        return next(filter(None, (find(text.strip().lower()) for find in finders)), None)

    def mark(text: str, row: Reply) -> Mark:
        answer, gold = read(text), read(row.gold) or row.gold
        # The authors' draw is unseeded. Ours depends on the row alone.
        wrong = [label for label in task.labels if label != gold]
        said = answer or random.Random(f"{task.id}/{row.id}").choice(wrong)
        return Mark(answer, float(said == gold), class_counts(gold, said))

    rule = f"{task.paper_rule}; an unread reply is a seeded wrong label"
    signatures = {"accuracy": rule, "weighted_f1": f"weighted by gold rows; {rule}", "mcc": rule}
    return Scorer(
        mark, signatures, figure=("weighted_f1", "mcc" if task.id in _SCORED_BY_MCC else "accuracy")
    )


def _gold_as_pattern(text: str, row: Reply) -> Mark:
    gold = row.gold.lower().rpartition("the answer is:")[2].strip()
    try:
        found = re.search(gold, text.lower())
    except re.error:
        found = re.search(re.escape(gold), text.lower())
    return right_or_wrong(found[0] if found else None, found is not None)


def _gold_as_substrings(text: str, row: Reply) -> Mark:
    pieces, lower = re.findall(r"[^,;\s]+", row.gold.lower()), text.lower()
    found = [piece for piece in pieces if piece in lower]
    return right_or_wrong(", ".join(found) or None, len(found) == len(pieces))


def _named_entities(text: str) -> Iterator[tuple[str, str]]:
    r"""As the authors' search for `([\w\s]+),\s*([A-Z]+)`, which is quadratic in a reply without commas."""
    position = 0
    while name := _NAME.search(text, position):
        type = _TYPE.match(text, name.end())
        if type:
            yield name[0], type[1] if type[1] in ("PER", "ORG", "LOC") else "ORG"
        position = (type or name).end()


def _spans(tags: Sequence[str]) -> set[tuple[str, int, int]]:
    spans: list[tuple[str, int, int]] = []
    for index, tag in enumerate(tags):
        if tag.startswith("I-") and spans and spans[-1][::2] == (tag[2:], index):
            spans[-1] = (tag[2:], spans[-1][1], index + 1)
        elif tag != "O":
            spans.append((tag[2:], index, index + 1))
    return set(spans)


def _entity_tags(text: str, row: Reply) -> Mark:
    tokens = row.input.lower().split()
    tags = ["O"] * len(tokens)
    for name, type in _named_entities(text):
        words = name.lower().split()
        for start in range(len(tokens) - len(words) + 1 if words else 0):
            end = start + len(words)
            if tokens[start:end] == words and set(tags[start:end]) == {"O"}:
                tags[start:end] = [f"B-{type}", *[f"I-{type}"] * (len(words) - 1)]
                break
    said, gold = _spans(tags), _spans(row.meta["tags"])
    roles = {"gold": gold, "said": said, "hit": said & gold}
    counts = Counter(f"{role}:{span[0]}" for role, spans in roles.items() for span in spans)
    answer = "; ".join(f"{' '.join(tokens[start:end])}, {type}" for type, start, end in sorted(said))
    return Mark(answer or None, f1(len(gold), len(said), len(said & gold)), {"rows": 1, **counts})


def _triple(piece: str) -> tuple[str, ...]:
    match = _TRIPLE.match(piece.strip())
    return (match[1].replace("_", " ").strip(), match[2].strip(), match[3].strip()) if match else ("", "", "")


def _relations(text: str, row: Reply, known: set[str]) -> Mark:
    pairs = []
    for piece, gold in zip(text.strip(".").split(";"), row.gold.strip(".").split(";"), strict=False):
        if _TRIPLE_FORMAT in row.prompt:
            pairs.append((_triple(piece), _triple(gold)))
        else:
            relation = gold.replace("_", " ").strip()
            pairs.append(((relation if relation in piece.partition(",")[0] else "unknown",), (relation,)))
    hits = sum(said == gold for said, gold in pairs)
    missed = sum(said[0] not in known for said, _ in pairs)
    sizes = hits + missed, len(pairs), hits
    answer = "; ".join(", ".join(said) for said, _ in pairs if said[0] in known)
    return Mark(answer or None, f1(*sizes), item_counts(*sizes))


def _summary(text: str, row: Reply) -> Mark:
    rouge = overlap.paper_rouge(text, row.gold)
    return Mark(None, rouge["rougeL"], {"rows": 1, **rouge, "bleu": overlap.paper_bleu(text, row.gold)})
