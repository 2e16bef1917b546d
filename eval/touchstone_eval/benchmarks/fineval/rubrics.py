"""The agent tasks' rubrics. The criteria and their points are FinEval's; the words are ours."""

from touchstone_eval.task import Rubric

_NOVICE = "The user is a beginner, so a step that cannot be carried out as written earns nothing."
RUBRICS = {
    "fintask": Rubric(
        criteria=(
            "The reply breaks a financial task into steps. Give 1 point for each of these that holds: the "
            "plan leaves nothing out; its facts are right; its steps follow from one another; it could be "
            "carried out; it goes beyond the obvious. Keep 5 for outstanding plans."
        ),
        points=5,
        sees_reference=False,
    ),
    "fincot": Rubric(
        criteria=(
            "The reply solves a financial calculation. Give 1 point if it reads well and addresses the "
            "question, 1 more if it shows working that ends in a number, and 3 more if that final number "
            "equals the one on the reference's last line."
        ),
        points=5,
    ),
    "finrag": Rubric(
        criteria=(
            "The reply answers from retrieved passages. Give 2 points if it means the same as the "
            "reference, 1 if it has all the reference's key points, 1 if it is brief and keeps to any "
            "stated length, and 1 if it draws a further sound conclusion from the passages."
        ),
        points=5,
    ),
    "findiag": Rubric(
        criteria=(
            "The reply is the next turn of a conversation about finance. Choose one level. 0: off the "
            "subject. 1: of hardly any use. 2: answers in part. 3: covers the basics. 4: direct and "
            "complete. 5: what an expert would tell this particular user."
        ),
        points=5,
        sees_reference=False,
    ),
    "findoc": Rubric(
        criteria=(
            "The reply answers from several documents. Give up to 2 points for keeping to the question, up "
            "to 3 for being complete and right, up to 2 for a clear structure, and up to 3 for citing the "
            "documents correctly and using nothing from outside them."
        ),
        points=10,
        sees_reference=False,
    ),
    "apiutil": Rubric(
        criteria=(
            "The reply uses a financial data API to meet a request. Give up to 2 points for understanding "
            "the request and planning, up to 3 for the code, up to 2 for how the data is handled, up to 2 "
            f"for a right and complete result, and up to 1 for clarity. Half points are allowed. {_NOVICE}"
        ),
        points=10,
        sees_reference=False,
    ),
    "apifind": Rubric(
        criteria=(
            "The reply picks the APIs that a request needs. Give up to 3 points for choosing all the right "
            "ones and no others, up to 3 for their parameters and the order of calls, up to 2 for reading "
            f"well, and up to 2 for catching the request's details. {_NOVICE}"
        ),
        points=10,
        sees_reference=False,
    ),
}
