"""Seeded simulations: the intervals hold the true value about 95% of the time."""

import numpy as np
import pytest

from touchstone_eval.statistics import holm
from touchstone_eval.statistics.bootstrap import intervals
from touchstone_eval.statistics.metrics import BLEU_ORDERS, Tally, class_counts, item_counts
from touchstone_eval.statistics.paired import draw_pairs, infer

TRIALS = 400
GROUPS = 80


def labels(rng, skill, ease):
    """Five questions on one text, which is easy or hard for all of them."""
    gold = rng.choice(3, size=5, p=[0.6, 0.3, 0.1])
    luck, guess = rng.random((2, 5))
    return [
        [
            class_counts(str(g), str(g if u < level * ease else int(3 * s)))
            for g, u, s in zip(gold, luck, guess, strict=True)
        ]
        for level in skill
    ]


def entities(rng, skill, ease):
    gold = rng.integers(1, 6)
    hits = rng.binomial(gold, np.array(skill) * ease)
    return [[item_counts(gold, hit + rng.poisson(0.7), hit)] for hit in hits]


def summaries(rng, skill, ease):
    gold = rng.integers(10, 30)
    return [
        [
            {"rows": 1, "gold length": gold}
            | {f"grams:{n}": length - n + 1 for n in BLEU_ORDERS}
            | {f"matched:{n}": rng.binomial(length - n + 1, (level * ease) ** n) for n in BLEU_ORDERS}
        ]
        for level, length in zip(skill, rng.integers(8, 26, size=2), strict=True)
    ]


def population(rng, kind, skill):
    """Two models' tallies over so many groups that their scores are the truth."""
    drawn = [kind(rng, skill, rng.uniform(0.2, 1)) for _ in range(1500)]
    groups = [index for index, pair in enumerate(drawn) for _ in pair[0]]
    return [Tally.of([row for pair in drawn for row in pair[side]], groups) for side in (0, 1)]


def samples(rng, tallies):
    for _ in range(TRIALS):
        chosen = rng.integers(len(tallies[0].table), size=GROUPS)
        yield [Tally(tally.names, tally.table[chosen]) for tally in tallies]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "metric"),
    [
        (labels, "accuracy"),
        (labels, "weighted_f1"),
        (labels, "mcc"),
        (entities, "entity_f1"),
        (summaries, "bleu"),
    ],
)
def test_intervals_cover_the_truth(kind, metric):
    rng = np.random.default_rng(0)
    tallies = population(rng, kind, (0.7, 0.9))
    true_a, true_b = (tally.value(metric) for tally in tallies)
    paired = single = 0
    for trial, (a, b) in enumerate(samples(rng, tallies)):
        low, high, _ = infer(draw_pairs([a], [b], metric, 400, rng), rng)
        paired += low <= true_b - true_a <= high
        if trial % 2:
            low, high = intervals(a, [metric])[metric]
            single += low <= true_a <= high
    print(f"{metric}: paired {paired / TRIALS:.3f}, single {2 * single / TRIALS:.3f}")
    assert 0.92 <= paired / TRIALS <= 0.98
    assert 0.91 <= 2 * single / TRIALS <= 0.99


@pytest.mark.slow
@pytest.mark.parametrize(("runs", "seed_spread"), [(1, 0), (3, 0.05)])
def test_equal_arms_are_seldom_called_different(runs, seed_spread):
    rng, found = np.random.default_rng(1), 0
    for _ in range(TRIALS):
        ease = rng.uniform(0.3, 0.9, size=300)
        right = rng.random((2 * runs, 300)) < ease + rng.normal(0, seed_spread, size=(2 * runs, 1))
        tallies = [Tally(["accuracy", "rows"], np.column_stack([run, np.ones(300)])) for run in right]
        found += infer(draw_pairs(tallies[:runs], tallies[runs:], "accuracy", 400, rng), rng)[2] < 0.05
    print(f"{runs} runs a side: {found / TRIALS:.3f} false findings")
    assert 0.005 <= found / TRIALS <= 0.075


@pytest.mark.parametrize(("right", "rows"), [(10, 10), (0, 10), (1, 1), (140, 200)])
def test_an_accuracy_gets_wilsons_interval(right, rows):
    from scipy.stats import binomtest

    tally = Tally.of([{"rows": 1, "accuracy": index < right} for index in range(rows)], range(rows))
    expected = binomtest(right, rows).proportion_ci(method="wilson")
    assert intervals(tally, ["accuracy"])["accuracy"] == pytest.approx(tuple(expected), abs=0.003)


def test_holm():
    adjusted = holm({"a": 0.01, "b": 0.04, "c": 0.03, "d": 0.005, "e": 0.9})
    assert adjusted == pytest.approx({"a": 0.04, "b": 0.09, "c": 0.09, "d": 0.025, "e": 0.9})
