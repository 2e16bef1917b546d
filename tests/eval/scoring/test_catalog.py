import json
from collections import Counter

import pytest

from tests.support.environment import touchstone
from touchstone_core.errors import UserError
from touchstone_core.formats.rows import DatasetCard, write_dataset
from touchstone_eval.benchmarks import SUITES, TASKS, get_task, resolve_tasks
from touchstone_eval.benchmarks.touchstone import TASK_TYPES
from touchstone_eval.task import Task

OWN = {
    "id": "risk",
    "title": "Risk",
    "language": "en",
    "type": "risk",
    "kind": "label",
    "labels": ["high", "low"],
}


def test_the_suites_are_the_papers():
    sizes = {"touchstone": 22, "en": 12, "zh": 10, "fineval": 62, "general": 3, "finance-extra": 5}
    parts = {"academic": 34, "industry": 10, "security": 11, "agent": 7}
    assert {name: len(ids) for name, ids in SUITES.items()} == sizes | {
        f"fineval/{p}": n for p, n in parts.items()
    }
    assert all({TASKS[id].type for id in SUITES[language]} == set(TASK_TYPES) for language in ("en", "zh"))
    groups = Counter(TASKS[id].subject_group for id in SUITES["fineval/academic"])
    assert groups == {"Finance": 10, "Economy": 7, "Accounting": 10, "Certificate": 7}


def test_names_expand_in_order_and_once():
    assert [task.id for task in resolve_tasks(["cpa, fpb", "zh"])][:3] == ["cpa", "fpb", "finfe"]
    assert len(resolve_tasks(["touchstone", "en"])) == 22


@pytest.mark.parametrize(
    ("name", "meant"),
    [("fpd", "fpb"), ("FOMC", "fomc"), ("flare-ner", "ner"), ("tax_law", "fineval/academic/tax_law")],
)
def test_a_typo_gets_a_suggestion(name, meant):
    with pytest.raises(UserError, match=f"Did you mean '{meant}'"):
        resolve_tasks([name])


def test_a_users_task_is_found_in_their_data(tmp_path):
    definition = Task(**OWN).model_dump(mode="json")
    write_dataset(
        tmp_path / "risk", DatasetCard(task="risk", language="en", rows={}, definition=definition), {}
    )
    assert get_task("risk", tmp_path) == Task(**OWN)
    with pytest.raises(UserError, match="--data"):
        get_task("risk")
    listed = json.loads(touchstone("tasks", "--data", tmp_path, "--json").stdout)["tasks"]
    assert list(listed) == [*TASKS, "risk"] and listed["lendingclub"]["headline"] == "mcc"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"id": "../up"}, "cannot be a task id"),
        ({"labels": ["high"]}, "at least two"),
        ({"labels": [True, False]}, "in quotes"),
        ({"labels": ["High", "high"]}, "names two labels"),
        ({"metric": "bleu"}, "no metric 'bleu'"),
    ],
)
def test_a_task_that_could_not_be_scored_is_refused(change, message):
    with pytest.raises(UserError, match=message):
        Task.checked(OWN | change, "risk.yaml")
