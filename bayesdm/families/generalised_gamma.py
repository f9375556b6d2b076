"""A positive amount with a learned tail (Prentice 1974, doi:10.1093/biomet/61.3.539)."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from bayesdm.families.family import Family, ParameterDensity
from bayesdm.families.forms import Form, PoissonForm, clipped_exp
from bayesdm.families.gamma import Gamma
from bayesdm.families.lognormal import log_sd_prior
from bayesdm.families.priors import DISPERSION_PRIOR, Normal, ParameterPrior

# A smaller Q counts as this. It is lognormal for any purpose, and still has digits in float32.
LEAST_Q = 0.02
# Of -sigma * Q. The mean is infinite from 1, and the variance from 1/2.
HEAVIEST_TAIL, _HEAVIEST_TAIL_OF_A_VARIANCE = 0.9, 0.45
_LARGEST_EXPONENT = 40


class GeneralisedGamma(Family):
    """It is the gamma where Q = sigma and the lognormal where Q = 0, and heavier below that."""

    name = "generalised_gamma"
    links = ("log",)
    parameters: ClassVar = {"sigma": DISPERSION_PRIOR, "Q": Normal(1.0)}
    scatter = "product"
    faults = Gamma.faults
    loss, loss_name, most_loss = Gamma.loss, Gamma.loss_name, Gamma.most_loss

    def priors(self, y: np.ndarray) -> dict[str, ParameterPrior]:
        return super().priors(y) | {"sigma": log_sd_prior(y)}

    def level(self, parameters: Any) -> float:
        """The log of the mean, less the mean of the log."""
        from scipy.special import digamma

        shape, power, log_mean = _gamma_of(parameters)
        return float(log_mean - (digamma(shape) - math.log(shape)) / power)

    def distribution(self, mean: np.ndarray, parameters: Any = None, size: Any = None) -> Any:
        shape, power, log_mean = _gamma_of(parameters)
        return _PowerOfGamma(shape, power, mean * np.exp(-log_mean))

    def in_pymc(self, mean: Any, parameters: Any, size: Any) -> tuple[str, dict[str, Any]]:
        return "GeneralisedGamma", {"mean": mean, **parameters}

    def log_density(
        self, eta: np.ndarray, y: np.ndarray, parameters: Any = None, size: Any = None
    ) -> np.ndarray:
        (shape, power, log_mean), log_y = _gamma_of(parameters), np.log(y)
        z = power * (log_y - eta + log_mean)
        return _log_constant(shape, power) + shape * (z - np.expm1(z)) - log_y

    def derivatives(
        self, eta: np.ndarray, y: np.ndarray, parameters: Any = None, size: Any = None
    ) -> tuple[np.ndarray, np.ndarray]:
        shape, power, log_mean = _gamma_of(parameters)
        excess = np.expm1(power * (np.log(y) - eta + log_mean))
        return shape * power * excess, shape * power**2 * (1 + excess)

    def parameter_density(
        self, eta: np.ndarray, y: np.ndarray, size: Any, weights: np.ndarray
    ) -> ParameterDensity:
        residuals, rows = np.log(y) - eta, weights.sum()

        def log_density(parameters: Any, shift: float = 0) -> float:
            if -parameters["sigma"] * parameters["Q"] > HEAVIEST_TAIL:
                return -math.inf
            shape, power, log_mean = _gamma_of(parameters)
            z = power * (residuals + (log_mean - shift))
            return rows * _log_constant(shape, power) + shape * (weights @ (z - np.expm1(z)))

        return log_density

    def form(
        self, known: np.ndarray, y: np.ndarray, parameters: Any, size: Any, weights: np.ndarray
    ) -> Form | None:
        """A power of the amount is gamma. A steep one could overflow the kernel's float32."""
        shape, power, log_mean = _gamma_of(parameters)
        z = np.where(weights > 0, power * (np.log(y) - known + log_mean), 0)
        if abs(power) > 2 and np.abs(z).max() > _LARGEST_EXPONENT:
            return None
        counts = weights * shape
        return PoissonForm(counts, counts * clipped_exp(z), direction=-float(power))

    def error_quantile(self, chance: np.ndarray, parameters: Any) -> np.ndarray:
        return self.distribution(np.ones(1), parameters).ppf(chance)

    def variance(self, mean: np.ndarray, parameters: Any = None, size: Any = None) -> np.ndarray:
        """Forecasts need a number, so an infinite one gives way to that of a lighter tail."""
        sigma = parameters["sigma"]
        lighter = np.maximum(parameters["Q"], -_HEAVIEST_TAIL_OF_A_VARIANCE / sigma)
        shape, power, log_mean = _gamma_of({"sigma": sigma, "Q": lighter})
        return mean**2 * np.expm1(_log_moment(shape, 2 / power) - 2 * log_mean)

    def residual_on_link_scale(self, y: np.ndarray, parameters: Any = None) -> Any:
        from scipy.special import polygamma

        shape, power, _ = _gamma_of(parameters)
        return polygamma(1, shape) / power**2


def _gamma_of(parameters: Any) -> tuple[Any, Any, Any]:
    """(shape, power, log mean): an amount is in proportion to g^(1 / power), with that log mean.

    Here g is a gamma variable with that shape and a mean of 1.
    """
    q = parameters["Q"][()]
    q = np.copysign(np.maximum(abs(q), LEAST_Q), q)
    shape, power = q**-2, q / parameters["sigma"][()]
    return shape, power, _log_moment(shape, 1 / power)


def _log_moment(shape: Any, order: Any) -> Any:
    from scipy.special import gammaln

    return gammaln(shape + order) - gammaln(shape) - order * np.log(shape)


def _log_constant(shape: Any, power: Any) -> Any:
    from scipy.special import gammaln

    return np.log(abs(power)) + shape * (np.log(shape) - 1) - gammaln(shape)


@dataclass(frozen=True)
class _PowerOfGamma:
    """As much of a frozen SciPy distribution as a family is asked for.

    SciPy's own overflows near the lognormal, where its scale is shape^(-1 / power).
    """

    shape: np.ndarray
    power: np.ndarray
    scale: np.ndarray

    def cdf(self, y: np.ndarray) -> np.ndarray:
        from scipy.special import gammainc

        with np.errstate(divide="ignore", over="ignore"):
            gamma = self.shape * (np.maximum(y, 0) / self.scale) ** self.power
        below = gammainc(self.shape, gamma)
        return np.where(self.power > 0, below, 1 - below)

    def ppf(self, chance: np.ndarray) -> np.ndarray:
        from scipy.special import gammaincinv

        return self._at(gammaincinv(self.shape, np.where(self.power > 0, chance, 1 - chance)))

    def rvs(self, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        return self._at(rng.standard_gamma(self.shape, shape))

    def _at(self, gamma: np.ndarray) -> np.ndarray:
        return self.scale * (gamma / self.shape) ** (1 / self.power)
