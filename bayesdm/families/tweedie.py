"""An amount that may be zero: a Poisson number of lumps, each of a gamma size."""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, ClassVar

import numpy as np

from bayesdm.families.family import Direction, Family, ParameterDensity
from bayesdm.families.priors import LogNormal, ParameterPrior, Uniform
from bayesdm.numeric.condensing import condensed
from bayesdm.numeric.tweedie_series import log_series

# Nearer to 1, the density has a spike at each whole number of lumps.
_POWER_PRIOR = Uniform(1.05, 1.98)
_MOST_LUMPS = 1e15


class Tweedie(Family):
    """The variance is phi * mean^power.

    Its log density has one exponential that rises with eta and one that falls. No latent variable
    makes that Poisson or Gaussian, so it has no `form`.
    """

    name = "tweedie"
    links = ("log",)
    parameters: ClassVar = {"phi": LogNormal(0, 3), "power": _POWER_PRIOR}
    scatter = "tabulated"
    has_extra_zeros = True
    loss_name = "Tweedie deviance"

    def priors(self, y: np.ndarray) -> dict[str, ParameterPrior]:
        """phi has the response's units, to the power 2 - power."""
        typical = _typical_log(y)
        return {"phi": LogNormal(typical / 2, 3 + abs(typical) / 4), "power": _POWER_PRIOR}

    def directions(self, priors: Any, y: np.ndarray) -> list[Direction]:
        """The data fix the variance at a typical amount, so phi must move with the power."""
        return [{"phi": 1.0}, {"power": 0.2, "phi": -0.2 * _typical_log(y)}]

    def faults(self, y: np.ndarray, size: Any = None) -> dict[str, np.ndarray]:
        return {"is negative, and an amount cannot be. Correct it, or set it to NaN": y < 0}

    def distribution(self, mean: np.ndarray, parameters: Any = None, size: Any = None) -> Any:
        phi, power = parameters["phi"], parameters["power"]
        lumps, shape = mean ** (2 - power) / (phi * (2 - power)), (2 - power) / (power - 1)
        return _Lumps(lumps, shape, phi * (power - 1) * mean ** (power - 1))

    def in_pymc(self, mean: Any, parameters: Any, size: Any) -> tuple[str, dict[str, Any]]:
        return "Tweedie", {"mean": mean, **parameters}

    def log_density(
        self, eta: np.ndarray, y: np.ndarray, parameters: Any = None, size: Any = None
    ) -> np.ndarray:
        log_y = np.log(np.where(y > 0, y, 1))
        series = _log_series(np.where(y > 0, log_y, np.nan), parameters["phi"], parameters["power"])
        return self.log_kernel(eta, y, parameters) + np.where(y > 0, series - log_y, 0)

    def log_kernel(
        self, eta: np.ndarray, y: np.ndarray, parameters: Any = None, size: Any = None
    ) -> np.ndarray:
        phi, power = parameters["phi"], parameters["power"]
        falling, rising = y * np.exp((1 - power) * eta), np.exp((2 - power) * eta)
        return falling * (1 / (phi * (1 - power))) - rising * (1 / (phi * (2 - power)))

    def derivatives(
        self, eta: np.ndarray, y: np.ndarray, parameters: Any = None, size: Any = None
    ) -> tuple[np.ndarray, np.ndarray]:
        phi, power = parameters["phi"], parameters["power"]
        falling, rising = y * np.exp((1 - power) * eta) / phi, np.exp((2 - power) * eta) / phi
        return falling - rising, (power - 1) * falling + (2 - power) * rising

    def parameter_density(
        self, eta: np.ndarray, y: np.ndarray, size: Any, weights: np.ndarray
    ) -> ParameterDensity:
        log_y, repeats = condensed(np.log(y[y > 0]), weights[y > 0])

        @lru_cache(1)
        def times_phi(power: float) -> float:
            return weights @ self.log_kernel(eta, y, {"phi": 1, "power": power})

        def log_density(parameters: Any) -> float:
            phi, power = parameters.item()
            return times_phi(power) / phi + repeats @ _log_series(log_y, phi, power)

        return log_density

    def variance(self, mean: np.ndarray, parameters: Any = None, size: Any = None) -> np.ndarray:
        return parameters["phi"] * mean ** parameters["power"]

    def loss(self, y: np.ndarray, mean: np.ndarray) -> np.ndarray:
        """Of power 1.5. In a squared error, a few huge catches would drown all the rest."""
        root = np.sqrt(mean)
        return 4 * (np.sqrt(y) - root) ** 2 / root


def _typical_log(y: np.ndarray) -> float:
    return float(np.log(y[y > 0]).mean()) if y.any() else 0.0


def _log_series(log_y: np.ndarray, phi: Any, power: Any) -> np.ndarray:
    shape = (2 - power) / (power - 1)
    return log_series(
        shape * (log_y - np.log(phi * (power - 1))) - np.log(phi * (2 - power)), shape
    )


@dataclass(frozen=True)
class _Lumps:
    """As much of a frozen SciPy distribution as a family is asked for."""

    count: np.ndarray  # expected
    shape: np.ndarray
    scale: np.ndarray

    def cdf(self, y: np.ndarray) -> np.ndarray:
        """A sum over the number of lumps, outwards from the likeliest."""
        from scipy.special import gammainc, gammaln

        count, shape, scaled = np.broadcast_arrays(self.count, self.shape, y / self.scale)
        total = np.array(np.exp(-count) * (y >= 0))  # Just below zero, `scaled` is -0.
        stride = np.maximum(np.floor(np.sqrt(count / (1 + shape)) / 2.5), 1)
        for side in (1, -1):
            lumps = np.array(np.ceil(count) - stride * (side < 0))
            is_open = np.array((scaled > 0) & (lumps >= 1))
            while is_open.any():
                n, rate, step = lumps[is_open], count[is_open], stride[is_open]
                chance = step * np.exp(n * np.log(rate) - rate - gammaln(n + 1))
                total[is_open] += chance * gammainc(n * shape[is_open], scaled[is_open])
                lumps[is_open] = n + side * step
                is_open[is_open.copy()] = (chance > math.exp(-20)) & (n + side * step >= 1)
        return total.clip(0, 1)

    def rvs(self, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        # NumPy refuses a larger count, and the sum of that many lumps is its mean to 7 digits.
        count = np.minimum(self.count, _MOST_LUMPS)
        scale = self.scale * np.maximum(self.count / _MOST_LUMPS, 1)
        return rng.standard_gamma(rng.poisson(count, shape) * self.shape) * scale
