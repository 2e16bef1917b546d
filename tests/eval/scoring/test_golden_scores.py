"""Scores on committed, model-written replies. These tests need no data folder."""

import json

import pytest

from tests.support.golden_scores import GOLDEN, digests, recorded
from tests.support.sample_replies import write_sample_replies
from touchstone_eval.benchmarks import SUITES, TASKS
from touchstone_eval.scoring import SCORER_VERSION, score

RECORD = "run `python -m tests.support.golden_scores`"


@pytest.fixture(scope="module")
def scored(tmp_path_factory):
    folder = write_sample_replies(tmp_path_factory.mktemp("samples"))
    return folder, score(folder, out=folder)


def test_no_score_changes_unless_the_scorers_version_rises(scored):
    found, golden = digests(*scored), recorded().get(str(SCORER_VERSION), {})
    assert set(found) == set(TASKS)
    assert set(golden) == set(found), f"For a new task or version, {RECORD}."
    assert found == golden, f"Stored replies now score otherwise. Raise SCORER_VERSION, then {RECORD}."


def test_paper_gives_what_the_released_scorer_gives(scored):
    """Each figure is [lowest, highest] over 300 runs of the rules of `evaluate_all.py`, which draws at
    random for an unread reply (IDEA-FinAI/Golden-Touchstone, commit 1f6a519)."""
    expected = json.loads((GOLDEN / "released_scorer.json").read_text())
    assert set(expected) == set(SUITES["touchstone"])
    for id, figures in expected.items():
        paper = scored[1].tasks[id].paper
        assert set(paper) == set(figures)
        for metric, (low, high) in figures.items():
            assert low - 2e-6 <= paper[metric] <= high + 2e-6, (id, metric)
