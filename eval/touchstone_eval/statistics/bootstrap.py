"""Resampling of groups of rows, and the 95% intervals of single scores."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from touchstone_eval.results import Interval
from touchstone_eval.statistics.metrics import Array, Tally

NORMAL_QUANTILE = 1.959964
_RESAMPLES = 2000
_CELLS_AT_ONCE = 1 << 20


def t_quantile(degrees: float, level: float = 0.975) -> float:
    from scipy.special import stdtrit

    return float(stdtrit(degrees, level))


def resample(table: Array, resamples: int, rng: np.random.Generator) -> Array:
    """The column sums of `table` under each of `resamples` draws of its lines with replacement."""
    # Label tasks have few distinct lines, and drawing how often each occurs is the same and far quicker.
    distinct, times = np.unique(table, axis=0, return_counts=True)
    lines = len(table)
    if 8 * len(distinct) < lines:
        return rng.multinomial(lines, times / lines, size=resamples).astype(np.float64) @ distinct
    ordered = np.repeat(distinct, times, axis=0)
    sums, step = [], max(1, _CELLS_AT_ONCE // lines)
    for done in range(0, resamples, step):
        size = min(step, resamples - done)
        cells = rng.integers(lines, size=(size, lines)) + lines * np.arange(size)[:, None]
        weights = np.bincount(cells.ravel(), minlength=size * lines).reshape(size, lines)
        sums.append(weights.astype(np.float64) @ ordered)
    return np.concatenate(sums)


def intervals(tally: Tally, metrics: Iterable[str]) -> dict[str, Interval]:
    sums = resample(tally.table, _RESAMPLES, np.random.default_rng(0))
    return {
        metric: _wilson(
            tally.value(metric),
            float(tally.values(metric, sums).var()),
            len(tally.table),
            lowest=-1 if metric == "mcc" else 0,
        )
        for metric in metrics
    }


def _wilson(value: float, variance: float, groups: int, lowest: float) -> Interval:
    """Wilson's interval at the sample size that the bootstrap variance implies (Korn and Graubard's idea).

    On many rows it is the percentile interval. On few it stays honest: ten right of ten is not [1, 1].
    """
    width = 1 - lowest
    share, variance = (value - lowest) / width, variance / width**2
    if variance < 1e-18 or not 0 < share < 1:
        size, quantile = float(groups), NORMAL_QUANTILE
    else:
        size, quantile = share * (1 - share) / variance, t_quantile(groups - 1)
    pull = quantile**2 / size
    centre = (share + pull / 2) / (1 + pull)
    half = math.sqrt(pull * share * (1 - share) + pull**2 / 4) / (1 + pull)
    low, high = lowest + width * (centre - half), lowest + width * (centre + half)
    return max(lowest, min(value, round(low, 12))), min(1.0, max(value, round(high, 12)))


def interval_of_sum(terms: Sequence[tuple[float, float, Interval]]) -> Interval:
    """For a weighted sum of independent scores, each given as (weight, value, interval).

    The distances to each side add as variances do (Zou and Donner's method).
    """
    total = sum(weight * value for weight, value, _ in terms)
    below = math.hypot(*(weight * (value - low) for weight, value, (low, _) in terms))
    above = math.hypot(*(weight * (high - value) for weight, value, (_, high) in terms))
    return round(total - below, 12), round(total + above, 12)
