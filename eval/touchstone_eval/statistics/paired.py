"""The paired bootstrap: both sides are scored on the same resampled groups."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from touchstone_eval.statistics.bootstrap import NORMAL_QUANTILE, resample, t_quantile
from touchstone_eval.statistics.metrics import Array, Tally

SIGNIFICANCE = 0.05


@dataclass(frozen=True)
class PairedDraws:
    # Each run's score on the rows as they are.
    a: Array
    b: Array
    # How far each resample's difference lies from the observed one.
    errors: Array
    # The groups on which the two sides differ at all.
    differing: int
    # The degrees of freedom behind `errors`, and the largest difference that the metric allows.
    degrees: float
    span: float

    @property
    def delta(self) -> float:
        return round(float(self.b.mean() - self.a.mean()), 12)

    @classmethod
    def mean(cls, metrics: Sequence["PairedDraws"]) -> "PairedDraws":
        """The mean of several metrics of one task, drawn on the same resamples."""
        total = cls.weighted_sum([(1 / len(metrics), draws) for draws in metrics])
        return replace(total, differing=metrics[0].differing, degrees=metrics[0].degrees)

    @classmethod
    def weighted_sum(cls, terms: Sequence[tuple[float, "PairedDraws"]]) -> "PairedDraws":
        # Satterthwaite's degrees of freedom: many small tasks together are not a small sample.
        variances = [(weight**2 * float(draws.errors.var()), draws.degrees) for weight, draws in terms]
        spread = sum(variance**2 / degrees for variance, degrees in variances)
        return cls(
            np.sum([weight * draws.a for weight, draws in terms], axis=0),
            np.sum([weight * draws.b for weight, draws in terms], axis=0),
            np.sum([weight * draws.errors for weight, draws in terms], axis=0),
            sum(draws.differing for _, draws in terms),
            max(1, sum(variance for variance, _ in variances) ** 2 / spread) if spread else 1,
            sum(weight * draws.span for weight, draws in terms),
        )


def draw_pairs(
    a: Sequence[Tally], b: Sequence[Tally], metric: str, resamples: int, rng: np.random.Generator
) -> PairedDraws:
    """Each side has a tally for each of its runs, all with the same groups in the same order."""
    runs = [*a, *b]
    sums = resample(np.hstack([run.table for run in runs]), resamples, rng)
    parts = np.split(sums, np.cumsum([len(run.names) for run in runs])[:-1], axis=1)
    resampled = np.array([run.values(metric, part) for run, part in zip(runs, parts, strict=True)])
    observed = np.array([run.value(metric) for run in runs])
    errors = resampled - observed[:, None]
    degrees = max(1, len(runs[0].table) - 1)
    # Resampling n groups gives (n - 1) / n of the true variance.
    unbiased = math.sqrt((degrees + 1) / degrees)
    return PairedDraws(
        observed[: len(a)],
        observed[len(a) :],
        unbiased * (errors[len(a) :].mean(axis=0) - errors[: len(a)].mean(axis=0)),
        _differing_groups(a, b),
        degrees,
        span=2 if metric == "mcc" else 1,
    )


def _differing_groups(a: Sequence[Tally], b: Sequence[Tally]) -> int:
    gaps: dict[str, Array] = {}
    for side, sign in ((a, -1), (b, 1)):
        for run in side:
            for name, column in zip(run.names, run.table.T, strict=True):
                gaps[name] = gaps.get(name, 0) + sign * column / len(side)
    return int((np.abs(list(gaps.values())) > 1e-9).any(axis=0).sum())


def infer(draws: PairedDraws, rng: np.random.Generator) -> tuple[float, float, float]:
    """The 95% interval of the difference, and the two-sided p-value of there being none."""
    # The bootstrap is too narrow on few groups. This is the widening of Hesterberg's expanded interval.
    errors = draws.errors * t_quantile(draws.degrees) / NORMAL_QUANTILE + _seed_noise(draws, rng)
    differences = np.round(np.clip(draws.delta + errors, -draws.span, draws.span), 10)
    low, high = np.quantile(differences, [0.025, 0.975])
    beyond = min((differences <= 0).sum(), (differences >= 0).sum())
    # However they fall, d differing groups can all favour one side by chance with probability 2 / 2^d.
    by_chance = 2 * 0.5**draws.differing
    ends = [float(low), float(high), draws.delta, *([0.0] if by_chance > SIGNIFICANCE else [])]
    return min(ends), max(ends), min(1.0, max(by_chance, 2 * (int(beyond) + 1) / (len(differences) + 1)))


def _seed_noise(draws: PairedDraws, rng: np.random.Generator) -> Array | float:
    """Another training seed gives another score. The runs' spread is pooled, as in Student's test."""
    degrees = len(draws.a) + len(draws.b) - 2
    if not degrees:
        return 0.0
    variance = (len(draws.a) * draws.a.var() + len(draws.b) * draws.b.var()) / degrees
    error = math.sqrt(variance * (1 / len(draws.a) + 1 / len(draws.b)))
    return error * rng.standard_t(degrees, size=len(draws.errors))


def holm(p_values: Mapping[str, float]) -> dict[str, float]:
    """Adjusted so that, at 0.05, there is at most a 5% chance of any false finding among them."""
    adjusted, highest = {}, 0.0
    for rank, name in enumerate(sorted(p_values, key=p_values.__getitem__)):
        highest = adjusted[name] = max(highest, min(1.0, (len(p_values) - rank) * p_values[name]))
    return adjusted
