"""The fit, its interval and the search, on RegMix's real runs and on losses whose truth is known."""

import numpy as np
import pytest

from touchstone_pipeline.mixture.design import Space
from touchstone_pipeline.mixture.law import Law, explained, left_out_predictions
from touchstone_pipeline.mixture.search import search

LOW, HIGH, NOISE = 0.02, 0.8, 0.01
TRIED = Space((LOW, HIGH), [], {}, {}).points(12)


def regmix(shared_data, split, size):
    folder = shared_data / "mixtures" / "regmix" / "data"
    shares = np.loadtxt(folder / f"{split}_mixture_{size}.csv", delimiter=",", skiprows=1)[:, 1:]
    table = np.genfromtxt(folder / f"{split}_pile_loss_{size}.csv", delimiter=",", names=True, deletechars="")
    return np.column_stack([shares, np.zeros(len(shares))]), table["metric/the_pile_pile_cc_val_loss"]


@pytest.mark.parametrize("runs", [54, 512])
def test_regmixs_small_runs_rank_its_large_ones(shared_data, runs):
    mixtures, losses = regmix(shared_data, "train", "1m")
    large, truth = regmix(shared_data, "test", "1B")
    predicted = Law.fit(mixtures[:runs], losses[:runs]).predict(large)
    assert len(truth) == 64
    assert np.corrcoef(predicted.argsort().argsort(), truth.argsort().argsort())[0, 1] >= 0.97


def test_the_interval_holds_most_of_regmixs_unseen_runs(shared_data):
    mixtures, losses = regmix(shared_data, "train", "1m")
    unseen, truth = regmix(shared_data, "test", "1m")
    law = Law.fit(mixtures[:57], losses[:57])
    covered = np.mean(abs(law.predict(unseen) - truth) <= law.margin(unseen))
    assert 0.92 <= covered <= 0.99


def share_at(points):
    return LOW + (HIGH - LOW) * points[:, 0]


def realise(points, cap=1):
    share = share_at(points)
    return np.column_stack([1 - share, share, 0 * share]), share <= cap


# Power laws, which are not the fit's own form. General text is scarce, and overfitted at large shares.
def finance(points):
    return 1.5 + (1 - share_at(points)) ** -0.15


def general(points):
    return 2 + (share_at(points) + 0.02) ** -0.1 + 0.3 * share_at(points) ** 2


def noisy_law(truth, random):
    return Law.fit(realise(TRIED)[0], truth(TRIED) + random.normal(0, NOISE, len(TRIED)))


def test_the_fit_turns_upwards_where_the_truth_does():
    line = np.linspace(0, 1, 101)[:, None]
    fitted = Law.fit(realise(TRIED)[0], general(TRIED)).predict(realise(line)[0])
    assert 10 < general(line).argmin() < 90 and abs(fitted.argmin() - general(line).argmin()) <= 3


@pytest.mark.parametrize("truth", [finance, general])
def test_the_interval_covers_a_new_run_at_its_stated_rate(truth):
    random, covered = np.random.default_rng(0), []
    for _ in range(400):
        law, new = noisy_law(truth, random), random.uniform(size=(5, 1))
        error = law.predict(realise(new)[0]) - truth(new) - random.normal(0, NOISE, 5)
        covered.append(abs(error) <= law.margin(realise(new)[0]))
    assert 0.93 <= np.mean(covered) <= 0.97


@pytest.mark.slow
@pytest.mark.parametrize("start", [3.15, None])
def test_the_recommendation_keeps_the_limit_and_its_interval_holds_the_best_share(start):
    random, line = np.random.default_rng(0), np.linspace(0, 1, 2001)[:, None]
    ceiling = 1.02 * (start or general(TRIED).min())
    best = line[general(line) <= ceiling].min()
    kept, covered = [], []
    for _ in range(50):
        found = search(noisy_law(finance, random), noisy_law(general, random), TRIED, realise, 0.02, start)
        low, high = found.interval(lambda point: point[0])
        kept.append(general(found.best[None])[0] <= ceiling)
        covered.append(low <= best <= high)
        assert found.best[0] - best < 0.2
    assert np.mean(kept) >= 0.95 and np.mean(covered) >= 0.9


def test_the_search_stays_within_what_was_tried_and_the_cap():
    random = np.random.default_rng(0)
    rising, falling = noisy_law(finance, random), noisy_law(lambda points: 6 - finance(points), random)
    inner = TRIED[(TRIED[:, 0] > 0.2) & (TRIED[:, 0] < 0.8)]
    assert search(falling, rising, inner, realise, 0.9, None).best == pytest.approx(inner.max())
    capped = search(falling, rising, TRIED, lambda points: realise(points, cap=0.4), 0.9, None).best
    assert 0.39 < share_at(capped[None])[0] <= 0.4
    assert search(falling, rising, TRIED, realise, 0.02, start=1.0).best is None


def test_a_run_that_is_left_out_has_no_say_in_its_prediction():
    mixtures, losses = realise(TRIED)[0], finance(TRIED)
    spoilt = losses + (np.arange(len(losses)) == 3)
    assert left_out_predictions(mixtures, spoilt)[3] == pytest.approx(losses[3], abs=0.005)
    assert explained(losses, left_out_predictions(mixtures, losses)) > 0.99


def test_among_many_sources_the_fit_sees_the_harm_of_repeats():
    shares = np.random.default_rng(0).dirichlet([3] * 8, 60)
    repeated = shares[:, 0] * np.log(np.maximum(1, shares[:, 0] / 0.05))
    mixtures, losses = np.column_stack([shares, repeated]), 3 - 2 * shares[:, 0] + repeated
    assert explained(losses[30:], Law.fit(mixtures[:30], losses[:30]).predict(mixtures[30:])) > 0.99
