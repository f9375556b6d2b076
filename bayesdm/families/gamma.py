"""A positive amount, whose sd is proportional to its mean."""

import math
from typing import Any

import numpy as np

from bayesdm.families.family import DispersionDensity, Family


class Gamma(Family):
    """The variance is mean^2 / shape."""

    name = "gamma"
    links = ("log",)
    dispersion = "shape"
    kernel = "gamma"
    loss_name = "gamma deviance"
    # That of an amount 20 times its mean. It grows with that ratio, so one row could rule a sum.
    most_loss = 32.0

    def faults(self, y: np.ndarray, size: Any = None) -> dict[str, np.ndarray]:
        return {"is not above zero. For amounts with zeros, use bayesdm.Hurdle": y <= 0}

    def distribution(self, mean: np.ndarray, dispersion: Any = None, size: Any = None) -> Any:
        from scipy import stats

        return stats.gamma(dispersion, scale=mean / dispersion)

    def in_pymc(self, mean: Any, dispersion: Any, size: Any) -> tuple[str, dict[str, Any]]:
        return "Gamma", {"alpha": dispersion, "beta": dispersion / mean}

    def log_density(
        self, eta: np.ndarray, y: np.ndarray, dispersion: Any = None, size: Any = None
    ) -> np.ndarray:
        from scipy.special import gammaln

        scaled = np.log(dispersion * y) - eta
        return dispersion * scaled - np.exp(scaled) - np.log(y) - gammaln(dispersion)

    def derivatives(
        self, eta: np.ndarray, y: np.ndarray, dispersion: Any = None, size: Any = None
    ) -> tuple[np.ndarray, np.ndarray]:
        scaled = dispersion * y * np.exp(-eta)
        return scaled - dispersion, scaled

    def dispersion_density(
        self, eta: np.ndarray, y: np.ndarray, size: Any, weights: np.ndarray
    ) -> DispersionDensity:
        log_ratio = np.log(y) - eta
        rows, fit = weights.sum(), weights @ (log_ratio - np.exp(log_ratio))
        return lambda shape: rows * (shape * math.log(shape) - math.lgamma(shape)) + shape * fit

    def variance(self, mean: np.ndarray, dispersion: Any = None, size: Any = None) -> np.ndarray:
        return mean**2 / dispersion

    def loss(self, y: np.ndarray, mean: np.ndarray) -> np.ndarray:
        ratio = y / mean
        return 2 * (ratio - 1 - np.log(ratio))
