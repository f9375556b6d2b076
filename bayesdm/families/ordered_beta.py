"""A proportion that may be exactly 0 or 1 (Kubinec 2023, doi:10.1017/pan.2022.20)."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any, ClassVar

import numpy as np

from bayesdm.families.beta import Beta, proportion_faults
from bayesdm.families.family import Family, ParameterDensity
from bayesdm.families.links import Logit
from bayesdm.families.priors import DISPERSION_PRIOR, Increasing, ParameterPrior
from bayesdm.numeric.condensing import condensed

_BISECTIONS = 30
_STEP = 1e-3
_CUTPOINT_SD, _FAR_CUTPOINT = 5.0, 15.0


class OrderedBeta(Family):
    """A cumulative logit with two `cutpoints` chooses among 0, a value between, and 1.

    `mean` is that of the values between, which are beta, as a share of `full` cover. `expected`
    counts the ends too, and is in the response's units.
    """

    name = "ordered_beta"
    links = ("logit",)
    parameters: ClassVar = {
        "precision": DISPERSION_PRIOR,
        "cutpoints": Increasing((-2.0, 2.0), _CUTPOINT_SD),
    }
    scatter = "tabulated"
    has_extra_zeros = True
    full: ClassVar[float] = 1

    def priors(self, y: np.ndarray) -> dict[str, ParameterPrior]:
        """If no row is full, the data only bound the upper cutpoint, and its prior lies far off.

        A prior about zero would leave a chance of full cover that doubles a rare species' mean.
        """
        if (y == self.full).any():
            return super().priors(y)
        far = Increasing((-2.0, _FAR_CUTPOINT), _CUTPOINT_SD, mu=(0.0, _FAR_CUTPOINT))
        return super().priors(y) | {"cutpoints": far}

    def faults(self, y: np.ndarray, size: Any = None) -> dict[str, np.ndarray]:
        return proportion_faults(y)

    def expected(self, mean: np.ndarray, parameters: Any = None) -> np.ndarray:
        if parameters is None:
            return self.full * mean
        above_zero, one = _chances(mean, parameters)
        return self.full * (one + (above_zero - one) * mean)

    def distribution(self, mean: np.ndarray, parameters: Any = None, size: Any = None) -> Any:
        between = Beta(self.link).distribution(mean, parameters["precision"])
        return _WithEnds(*_chances(mean, parameters), between, self.full)

    def in_pymc(self, mean: Any, parameters: Any, size: Any) -> tuple[str, dict[str, Any]]:
        return "OrderedBeta", {"mean": mean, "full": self.full, **parameters}

    def log_density(
        self, eta: np.ndarray, y: np.ndarray, parameters: Any = None, size: Any = None
    ) -> np.ndarray:
        y = y / self.full
        is_end, cuts = (y == 0) | (y == 1), parameters["cutpoints"]
        low, high = cuts[..., 0], cuts[..., 1]
        # Each row is beyond its lower cutpoint, and short of its upper one, if it has them.
        above = self._log_chance(eta - np.where(y == 1, high, low), True)
        below = self._log_chance(eta - np.where(y == 0, low, high), False)
        beta = Beta(self.link).log_density(eta, np.where(is_end, 0.5, y), parameters["precision"])
        between = beta + np.log(-np.expm1(low - high) / self.full)
        return above * (y > 0) + below * (y < 1) + ~is_end * between

    def log_kernel(
        self, eta: np.ndarray, y: np.ndarray, parameters: Any = None, size: Any = None
    ) -> np.ndarray:
        """Of one draw. Most cover is zero, and only the rows between need the costly part."""
        y = y / self.full
        (low, high), rows = parameters["cutpoints"], np.flatnonzero((y > 0) & (y < 1))
        kernel, between = self._log_chance(eta - np.where(y == 1, high, low), y > 0), eta[rows]
        beta = Beta(self.link).log_density(between, y[rows], float(parameters["precision"]))
        kernel[rows] += self._log_chance(between - high, False) + beta
        return kernel

    def parameter_density(
        self, eta: np.ndarray, y: np.ndarray, size: Any, weights: np.ndarray
    ) -> ParameterDensity:
        y = y / self.full
        is_between = (y > 0) & (y < 1)
        beta = Beta(self.link).parameter_density(
            eta[is_between], y[is_between], None, weights[is_between]
        )
        zeros, between, ones = (condensed(eta, weights * k) for k in (y == 0, is_between, y == 1))

        @lru_cache(1)
        def of_cutpoints(low: float, high: float) -> float:
            sides = (zeros, low, 0), (between, low, 1), (between, high, 0), (ones, high, 1)
            total = sum(n @ self._log_chance(x - cut, is_above) for (x, n), cut, is_above in sides)
            return total + between[1].sum() * np.log(-np.expm1(low - high))

        of_precision = lru_cache(1)(beta)
        return lambda own: of_cutpoints(*own["cutpoints"]) + of_precision(float(own["precision"]))

    def variance(self, mean: np.ndarray, parameters: Any = None, size: Any = None) -> np.ndarray:
        above_zero, one = _chances(mean, parameters)
        square = mean**2 + Beta(self.link).variance(mean, parameters["precision"])
        mean_square = self.full**2 * (one + (above_zero - one) * square)
        return mean_square - self.expected(mean, parameters) ** 2

    def link_range(
        self, y: np.ndarray, size: Any, weights: np.ndarray, offset: np.ndarray
    ) -> tuple[float, float]:
        return super().link_range(y / self.full, size, weights, offset)

    def residual_on_link_scale(self, y: np.ndarray, parameters: Any = None) -> Any:
        """By the delta method, where the average cover is expected."""

        def expected(eta: np.ndarray) -> np.ndarray:
            return self.expected(1 / (1 + np.exp(-eta)), parameters)

        eta = np.zeros(np.shape(parameters))
        for halvings in range(_BISECTIONS):
            eta += np.sign(np.mean(y) - expected(eta)) * 8 / 2**halvings
        slope = (expected(eta + _STEP) - expected(eta - _STEP)) / (2 * _STEP)
        return self.variance(1 / (1 + np.exp(-eta)), parameters) / slope**2

    _log_chance = staticmethod(Logit().log_chance)


class PercentCover(OrderedBeta):
    """The ordered beta, from 0 to 100."""

    name = "percent_cover"
    full = 100

    def faults(self, y: np.ndarray, size: Any = None) -> dict[str, np.ndarray]:
        fault = "is not from 0 to 100. Correct it, or for layers that overlap use family='tweedie'"
        return {fault: (y < 0) | (y > self.full)}


def _chances(mean: np.ndarray, parameters: Any) -> tuple[np.ndarray, np.ndarray]:
    """Of more than 0, and of 1."""
    odds = np.exp(parameters["cutpoints"]).astype(np.result_type(mean, np.float32))
    return mean / (mean + (1 - mean) * odds[..., 0]), mean / (mean + (1 - mean) * odds[..., 1])


@dataclass(frozen=True)
class _WithEnds:
    """As much of a frozen SciPy distribution as a family is asked for."""

    above_zero: np.ndarray
    one: np.ndarray
    between: Any
    full: float

    def cdf(self, y: np.ndarray) -> np.ndarray:
        inner = 1 - self.above_zero + (self.above_zero - self.one) * self.between.cdf(y / self.full)
        return (y >= 0) * inner + (y >= self.full) * self.one

    def rvs(self, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        chance = rng.random(shape)
        between = self.between.rvs(shape, rng).clip(np.finfo(float).tiny, np.nextafter(1, 0))
        return self.full * np.where(chance < self.one, 1.0, (chance < self.above_zero) * between)
