"""Choosing the label whose tokens the model finds likeliest."""

from dataclasses import replace

from touchstone_eval.solvers.record import Solver

LIKELIHOOD = Solver(
    "likelihood",
    applies_to=lambda task: bool(task.answer_kind.choices(task, {})),
    first_question=lambda task, row, question: replace(
        question, choices=task.answer_kind.choices(task, row.meta)
    ),
    by_likelihood=True,
)
