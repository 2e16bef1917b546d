"""Several samples a row, replies that never came, and results that the first release stored."""

import json
from itertools import combinations
from statistics import fmean

import pytest

from tests.support.scored_folders import scored_folder
from touchstone_eval.results import SCORED_FILE, load_results, load_scored, load_scored_samples


def sampled(folder, task, rows):
    """`rows` are (replies, gold)."""
    pairs = [
        (reply, gold, {"id": f"row-{n}", "sample": sample, "prompt": f"Question {n}"})
        for n, (replies, gold) in enumerate(rows)
        for sample, reply in enumerate(replies)
    ]
    ids = [f"row-{n}" for n in range(len(rows))]
    scored_folder(folder, {task: pairs}, samples=len(rows[0][0]), row_ids=ids, split_rows=len(ids))
    return load_results(folder).tasks[task]


def test_the_mean_the_majority_and_pass_at_k(tmp_path):
    rows = [
        (["7", "25%", "0.250", "8"], "0.25"),
        (["1", "1", "2", "um"], "2"),
        (["um", "um", "um", "3"], "3"),
    ]
    task = sampled(tmp_path, "finqa", rows)
    right = [[0, 1, 1, 0], [0, 0, 1, 0], [0, 0, 0, 1]]
    by_counting = {
        f"pass@{k}": fmean(any(c) for row in right for c in combinations(row, k)) for k in (1, 2, 4)
    }
    assert task.strict == pytest.approx({"accuracy": 4 / 12, "majority": 2 / 3, **by_counting})
    assert set(task.intervals["strict"]) == set(task.strict)
    assert (task.n, task.unparsed, task.unparsed_rows) == (3, pytest.approx(4 / 12), 0)
    replies, row = load_scored_samples(tmp_path, "finqa")[1]
    assert ([reply.reply for reply in replies], row.answer) == (rows[1][0], "1")
    assert [sample.score for sample in row.samples] == right[1]


def test_copies_of_a_sample_do_not_narrow_the_interval(tmp_path):
    said = ["positive", "negative", "positive"] * 7
    once, often = (sampled(tmp_path / str(n), "fpb", [([s] * n, "positive") for s in said]) for n in (1, 8))
    assert often.interval == pytest.approx(once.interval) and often.groups == 21


@pytest.mark.parametrize(
    ("lost", "mark"), [("filtered", "40 filtered"), ("reasoning_cut", "40 cut while thinking")]
)
def test_an_answer_that_never_came_is_wrong_even_where_a_guess_or_silence_is_right(tmp_path, lost, mark):
    exam = "fineval/academic/finance"
    entities = [("", "", {lost: True}), ("Peru, LOC", "Peru, LOC")]
    scored_folder(tmp_path, {exam: [("", "A", {lost: True})] * 40, "ner": entities})
    task = load_results(tmp_path).tasks[exam]
    assert (task.value, task.paper, mark in task.marks) == (0, {"accuracy": 0}, True)
    assert [row.score for row in load_scored(tmp_path, "ner")] == [0, 1]


def test_rows_stored_without_digests_get_them_from_their_replies(tmp_path):
    rows = load_scored(scored_folder(tmp_path, {"fpb": [("positive", "positive")] * 3}), "fpb")
    path = tmp_path / "fpb" / SCORED_FILE
    lines = [json.loads(line) for line in path.read_text().splitlines()]
    added = ("has_digests", "content_digest", "prompt_digest")
    path.write_text(
        "".join(json.dumps({k: v for k, v in line.items() if k not in added}) + "\n" for line in lines)
    )
    assert load_scored(tmp_path, "fpb") == rows and len({row.content_digest for row in rows}) == 3
