"""A positive amount, whose sd is proportional to its mean."""

import math
from typing import Any

import numpy as np

from bayesdm.families.family import Family, ParameterDensity
from bayesdm.families.forms import (
    Form,
    PoissonForm,
    clipped_exp,
)


class Gamma(Family):
    """The variance is mean^2 / shape."""

    name = "gamma"
    links = ("log",)
    dispersion = "shape"
    scatter = "product"
    loss_name = "gamma deviance"
    # That of an amount 20 times its mean. It grows with that ratio, so one row could rule a sum.
    most_loss = 32.0

    def faults(self, y: np.ndarray, size: Any = None) -> dict[str, np.ndarray]:
        remedy = "For amounts with zeros, use family='tweedie' or bayesdm.Hurdle"
        return {f"is not above zero. {remedy}": y <= 0}

    def distribution(self, mean: np.ndarray, parameters: Any = None, size: Any = None) -> Any:
        from scipy import stats

        return stats.gamma(parameters, scale=mean / parameters)

    def in_pymc(self, mean: Any, parameters: Any, size: Any) -> tuple[str, dict[str, Any]]:
        return "Gamma", {"alpha": parameters, "beta": parameters / mean}

    def log_density(
        self, eta: np.ndarray, y: np.ndarray, parameters: Any = None, size: Any = None
    ) -> np.ndarray:
        from scipy.special import gammaln

        scaled = np.log(parameters * y) - eta
        return parameters * scaled - np.exp(scaled) - np.log(y) - gammaln(parameters)

    def derivatives(
        self, eta: np.ndarray, y: np.ndarray, parameters: Any = None, size: Any = None
    ) -> tuple[np.ndarray, np.ndarray]:
        scaled = parameters * y * np.exp(-eta)
        return scaled - parameters, scaled

    def parameter_density(
        self, eta: np.ndarray, y: np.ndarray, size: Any, weights: np.ndarray
    ) -> ParameterDensity:
        log_ratio = np.log(y) - eta
        rows, fit = weights.sum(), weights @ (log_ratio - np.exp(log_ratio))
        return lambda shape: rows * (shape * math.log(shape) - math.lgamma(shape)) + shape * fit

    def form(
        self, known: np.ndarray, y: np.ndarray, parameters: Any, size: Any, weights: np.ndarray
    ) -> Form | None:
        """The shape acts as a count, and 1 / mean as its rate."""
        counts, log_y = weights * parameters, np.log(np.where(weights > 0, y, 1))
        return PoissonForm(counts, counts * clipped_exp(log_y - known), direction=-1)

    def error_quantile(self, chance: np.ndarray, parameters: Any) -> np.ndarray:
        from scipy.special import gammaincinv

        return gammaincinv(parameters, chance) / parameters

    def variance(self, mean: np.ndarray, parameters: Any = None, size: Any = None) -> np.ndarray:
        return mean**2 / parameters

    def loss(self, y: np.ndarray, mean: np.ndarray) -> np.ndarray:
        ratio = y / mean
        return 2 * (ratio - 1 - np.log(ratio))
