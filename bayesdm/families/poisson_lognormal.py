"""Counts whose Poisson mean has a lognormal error (Bulmer 1974, Biometrics 30: 101-110)."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from bayesdm.families.counts import log_factorial
from bayesdm.families.family import Family
from bayesdm.families.lognormal import Lognormal
from bayesdm.families.poisson import Poisson

_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(20)
_QUADRATURE = list(zip(_NODES.tolist(), (_WEIGHTS / _WEIGHTS.sum()).tolist(), strict=True))


class PoissonLognormal(Family):
    """sigma is the sd of the log of the Poisson mean, and eta is the log of the average count."""

    name = "poisson_lognormal"
    links = ("log",)
    dispersion = "sigma"
    scatter = "count"
    is_discrete = True
    faults, loss_name = Poisson.faults, Poisson.loss_name

    def distribution(self, mean: np.ndarray, parameters: Any = None, size: Any = None) -> Any:
        with np.errstate(divide="ignore"):
            return _Counts(np.log(mean) - parameters**2 / 2, parameters)

    def log_density(
        self, eta: np.ndarray, y: np.ndarray, parameters: Any = None, size: Any = None
    ) -> np.ndarray:
        """By Gauss-Hermite quadrature about the mode of the error."""
        variance = np.square(parameters)
        centre = eta - variance / 2
        omega = special.wrightomega(np.log(variance) + centre + y * variance)
        mode, sd = centre + y * variance - omega, np.sqrt(variance / (1 + omega))
        rate = omega / variance
        area = sum(
            weight * np.exp(rate * (sd * z * (1 + sd * z / 2) - np.expm1(sd * z)))
            for z, weight in _QUADRATURE
        )
        peak = y * mode - rate - log_factorial(y) - (mode - centre) ** 2 / variance / 2
        return peak + np.log(area) - np.log1p(omega) / 2

    def chance_above_zero(self, eta: np.ndarray, parameters: Any) -> np.ndarray:
        return _Counts(eta - parameters**2 / 2, parameters).sf(np.zeros(1))

    def error_quantile(self, chance: np.ndarray, parameters: Any) -> np.ndarray:
        return Lognormal(self.link).error_quantile(chance, parameters)

    def variance(self, mean: np.ndarray, parameters: Any = None, size: Any = None) -> np.ndarray:
        return mean + mean**2 * np.expm1(parameters**2)

    def loss(self, y: np.ndarray, mean: np.ndarray) -> np.ndarray:
        return Poisson(self.link).loss(y, mean)


@dataclass(frozen=True)
class _Counts:
    """As much of a frozen SciPy distribution as a family is asked for."""

    centre: np.ndarray
    sigma: Any

    def sf(self, y: np.ndarray) -> np.ndarray:
        """A count exceeds y if its mean exceeds a gamma time. The narrower is integrated over."""
        shape, centre, sigma = np.maximum(y, 0) + 1, self.centre, self.sigma
        is_wide = sigma**2 > special.polygamma(1, shape)

        def at(z: float) -> np.ndarray:
            inverse = special.gammaincinv if z < 0 else special.gammainccinv
            time = inverse(shape, special.ndtr(-abs(z)))
            by_time = special.ndtr((centre - np.log(time)) / sigma)
            if np.all(is_wide):
                return by_time
            return np.where(is_wide, by_time, special.gammainc(shape, np.exp(centre + sigma * z)))

        return np.where(y < 0, 1, sum(weight * at(z) for z, weight in _QUADRATURE))

    def cdf(self, y: np.ndarray) -> np.ndarray:
        return (1 - self.sf(y)).clip(0)

    def rvs(self, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        return rng.poisson(np.exp(self.centre + self.sigma * rng.standard_normal(shape)))
