"""Replies to a whole Golden Touchstone suite, for timing what comes after generation.

The rows are real, and are repeated up to the paper's counts where the imported data has fewer. The replies
are made up: nearly every one differs from all others, so that no cache helps, and most give reasons.
"""

import random
from itertools import cycle, islice

from tests.support.scored_folders import write_replies
from touchstone_core.formats.rows import Row, imported_tasks, load_rows
from touchstone_eval.benchmarks import DATASETS, SUITES, TASKS

WORDINGS = {
    "en": [
        "The answer is {answer}.\n\nExplanation: the text says that {quote}.",
        "**{answer}**\n\nIt reads: {quote}. So it is not {other}.",
        "The text says that {quote}. One might think of {other}, but the answer is {answer}.",
    ],
    "zh": [
        "答案：{answer}\n\n解释：材料提到{quote}。",
        "**{answer}**\n\n理由：{quote}，因此不是{other}。",
        "材料提到{quote}。有人会想到{other}，但答案是{answer}。",
    ],
}


def full_rows(data, task):
    if task == "edtsum" and task not in imported_tasks(data):
        pages = load_rows(data, "finqa", "eval")
        rows = [
            Row(id=page.id, instruction="", input=page.input, output=page.input[200:320]) for page in pages
        ]
    else:
        rows = load_rows(data, task, "eval")
    return list(islice(cycle(rows), max(len(rows), DATASETS[task].sizes["eval"])))


def write_full_suite(data, folder, share_right):
    """Returns the number of rows."""
    draw, written = random.Random(folder.name), 0
    for task in SUITES["touchstone"]:
        rows, replies = full_rows(data, task), []
        for index, row in enumerate(rows):
            answer = (row if draw.random() < share_right else draw.choice(rows)).output
            length = 300 if TASKS[task].language == "en" else 60
            start = draw.randrange(max(1, len(row.input) - length))
            quote = f"{row.input[start : start + length]} (line {index})"
            reply = draw.choice(WORDINGS[TASKS[task].language]).format(
                answer=answer.removeprefix("The answer is:"),
                quote=quote,
                other=draw.choice(rows).output[-20:],
            )
            replies.append(
                (
                    reply,
                    row.output,
                    row.model_dump(include={"input", "group", "meta"}) | {"prompt": row.prompt},
                )
            )
        written += len(write_replies(folder, task, replies))
    return written
