"""Hamiltonian updates of every species' coefficients at once, where no latent normals serve."""

import math
from collections.abc import Callable

import numpy as np

from bayesdm.samplers.community.pooling import PooledPrior

# From linear predictors (species, row) to each species' log likelihood, and its gradient in them.
type LogLikelihood = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]

_LEAPFROG_STEPS, _FIRST_STEP_SIZE, _LARGEST_STEP_SIZE = 3, 0.3, 0.6
_WANTED_ACCEPTANCE = 0.8


class Regressions:
    """Each species' step size is tuned in the first `warmup` updates."""

    def __init__(self, species: int, rng: np.random.Generator, warmup: int) -> None:
        self._step_sizes = np.full((species, 1), _FIRST_STEP_SIZE)
        self._rng, self._warmup, self._updates = rng, warmup, 0

    @np.errstate(all="ignore")  # Extreme proposals overflow, and are rejected.
    def draw(
        self,
        columns: np.ndarray,
        predictors: np.ndarray,
        log_likelihood: LogLikelihood,
        information: np.ndarray,
        prior: PooledPrior,
    ) -> np.ndarray:
        """New `columns` (species, column), which multiply `predictors` (column, row).

        `information` (species, column, column) is a guess that must not depend on `columns`.
        """
        rng, means = self._rng, prior.means
        whitening = np.linalg.inv(np.linalg.cholesky(information + prior.precision))

        def posterior(position: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            density, gradient = log_likelihood(position.astype(predictors.dtype) @ predictors)
            of_prior = (means - position) @ prior.precision
            density = density - np.vecdot(of_prior, means - position) / 2
            return density, np.matvec(whitening, gradient @ predictors.T + of_prior)

        step = self._step_sizes * rng.uniform(0.5, 1.2, self._step_sizes.shape)
        position, momentum = columns, rng.standard_normal(columns.shape)
        density, gradient = posterior(position)
        before = density - np.vecdot(momentum, momentum) / 2
        for _ in range(_LEAPFROG_STEPS):
            momentum = momentum + step * gradient / 2
            position = position + step * np.vecmat(momentum, whitening)
            density, gradient = posterior(position)
            momentum = momentum + step * gradient / 2
        log_ratio = density - np.vecdot(momentum, momentum) / 2 - before
        acceptance = np.nan_to_num(np.exp(np.minimum(log_ratio, 0)))[:, None]
        if self._updates < self._warmup:
            change = (acceptance - _WANTED_ACCEPTANCE) / math.sqrt(1 + self._updates / 2)
            self._step_sizes = np.minimum(self._step_sizes * np.exp(change), _LARGEST_STEP_SIZE)
        self._updates += 1
        return np.where(rng.random(acceptance.shape) < acceptance, position, columns)


def cross_products(predictors: np.ndarray, is_counted: np.ndarray) -> np.ndarray:
    """(species, column, column), over the rows that `is_counted` (species, row) marks."""
    own = (predictors[:, marked] for marked in is_counted)
    return np.array([rows @ rows.T for rows in own], float)
