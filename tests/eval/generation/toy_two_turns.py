"""A two-turn task in one file: the model is challenged unless it said "neutral", and its last word counts."""

from touchstone_eval.solvers.record import Solver
from touchstone_eval.task import Task

TASK = Task(
    id="second-thoughts",
    title="Second thoughts",
    language="en",
    type="sentiment analysis",
    kind="label",
    labels=["positive", "negative", "neutral"],
)


def challenge(task, row, turns):
    return "Are you sure? I say negative" if len(turns) == 1 and turns[0].reply != "neutral" else None


CHALLENGE = Solver("challenge", usual_for=lambda task: task.id == TASK.id, follow_up=challenge)
