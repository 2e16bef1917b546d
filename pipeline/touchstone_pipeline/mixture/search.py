"""The point with the lowest finance loss whose general loss keeps to the limit."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from touchstone_pipeline.mixture.design import Array
from touchstone_pipeline.mixture.law import CONFIDENCE, Law

# The mixtures at some points, and whether the repeat cap allows each.
Realise = Callable[[Array], tuple[Array, NDArray[np.bool_]]]

_DRAWS = 400
_FIRST_CANDIDATES, _NEARER_CANDIDATES = 600, 100
# Each round moves the best point at most this far towards other candidates.
_STEPS = (0.5, 0.25, 0.25, 0.1, 0.1, 0.03)


@dataclass(frozen=True)
class Search:
    # The general loss that the limit is measured from.
    reference: float
    # Its general loss's whole interval is within the limit. None if no point's is.
    best: Array | None
    # The best point under each plausible law.
    plausible: Array

    def interval(self, measure: Callable[[Array], float]) -> tuple[float, float]:
        """Where a figure of the truly best point lies. It reaches to `best`, which errs on the safe side."""
        assert self.best is not None
        tails = [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2]
        ends = [*np.quantile(list(map(measure, self.plausible)), tails).tolist(), measure(self.best)]
        return round(min(ends), 3), round(max(ends), 3)


def search(
    finance: Law, general: Law, tried: Array, realise: Realise, limit: float, start: float | None
) -> Search:
    """Candidates are weighted means of the `tried` points, of which the cap must allow one.

    The limit counts from `start`, or without one from the lowest general loss among the allowed tried points.
    """
    random = np.random.default_rng(0)

    def between(count: int) -> Array:
        chosen = tried[random.integers(len(tried), size=(count, 3))]
        return np.asarray(np.einsum("ck,cka->ca", random.dirichlet([0.5] * 3, count), chosen))

    def allowed(points: Array) -> tuple[Array, Array]:
        mixtures, within_cap = realise(points)
        return points[within_cap], mixtures[within_cap]

    points, mixtures = allowed(tried)
    corners = len(points)
    reference = start or float(general.predict(mixtures).min())
    ceiling, best = (1 + limit) * reference, None
    candidates = between(_FIRST_CANDIDATES)
    for step in (*_STEPS, 0):
        new_points, new_mixtures = allowed(candidates)
        points, mixtures = np.vstack([points, new_points]), np.vstack([mixtures, new_mixtures])
        if not (sure := general.predict(mixtures) + general.margin(mixtures) <= ceiling).any():
            break
        best = points[sure][finance.predict(mixtures[sure]).argmin()]
        moves = random.uniform(0, step, (_NEARER_CANDIDATES, 1))
        candidates = best + moves * (between(_NEARER_CANDIDATES) - best)
    drawn = general.plausible(mixtures, _DRAWS, random)
    keeps = drawn <= (1 + limit) * (start or drawn[:corners].min(axis=0))
    losses = np.where(keeps, finance.plausible(mixtures, _DRAWS, random), np.inf)
    return Search(reference, best, points[losses.argmin(axis=0)[keeps.any(axis=0)]])
