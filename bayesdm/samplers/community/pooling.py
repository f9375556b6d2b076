"""The prior that species share, which is how a rare species learns from the others.

A species' coefficients and loadings are normal about a regression on its traits, and the effects
of a trait have the same covariance, times a multiple. The coefficients' covariance has Huang and
Wand's (2013) prior. Each factor's loadings have one sd, whose half-t prior shrinks the factors that
the data do not need.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import linalg

LOADING_SCALE, HALF_T_DEGREES = 0.25, 3.0
# The prior sd of the species' mean, as a multiple of their sd.
MEAN_MULTIPLE = 3.0
_FEWEST_DEGREES = 4
# For a positive parameter's log: the prior sd of the species' mean, and the scale of their own sd.
LOG_MEAN_SD, LOG_SCALE = 1.0, 0.5


@dataclass(frozen=True)
class Pooling:
    # (species, trait), without a column of ones.
    traits: np.ndarray
    # The columns of each trait with many levels, such as a genus, whose multiple is learned.
    taxa: tuple[slice, ...]
    # (coefficient,): the scale of the half-t prior on its sd among species.
    scales: np.ndarray
    # The prior mean of the species' intercepts, which are the first coefficients.
    centre: float

    @property
    def degrees(self) -> int:
        """With more coefficients, their correlations are drawn further towards zero."""
        return max(len(self.scales), _FEWEST_DEGREES)


class PooledPrior:
    """One chain's state. A column is a coefficient or, after those, a factor's loading."""

    def __init__(self, pooling: Pooling, factors: int, rng: np.random.Generator) -> None:
        self._pooling, self._rng, self._own = pooling, rng, len(pooling.scales)
        self._traits = np.column_stack([np.ones(len(pooling.traits)), pooling.traits])
        self._cross = self._traits.T @ self._traits
        self._multiples = np.append(MEAN_MULTIPLE, np.ones(pooling.traits.shape[1]))
        sd = np.append(pooling.scales, np.full(factors, LOADING_SCALE))
        self._centre = np.append(pooling.centre, np.zeros(len(sd) - 1))
        # (1 + trait, column), the species' mean first.
        self.effects = np.zeros((len(self._multiples), len(sd)))
        self.precision = np.diag(sd**-2.0)

    @property
    def means(self) -> np.ndarray:
        """(species, column)."""
        return self._centre + self._traits @ self.effects

    def of_intercept_change(self, values: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        """The rise in each species' log density if its intercept changes from that in `values`."""
        gradient, precision = (self.means - values) @ self.precision[0], self.precision[0, 0]
        return lambda change: change * (gradient - precision * change / 2)

    def update(self, values: np.ndarray) -> None:
        """Draw everything, given `values` (species, column)."""
        rng, own, values = self._rng, self._own, values - self._centre
        # The covariance is drawn with the effects integrated out, and then the effects.
        root = np.linalg.cholesky(self._cross + np.diag(self._multiples**-2.0))
        explained = linalg.solve_triangular(root, self._traits.T @ values, lower=True)
        squares = values.T @ values - explained.T @ explained
        self.precision[:own, :own] = self._coefficient_precision(squares[:own, :own], len(values))
        loadings = np.arange(own, len(squares))
        self.precision[loadings, loadings] = draw_half_t_precision(
            self.precision[loadings, loadings], squares.diagonal()[own:], len(values), rng
        )
        column_root = np.linalg.cholesky(self.precision)
        noise = np.linalg.solve(column_root.T, rng.standard_normal(self.effects.T.shape)).T
        self.effects = np.linalg.solve(root.T, explained + noise)
        for levels in self._pooling.taxa:
            whitened = self.effects[1:][levels] @ column_root
            multiples = self._multiples[1:][levels]
            squared = np.square(whitened).sum()
            precision = draw_half_t_precision(multiples[0] ** -2, squared, whitened.size, rng, 1.0)
            multiples[:] = precision**-0.5

    def _coefficient_precision(self, squares: np.ndarray, species: int) -> np.ndarray:
        rng, own, degrees = self._rng, self._own, self._pooling.degrees
        rate = degrees * self.precision.diagonal()[:own] + self._pooling.scales**-2.0
        mixing = rng.standard_gamma((degrees + own) / 2, own) / rate
        root = np.linalg.cholesky(squares + np.diag(2 * degrees * mixing))
        # Bartlett's decomposition of a Wishart matrix.
        diagonal = np.sqrt(rng.chisquare(degrees + own - 1 + species - np.arange(own)))
        lower = np.tril(rng.standard_normal((own, own)), -1) + np.diag(diagonal)
        factor = np.linalg.solve(root.T, lower)
        return factor @ factor.T


class PooledLogs:
    """The logs (species, column) of a positive parameter, normal about each column's mean."""

    def __init__(self, shape: tuple[int, int], typical: float, rng: np.random.Generator) -> None:
        self.values, self._typical, self._rng = np.full(shape, typical), typical, rng
        self._means, self._precisions = np.full(shape[1], typical), np.full(shape[1], LOG_SCALE**-2)

    def update(
        self,
        column: int,
        log_likelihood: Callable[[np.ndarray], np.ndarray],
        information: np.ndarray | float,
    ) -> None:
        """A Metropolis step for each species, whose `information` sets its size; then the prior."""
        rng, old, proposed = self._rng, self.values[:, column], self.values.copy()
        mean, precision, new = self._means[column], self._precisions[column], proposed[:, column]
        new += 2 * rng.standard_normal(len(old)) / np.sqrt(information + precision)
        ratio = log_likelihood(proposed) - log_likelihood(self.values)
        ratio -= precision * ((new - mean) ** 2 - (old - mean) ** 2) / 2
        values = np.where(ratio > -rng.standard_exponential(len(old)), new, old)
        total = len(values) * precision + LOG_MEAN_SD**-2
        mean = (precision * values.sum() + self._typical / LOG_MEAN_SD**2) / total
        mean += rng.standard_normal() / np.sqrt(total)
        squares = np.square(values - mean).sum()
        self._precisions[column] = draw_half_t_precision(
            precision, squares, len(values), rng, LOG_SCALE
        )
        self.values[:, column], self._means[column] = values, mean


def draw_half_t_precision(
    precision: np.ndarray,
    squares: np.ndarray,
    count: int | np.ndarray,
    rng: np.random.Generator,
    scale: float = LOADING_SCALE,
) -> np.ndarray:
    """A Gibbs update of the precision of `count` normal values, whose sd has a half-t prior."""
    degrees, shape = HALF_T_DEGREES, np.shape(precision)
    mixing = rng.standard_gamma((degrees + 1) / 2, shape) / (degrees * precision + scale**-2)
    return rng.standard_gamma((degrees + count) / 2, shape) / (degrees * mixing + squares / 2)
