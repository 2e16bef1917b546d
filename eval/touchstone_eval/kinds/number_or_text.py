"""A number in some rows and short texts in others. Each row's gold answer says which."""

import re
from dataclasses import replace

from touchstone_eval.kinds import number, set
from touchstone_eval.kinds.record import SHARE_RIGHT, Answered, Mark, Scorer
from touchstone_eval.replies import Reply

_NUMBER = re.compile(r"[-+($€£¥ ]*\d[\d,]*(\.\d+)?\)? ?(%|thousand|million|billion)?")


def _scorer(answered: Answered) -> Scorer:
    numbers, texts = number.KIND.scorer(answered), set.KIND.scorer(answered)

    def mark(text: str, row: Reply) -> Mark:
        marked = (numbers if _NUMBER.fullmatch(row.gold.strip()) else texts).mark(text, row)
        return replace(marked, counts={"set_f1": marked.counts["accuracy"]} | marked.counts)

    accuracy = f"{SHARE_RIGHT}; a gold number is scored as a number, and any other answer as a set"
    return Scorer(mark, {"accuracy": accuracy, "set_f1": "mean over rows; a number is right or wrong"})


KIND = replace(
    set.KIND, scorer=_scorer, keys=number.KIND.keys, max_new_tokens=256, list_separator="; ", computable=True
)
