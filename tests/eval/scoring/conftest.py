import pytest

from tests.support.scored_folders import strict_scorer
from touchstone_eval.benchmarks import TASKS
from touchstone_eval.replies import Reply


@pytest.fixture(scope="session")
def mark():
    """What `strict` makes of one reply."""

    def mark(task, reply, gold, prompt=""):
        row = Reply(id="1", prompt=prompt, reply=reply, gold=gold)
        return strict_scorer(TASKS[task], [row]).mark(reply, row)

    return mark
