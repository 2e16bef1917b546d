import numpy as np
import pytest
from scipy import stats

from tests.support.general_results import general_results
from touchstone_eval.results import ScoredRow
from touchstone_eval.statistics.forgetting import _accuracy, _bits_per_byte, forgetting


def test_a_loss_shows_in_bits_while_accuracy_is_at_chance(tmp_path):
    base = general_results(tmp_path / "base", right=10)
    later = {
        "same": general_results(tmp_path / "same", right=10),
        "worse": general_results(tmp_path / "worse", right=11, extra_bits={"mmlu": 3, "cmmlu": 3}),
        "traded": general_results(tmp_path / "traded", right=10, extra_bits={"mmlu": 3, "cmmlu": -9}),
    }
    found = forgetting(base, later)
    assert [model.lost for model in found.models.values()] == [False, True, True]
    assert found.looks == 3 * 2 * 3
    assert found.line("worse") == (
        "The loss of general ability is real: bits per byte 2.000 to 2.300 (worse); accuracy 0.250 to 0.275 "
        "(may be chance). Scored on a sample of rows: mmlu 40 of 1,000, cmmlu 40 of 1,000. "
        "Accuracy starts near chance on mmlu, cmmlu, so it can show no loss there."
    )
    assert "(better, but worse on mmlu)" in found.models["traded"].verdict


def test_only_what_is_like_for_like_is_compared(tmp_path):
    base = general_results(tmp_path / "base", right=40)
    later = {
        "alike": general_results(tmp_path / "alike", right=15),
        "chat": general_results(tmp_path / "chat", right=15, settings={"template": "chatml"}),
        "api": general_results(tmp_path / "api", right=40, extra_bits=None),
        "leaked": general_results(tmp_path / "leaked", right=40, leaked=[f"row-{n}" for n in range(30)]),
    }
    alike, chat, api, leaked = (found := forgetting(base, later)).models.values()
    assert alike.accuracy["general"].lost and not found.near_chance
    assert not chat.lost and not chat.accuracy and "as the template changed" in chat.notes[0]
    assert "bits per byte not compared" in api.verdict
    assert leaked.verdict == "General ability could not be compared."
    assert forgetting(base, {}) is None


def rows_of(**columns):
    """Each column has a line for each row, and a value for each model."""
    return [
        [
            ScoredRow(id="", gold="", **dict(zip(columns, values, strict=True)))
            for values in zip(*row, strict=True)
        ]
        for row in zip(*columns.values(), strict=True)
    ]


def test_the_intervals_are_scipys():
    rng = np.random.default_rng(0)
    bits = rng.normal(20, 1, (50, 2))
    change = _bits_per_byte(rows_of(gold_bits=bits, gold_bytes=[[10, 10]] * 50), 1).change(
        5, higher_is_better=False
    )
    expected = stats.ttest_rel(bits[:, 1] / 10, bits[:, 0] / 10).confidence_interval(0.99)
    assert (change.low, change.high) == pytest.approx(expected, abs=1e-6)

    # With no noise in the rows, the seeds are all that there is.
    seeds = [20, 21, 19, 24, 22, 25]
    change = _bits_per_byte(rows_of(gold_bits=[seeds] * 30, gold_bytes=[[1] * 6] * 30), 3).change(
        1, higher_is_better=False
    )
    expected = stats.ttest_ind(seeds[3:], seeds[:3]).confidence_interval()
    assert (change.low, change.high) == pytest.approx(expected, abs=1e-6)


def test_answers_of_unequal_length_give_the_bootstraps_spread():
    rng = np.random.default_rng(0)
    sizes = rng.integers(1, 200, 300)
    bits = np.stack([sizes, 1.3 * sizes + rng.normal(0, np.sqrt(sizes))], axis=1)
    estimate = _bits_per_byte(rows_of(gold_bits=bits, gold_bytes=np.stack([sizes] * 2, axis=1).tolist()), 1)
    draws = rng.integers(300, size=(2000, 300))
    resampled = np.diff(bits)[draws, 0].sum(axis=1) / sizes[draws].sum(axis=1)
    assert estimate.variance == pytest.approx(resampled.var(), rel=0.1)


@pytest.mark.parametrize(("broken", "lost"), [(4, False), (12, True)])
def test_a_few_rows_that_flip_prove_nothing(broken, lost):
    rows = rows_of(score=[[1, 0]] * broken + [[1, 1]] * 100)
    assert _accuracy(rows, 1).change(2, higher_is_better=True).lost == lost
    assert (stats.binomtest(0, broken).pvalue < 0.05 / 2) == lost
    assert not _accuracy(rows, 1).change(200, higher_is_better=True).lost
