"""The table of ways of answering, in one turn or several."""

from typing import TYPE_CHECKING

from touchstone_eval.solvers.likelihood import LIKELIHOOD
from touchstone_eval.solvers.program import PROGRAM
from touchstone_eval.solvers.record import Solver

if TYPE_CHECKING:
    from touchstone_eval.task import Task

GENERATE = Solver("generate")
SOLVERS = {solver.name: solver for solver in (GENERATE, LIKELIHOOD, PROGRAM)}


def solver_for(task: "Task", method: str) -> Solver:
    chosen = SOLVERS[method]
    if chosen is not GENERATE and chosen.applies_to(task):
        return chosen
    return next((solver for solver in SOLVERS.values() if solver.usual_for(task)), GENERATE)
