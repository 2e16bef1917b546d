"""Answering with a Python program, whose result is scored. One that fails gets one more turn."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from touchstone_eval.solvers.record import Solver

if TYPE_CHECKING:
    from touchstone_core.formats.rows import Row
    from touchstone_eval.replies import Turn
    from touchstone_eval.task import Task

REQUEST = {
    "en": "Do not write the answer out. Write a short Python program that computes it, in one ```python "
    "block, and store it in `ans`. If `ans` is in percent, thousands, millions or billions, set `units` to "
    '"percent", "thousand", "million" or "billion". You may import math and statistics, not numpy or scipy.',
    "zh": "不要直接写出答案。请写一段简短的 Python 程序来计算，放在一个 ```python 代码块中，"
    '并把答案存入 `ans`。如果 `ans` 以百分比、万或亿为单位，请把 `units` 设为 "%"、"万" 或 "亿"。'
    "可以导入 math 和 statistics，不能使用 numpy 或 scipy。",
}
_AFTER_ERROR = {
    "en": "That failed.\n{}\nWrite the whole program again, corrected, in one ```python block.",
    "zh": "运行失败。\n{}\n请改正后重新写出完整的程序，放在一个 ```python 代码块中。",
}


def _after_error(task: "Task", row: "Row", turns: Sequence["Turn"]) -> str | None:
    from touchstone_eval.programs.in_reply import run_reply

    if len(turns) > 1:
        return None
    outcome = run_reply(turns[0].reply, turns[0].reply_cut)
    return _AFTER_ERROR[task.language].format(outcome.error) if outcome.cause else None


PROGRAM = Solver(
    "program",
    applies_to=lambda task: task.answer_kind.computable,
    first_question=lambda task, row, question: replace(
        question, closing=REQUEST[task.language], paragraphs=True
    ),
    follow_up=_after_error,
    zero_shot=True,
    extra_tokens=512,
)
