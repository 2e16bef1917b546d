"""The record of a way of answering. `--help` reads it, so it imports nothing heavy."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from touchstone_core.formats.rows import Row
    from touchstone_eval.prompts.question import Question
    from touchstone_eval.replies import Turn
    from touchstone_eval.task import Task


@dataclass(frozen=True)
class Solver:
    # The value of `eval.method` that asks for it.
    name: str
    # The tasks that it can answer. Under this method, the others are answered in their usual way.
    applies_to: Callable[["Task"], bool] = lambda task: True
    # The tasks whose usual way it is, in place of one written reply.
    usual_for: Callable[["Task"], bool] = lambda task: False
    # Adapts the question that opens a row's conversation.
    first_question: Callable[["Task", "Row", "Question"], "Question"] = lambda task, row, question: question
    # What the model is told after the turns so far, or None if the last reply is its answer.
    # A resumed run calls it again on the stored turns, so the same turns must give the same text.
    follow_up: Callable[["Task", "Row", Sequence["Turn"]], str | None] = lambda task, row, turns: None
    # Whether its questions have choices, which are compared by likelihood and not written.
    by_likelihood: bool = False
    # Its replies have a form of their own, which shots and a request to reason would contradict.
    zero_shot: bool = False
    # How much longer than the task's usual answer a reply may be.
    extra_tokens: int = 0
