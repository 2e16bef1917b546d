"""The `paper` protocol for MMLU, CMMLU and GSM8K: their authors' rules."""

import random
import re

from touchstone_eval.kinds.record import Answered, Mark, Scorer, right_or_wrong
from touchstone_eval.replies import Reply

# CMMLU's cues in its order, `#` being the letter. The first cue that occurs decides.
_CUES = """^# 答案(?:选项)?[是为]：?_?# 答案[是为]选项_?# 选择?：?_?# #_?选?项[是为]?正确 正确的?选项[是为]_?#
    答案(?:应该)?[是为]# 选项_?#_?[是为]?正确 选择答案_?# 答案?：?# #(?:选?项)?是?符合题意 答案选项：?_?#
    答案(?:选项)?为.*?# #[^A-D\\n]*当选 #[^A-D\\n]*正确 [^不]是：?_?# ^[^A-D]*#[^A-D]*$"""
_PATTERNS = [re.compile(cue.replace("_", " ").replace("#", "([A-D])")) for cue in _CUES.split()]
_AFTER_MARK = re.compile(r"#### (-?[0-9.,]+)")


def mmlu(answered: Answered) -> Scorer | str:
    if not all(
        reply.likelihoods or reply.reply.strip() in answered.task.labels for reply in answered.replies
    ):
        return "The paper score takes the likeliest letter: evaluate with --method likelihood."
    return Scorer(
        lambda text, row: right_or_wrong(text.strip() or None, text.strip() == row.gold.strip()),
        {"accuracy": "the likeliest letter, over all rows"},
    )


def chinese_exam(answered: Answered) -> Scorer | str:
    if not all("subject" in reply.meta for reply in answered.replies):
        return "The paper score needs each row's subject: pass --data."

    def mark(text: str, row: Reply) -> Mark:
        answer = next((found[1] for pattern in _PATTERNS if (found := pattern.search(text))), None)
        # The authors' guess is unseeded, and may be right. Ours depends on the row alone.
        right = float((answer or random.Random(f"{answered.task.id}/{row.id}").choice("ABCD")) == row.gold)
        subject = row.meta["subject"]
        return Mark(answer, right, {"rows": 1, f"gold:{subject}": 1, f"hit:{subject}": right})

    rule = "mean of the subjects' accuracies; first cue, else the only letter, else a seeded guess"
    return Scorer(mark, {"subject_accuracy": rule})


def _after_mark(text: str, row: Reply) -> Mark:
    answer, gold = (
        found[1].replace(",", "") if (found := _AFTER_MARK.search(side)) else None
        for side in (text, row.gold)
    )
    return right_or_wrong(answer, answer == (gold or row.gold.strip().replace(",", "")))


def gsm8k(answered: Answered) -> Scorer:
    if answered.outcomes:
        return Scorer(
            lambda text, row: _after_mark(f"#### {text.removesuffix('.0')}", row),
            {"accuracy": "the program's result, with 18.0 written 18, equals the gold answer as a string"},
        )
    return Scorer(
        _after_mark, {"accuracy": "what follows the first '#### ' equals the gold answer as a string"}
    )
