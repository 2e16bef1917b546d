"""A held-out loss as a function of the mixture, with its uncertainty and its check.

A mixture is a row: each cell's share of the tokens, and last how much of the text is repeated.
`kin` lists the cells of each language that has several, as such cells stand in for one another.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.optimize import least_squares
from scipy.special import stdtrit

from touchstone_pipeline.mixture.design import Array

Kin = Sequence[Sequence[int]]

CONFIDENCE = 0.95
# Runs beyond the law's parameters, which measure its error.
SPARE_RUNS = 4
# The share of a loss's variance that fits must explain in runs that they left out.
LEAST_EXPLAINED = 0.5
_FEW_CELLS = 6
# Keeps the logarithm of a share finite.
_SMALL_SHARE = 0.01
# Shares that `blend` holds fixed make columns dependent, up to rounding.
_RANK_TOLERANCE = 1e-9


@dataclass(frozen=True)
class _Bent:
    """`w . shares + v . log(shares) + u . log(the languages' shares)`, for a few cells.

    Along one share a loss is steep at both ends, and rises again where text is repeated. An exponential can
    do neither. With many cells this form fits small models better, but ranks large ones worse.
    """

    kin: Kin

    def parameters(self, cells: int) -> int:
        return 2 * cells + len(self.kin)

    def at(self, parameters: Array, mixtures: Array) -> tuple[Array, Array]:
        """The losses, and their derivatives by the parameters."""
        columns = self._columns(mixtures)
        return columns @ parameters, columns

    def solve(self, mixtures: Array, losses: Array) -> Array:
        return np.asarray(np.linalg.lstsq(self._columns(mixtures), losses, rcond=_RANK_TOLERANCE)[0])

    def _columns(self, mixtures: Array) -> Array:
        shares = mixtures[:, :-1]
        totals = [shares[:, cells].sum(axis=1) for cells in self.kin]
        return np.hstack([shares, np.log(np.column_stack([shares, *totals]) + _SMALL_SHARE)])


class _Exponential:
    """`c + exp(w . shares + b * repeated)`, for many cells."""

    @staticmethod
    def parameters(cells: int) -> int:
        return cells + 2

    def at(self, parameters: Array, mixtures: Array) -> tuple[Array, Array]:
        above = np.exp(mixtures @ parameters[1:])
        return parameters[0] + above, np.column_stack([np.ones(len(above)), above[:, None] * mixtures])

    def solve(self, mixtures: Array, losses: Array) -> Array:
        floor = 0.8 * losses.min()
        slopes = np.linalg.lstsq(mixtures, np.log(losses - floor), rcond=_RANK_TOLERANCE)[0]
        with np.errstate(over="ignore"):
            solved = least_squares(
                lambda parameters: self.at(parameters, mixtures)[0] - losses,
                [floor, *slopes],
                jac=lambda parameters: self.at(parameters, mixtures)[1],
                bounds=([0, *[-np.inf] * len(slopes)], np.inf),
            )
        return np.asarray(solved.x)


def _form(cells: int, kin: Kin) -> _Bent | _Exponential:
    return _Bent(kin) if cells <= _FEW_CELLS else _Exponential()


def parameter_count(cells: int, kin: Kin) -> int:
    return _form(cells, kin).parameters(cells)


@dataclass(frozen=True)
class Law:
    form: _Bent | _Exponential
    parameters: Array
    # Times its transpose, the parameters' covariance.
    spread: Array
    noise: float
    freedom: int

    @classmethod
    def fit(cls, mixtures: Array, losses: Array, kin: Kin = ()) -> Self:
        form = _form(mixtures.shape[1] - 1, kin)
        parameters = form.solve(mixtures, losses)
        fitted, slopes = form.at(parameters, mixtures)
        _, sizes, directions = np.linalg.svd(slopes, full_matrices=False)
        known = sizes > _RANK_TOLERANCE * sizes[0]
        freedom = len(losses) - int(known.sum())
        noise = float(np.sqrt(np.sum((losses - fitted) ** 2) / freedom))
        return cls(form, parameters, noise * directions[known].T / sizes[known], noise, freedom)

    def predict(self, mixtures: Array) -> Array:
        return self.form.at(self.parameters, mixtures)[0]

    def margin(self, mixtures: Array) -> Array:
        """One more proxy's loss lies this near the prediction, with the probability `CONFIDENCE`."""
        slopes = self.form.at(self.parameters, mixtures)[1]
        variance = self.noise**2 + np.sum((slopes @ self.spread) ** 2, axis=1)
        return np.asarray(stdtrit(self.freedom, (1 + CONFIDENCE) / 2) * np.sqrt(variance))

    def plausible(self, mixtures: Array, draws: int, random: np.random.Generator) -> Array:
        """The losses under laws that the runs leave plausible, a column each."""
        errors = random.standard_normal((self.spread.shape[1], draws))
        errors /= np.sqrt(random.chisquare(self.freedom, draws) / self.freedom)
        fitted, slopes = self.form.at(self.parameters, mixtures)
        return np.asarray(fitted[:, None] + slopes @ self.spread @ errors)


def left_out_predictions(mixtures: Array, losses: Array, kin: Kin = ()) -> Array:
    """Each run's loss, as a fit to all the others predicts it."""
    others = ~np.eye(len(losses), dtype=bool)
    return np.concatenate(
        [Law.fit(mixtures[kept], losses[kept], kin).predict(mixtures[~kept]) for kept in others]
    )


def explained(losses: Array, predictions: Array) -> float:
    """1 for perfect predictions, and 0 for those no better than the mean."""
    return float(1 - np.mean((losses - predictions) ** 2) / losses.var()) if np.ptp(losses) else 0.0
