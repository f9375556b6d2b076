"""A proportion strictly between 0 and 1."""

from typing import Any

import numpy as np

from bayesdm.families.family import Family, ParameterDensity
from bayesdm.numeric.condensing import condensed
from bayesdm.numeric.tabulated import Tabulated

# Keeps a rounded mean, or a draw, off 0 and 1.
_MARGIN = 1e-15


@Tabulated
def _log_gamma_of_exp(x: np.ndarray) -> np.ndarray:
    from scipy.special import gammaln

    return gammaln(np.exp(x) + 1) - x


def proportion_faults(y: np.ndarray) -> dict[str, np.ndarray]:
    return {
        "is negative, and a proportion cannot be. Correct it, or set it to NaN": y < 0,
        "is above 1, and a proportion cannot be. For percentages, use family='percent_cover'": y
        > 1,
    }


class Beta(Family):
    """The variance is mean * (1 - mean) / (1 + precision)."""

    name = "beta"
    links = ("logit",)
    dispersion = "precision"
    scatter = "tabulated"

    def faults(self, y: np.ndarray, size: Any = None) -> dict[str, np.ndarray]:
        ends = "is 0 or 1. For cover with zeros or ones, use family='ordered_beta'"
        return proportion_faults(y) | {ends: (y == 0) | (y == 1)}

    def distribution(self, mean: np.ndarray, parameters: Any = None, size: Any = None) -> Any:
        from scipy import stats

        mean = np.clip(mean, _MARGIN, 1 - _MARGIN, dtype=float)
        return stats.beta(mean * parameters, (1 - mean) * parameters)

    def in_pymc(self, mean: Any, parameters: Any, size: Any) -> tuple[str, dict[str, Any]]:
        return "Beta", {"alpha": mean * parameters, "beta": (1 - mean) * parameters}

    def log_density(
        self, eta: np.ndarray, y: np.ndarray, parameters: Any = None, size: Any = None
    ) -> np.ndarray:
        log_y, log_rest, mean = np.log(y), np.log1p(-y), _exact_mean(eta)
        fit = parameters * (mean * (log_y - log_rest) + log_rest)
        return fit - log_y - log_rest - _log_beta(mean, parameters)

    def parameter_density(
        self, eta: np.ndarray, y: np.ndarray, size: Any, weights: np.ndarray
    ) -> ParameterDensity:
        mean = _exact_mean(eta)
        fit = weights @ (mean * np.log(y) + (1 - mean) * np.log1p(-y))
        points, repeats = condensed(eta, weights)
        means = _exact_mean(points)
        return lambda precision: precision * fit - repeats @ _log_beta(means, precision)

    def simulate(
        self, mean: np.ndarray, parameters: Any, size: Any, rng: np.random.Generator
    ) -> np.ndarray:
        return super().simulate(mean, parameters, size, rng).clip(np.finfo(float).tiny, 1 - _MARGIN)

    def variance(self, mean: np.ndarray, parameters: Any = None, size: Any = None) -> np.ndarray:
        return mean * (1 - mean) / (1 + parameters)

    def residual_on_link_scale(self, y: np.ndarray, parameters: Any = None) -> Any:
        """By the delta method."""
        return 1 / ((1 + parameters) * np.mean(y) * (1 - np.mean(y)))


def _exact_mean(eta: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(np.negative(eta, dtype=float).clip(-35, 700)))


def _log_beta(mean: np.ndarray, precision: Any) -> np.ndarray:
    """The log of the beta function, at the two shapes."""
    from scipy.special import gammaln

    first, second = _log_gamma_of_exp(np.log([mean * precision, (1 - mean) * precision]))
    return first + second - gammaln(precision)
