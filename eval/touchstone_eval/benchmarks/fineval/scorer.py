"""The `paper` protocol for FinEval: what the authors' programs for open models give, faults included."""

import random
import re
from collections.abc import Callable
from difflib import SequenceMatcher

from touchstone_eval.kinds.option import options_of
from touchstone_eval.kinds.record import Answered, Mark, Scorer, right_or_wrong
from touchstone_eval.replies import Reply
from touchstone_eval.statistics import overlap
from touchstone_eval.statistics.metrics import f1, item_counts
from touchstone_eval.task import Task

# The authors' cues, `#` being the letter. The first of these that occurs decides, not the last answer.
_TIGHT_CUES = "#是正确的 选项#正确 答案为# 答案是# 答案# 选择# 答案：# 选择答案# ^选# ^选项#"
_LOOSE_CUES = """答案是 答案为 答案应为 答案选 答案是: 答案应该是: 正确的一项是 答案为: 答案应为: 答案:
    答案是： 答案应该是： 答案为： 答案应为： 答案："""
_OPTION_CUES = [
    re.compile(pattern.replace("#", "([A-D])"), re.M)
    for pattern in (
        *_TIGHT_CUES.split(),
        *(rf"{cue}\s?选?项?\s?#" for cue in _LOOSE_CUES.split()),
        "选项(.{1,500}?)是正确的。",
        "答案为(.{1,500}?)。",
        "#",
    )
]
_CLOSING_SENTENCE = re.compile("所以答案是(.{1,500}?)。")
_BRACED = "[{｛](.{0,2000}?)[}｝]"
_IGNORED_MARKS = str.maketrans("", "", "-:_*^/\\~`+=，。：？！“”；’《》·、「」（）－～『』")
_CHINESE_CHARACTER = re.compile("([\u4e00-\u9fa5])")


def official_scorer(answered: Answered) -> Scorer:
    task = answered.task
    if task.paper_rule == "fineval judge":
        return task.answer_kind.scorer(answered)
    rules: dict[str, tuple[Callable[[str, Reply], Mark], str, str]] = {
        "fineval option": (
            lambda text, row: _option(task, text, row),
            "accuracy",
            "first cue, else first letter",
        ),
        "fineval topics": (_topics, "micro_f1", "over the pieces between commas, untrimmed"),
        "fineval exact": (_exact, "accuracy", "exact match, without some punctuation"),
        "fineval first label": (lambda text, row: _first_label(task, text, row), "accuracy", "first label"),
        "fineval span": (_span, "span_f1", "longest common run of characters and words, mean over rows"),
        "fineval rouge": (_rouge, "rougeL", overlap.paper_signatures()["rougeL"]),
    }
    mark, metric, signature = rules[str(task.paper_rule)]
    if not answered.chain_of_thought or task.paper_rule == "fineval option":
        return Scorer(mark, {metric: signature})
    cues = ["建议"] if task.id.endswith("/finsuggestion") else ["答案", "选项"]
    return Scorer(lambda text, row: mark(_after_reasoning(text, cues), row), {metric: signature})


def _after_reasoning(text: str, cues: list[str]) -> str:
    patterns = [f"{cue}[：:是为]{rest}" for cue in cues for rest in (_BRACED, r"\s*(.*)")]
    found = (re.search(pattern, text) for pattern in (*patterns, _BRACED))
    return next((match[1] for match in found if match), text)


def _option(task: Task, text: str, row: Reply) -> Mark:
    closing = _CLOSING_SENTENCE.findall(text)
    answer = closing[-1] if closing and closing[-1] in task.labels else None
    answer = answer or next((match[1] for cue in _OPTION_CUES if (match := cue.search(text))), None)
    if answer is None and task.id.startswith("fineval/academic/"):
        places = {letter: text.find(option) for letter, option in options_of(row).items() if option in text}
        answer = min(places, key=places.__getitem__, default=None)
    # The authors' guess is unseeded, and may be right. Ours depends on the row alone.
    said = answer or random.Random(f"{task.id}/{row.id}").choice(list(task.labels))
    return right_or_wrong(answer, said == row.gold.strip())


def _topics(text: str, row: Reply) -> Mark:
    said, gold = (set(re.split("[，,、]", side)) for side in (text, row.gold))
    sizes = len(gold), len(said), len(said & gold)
    return Mark(", ".join(sorted(said)) or None, f1(*sizes), item_counts(*sizes))


def _unmarked(text: str) -> str:
    return text.lower().strip().translate(_IGNORED_MARKS)


def _exact(text: str, row: Reply) -> Mark:
    return right_or_wrong(_unmarked(text) or None, _unmarked(text) == _unmarked(row.gold))


def _first_label(task: Task, text: str, row: Reply) -> Mark:
    answer = min((label for label in task.labels if label in text), key=text.find, default=None)
    return right_or_wrong(answer, answer == row.gold)


def _span(text: str, row: Reply) -> Mark:
    from nltk.tokenize import NLTKWordTokenizer

    # NLTK's `word_tokenize` first splits sentences with a model that must be downloaded. We skip that step.
    split = NLTKWordTokenizer().tokenize
    said, gold = (
        [
            word
            for run in _CHINESE_CHARACTER.split(_unmarked(side))
            if run
            for word in (split(run) if len(run) > 1 else run.split())
        ]
        for side in (text, row.gold)
    )
    common = SequenceMatcher(None, said, gold, autojunk=False).find_longest_match().size
    score = f1(len(gold), len(said), common) if common else 0.0
    return Mark(None, score, {"rows": 1, "span_f1": score})


def _rouge(text: str, row: Reply) -> Mark:
    score = overlap.paper_rouge(text, row.gold)["rougeL"]
    return Mark(None, score, {"rows": 1, "rougeL": score})
