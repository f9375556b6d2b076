"""The latent values of occupancy, where a visit may miss a species (Dorazio and Royle 2005)."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from bayesdm.families.family import Family
from bayesdm.observation.survey import Survey
from bayesdm.samplers.community.chain import CommunityChain, CommunityInputs
from bayesdm.samplers.community.latents import Presences
from bayesdm.samplers.community.pooling import PooledPrior, Pooling
from bayesdm.samplers.community.regressions import Regressions, cross_products

DETECTION = "detection"
# Detection costs more than the rest of a round, and its updates are nearly independent.
_ROUNDS_PER_UPDATE = 2
_RIDGE_MOVES, _LOG_STEP_SIZES, _LOW_CHANCE = 2, (-1.5, 0.5), 0.15
# A probit's information at a site, for each site where the species was found.
_INFORMATION_OF_A_FIND = 0.5


@dataclass(frozen=True)
class Visits:
    survey: Survey
    # (species, visit): NaN is where a species was not sought.
    y: np.ndarray
    family: Family
    # (coefficient, visit): standardised, with ones first.
    matrix: np.ndarray
    pooling: Pooling


class Occupied:
    """A site is occupied where its value is above zero. Detection is a pooled regression."""

    is_scale_free = True

    def __init__(self, visits: Visits, rng: np.random.Generator, warmup: int) -> None:
        self._visits, self._rng = visits, rng
        self._is_sought, self._y = ~np.isnan(visits.y), np.nan_to_num(visits.y)
        self.is_found = visits.survey.sums((visits.y == 1).T).T > 0
        self._states = self.is_found.astype(np.float32, order="C")
        self._presences, self.sd = Presences(self._states, rng), np.ones(len(visits.y))
        self._prior = PooledPrior(visits.pooling, 0, rng)
        self._regressions = Regressions(len(visits.y), rng, warmup // _ROUNDS_PER_UPDATE)
        self._coefficients = self._prior.means
        self._weight = visits.family.derivatives(np.zeros(2), np.arange(2.0))[1].mean()
        # How fast the log of a low chance of detection rises with its linear predictor.
        low = visits.family.link(np.array([_LOW_CHANCE]))
        self._elasticity = visits.family.derivatives(low, np.ones(1))[0].item()

    def draw(self, means: np.ndarray) -> np.ndarray:
        occupied, empty = special.ndtr(means) * self._histories, special.ndtr(-means)
        is_missed = self._rng.random(means.shape) * (occupied + empty) < occupied
        self._states[:] = self.is_found | is_missed
        return self._presences.draw(means)

    def parameters(self) -> dict[str, np.ndarray]:
        return {DETECTION: self._coefficients}

    def draw_detection(self) -> None:
        """From the visits to occupied sites. `move_along_ridge` must follow."""
        visits, family = self._visits, self._visits.family
        is_counted = self._is_sought & (self._states[:, visits.survey.unit_of_row] == 1)
        y, species = visits.y[is_counted], is_counted.nonzero()[0]

        def log_likelihood(eta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            own, gradient = eta[is_counted], np.zeros_like(eta)
            gradient[is_counted] = family.derivatives(own, y)[0]
            return np.bincount(species, family.log_density(own, y), len(eta)), gradient

        information = self._weight * cross_products(visits.matrix, is_counted)
        self._coefficients = self._regressions.draw(
            self._coefficients, visits.matrix, log_likelihood, information, self._prior
        )
        self._prior.update(self._coefficients)

    def move_along_ridge(self, means: np.ndarray, prior: Callable[[Any], Any]) -> np.ndarray:
        """Trade occupancy for detection, with the states summed out.

        A few detections fix only the product of the two chances, which Gibbs updates cross slowly.
        Returns the change in each occupancy intercept, whose log `prior` is given. The proposal
        is a shear, so its Jacobian is 1.
        """
        rng, count = self._rng, len(means)
        eta = self._coefficients @ self._visits.matrix
        own_prior = self._prior.of_intercept_change(self._coefficients)
        shifts, chances = np.zeros((2, count)), special.ndtr(means, dtype=float)
        density, self._histories = self._summed_out(chances, eta)
        for _ in range(_RIDGE_MOVES):
            step = rng.standard_normal(count) * np.exp(rng.uniform(*_LOG_STEP_SIZES, count))
            new_chances = special.ndtr(means + (shifts[0] + step)[:, None])
            rise = np.log(new_chances.sum(axis=1) / chances.sum(axis=1))
            new = shifts + np.array([step, -rise / self._elasticity])
            new_density, histories = self._summed_out(new_chances, eta + new[1, :, None])
            new_density += prior(new[0]) + own_prior(new[1])
            kept = new_density - density > -rng.standard_exponential(count)
            shifts[:, kept], density[kept] = new[:, kept], new_density[kept]
            chances[kept], self._histories[kept] = new_chances[kept], histories[kept]
        self._coefficients[:, 0] += shifts[1]
        return shifts[0]

    def log_likelihood(self, means: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Of each species given its detection, with the states summed out; and its gradient."""
        either = self._either(special.ndtr(means, dtype=float), self._histories)
        density = np.exp(-np.square(means) / 2) / math.sqrt(2 * math.pi)
        return np.log(either).sum(axis=1), density * (self._histories - ~self.is_found) / either

    def _either(self, chances: np.ndarray, histories: np.ndarray) -> np.ndarray:
        return chances * histories + (1 - chances) * ~self.is_found + 1e-300

    def _summed_out(self, chances: np.ndarray, eta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each species' log likelihood, and the chance of each history if its site is occupied."""
        logs = self._visits.family.log_density(eta, self._y) * self._is_sought
        histories = np.exp(self._visits.survey.sums(logs.T).T)
        return np.log(self._either(chances, histories)).sum(axis=1), histories


class OccupancyChain(CommunityChain):
    """Given the states, a species that is seldom detected would seem known, and barely move."""

    def __init__(
        self, inputs: CommunityInputs, visits: Visits, rng: np.random.Generator, warmup: int
    ) -> None:
        self._occupied, self._rounds = Occupied(visits, rng, warmup), 0
        self._regressions = Regressions(len(visits.y), rng, warmup // _ROUNDS_PER_UPDATE)
        super().__init__(inputs, self._occupied, rng, warmup)

    def _draw_latents(self, predictors: np.ndarray) -> np.ndarray:
        occupied = self._occupied
        if self._rounds % _ROUNDS_PER_UPDATE == 0:
            occupied.draw_detection()
            prior = self._prior.of_intercept_change(self._columns)
            self._columns[:, 0] += occupied.move_along_ridge(self._columns @ predictors, prior)
            information = _INFORMATION_OF_A_FIND * cross_products(predictors, occupied.is_found)
            self._columns = self._regressions.draw(
                self._columns, predictors, occupied.log_likelihood, information, self._prior
            )
        self._rounds += 1
        return super()._draw_latents(predictors)
