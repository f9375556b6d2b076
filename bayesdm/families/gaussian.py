"""A measurement with normal errors."""

import math
from typing import Any

import numpy as np

from bayesdm.families.family import DispersionDensity, Family
from bayesdm.families.priors import HalfStudentT, PositivePrior


class Gaussian(Family):
    name = "gaussian"
    links = ("identity",)
    dispersion = "sigma"
    kernel = "gaussian"
    is_gaussian = True

    def distribution(self, mean: np.ndarray, dispersion: Any = None, size: Any = None) -> Any:
        from scipy import stats

        return stats.norm(mean, dispersion)

    def in_pymc(self, mean: Any, dispersion: Any, size: Any) -> tuple[str, dict[str, Any]]:
        return "Normal", {"mu": mean, "sigma": dispersion}

    def log_density(
        self, eta: np.ndarray, y: np.ndarray, dispersion: Any = None, size: Any = None
    ) -> np.ndarray:
        return -np.square((y - eta) / dispersion) / 2 - np.log(dispersion * np.sqrt(2 * np.pi))

    def derivatives(
        self, eta: np.ndarray, y: np.ndarray, dispersion: Any = None, size: Any = None
    ) -> tuple[np.ndarray, np.ndarray]:
        precision = np.ones_like(eta) / dispersion**2
        return (y - eta) * precision, precision

    def dispersion_density(
        self, eta: np.ndarray, y: np.ndarray, size: Any, weights: np.ndarray
    ) -> DispersionDensity:
        rows, squares = float(weights.sum()), float(weights @ np.square(y - eta))
        return lambda sigma: -rows * math.log(sigma) - squares / sigma**2 / 2

    def variance(self, mean: np.ndarray, dispersion: Any = None, size: Any = None) -> np.ndarray:
        return np.broadcast_to(np.square(dispersion), mean.shape)

    def dispersion_prior(self, y: np.ndarray) -> PositivePrior:
        return HalfStudentT(float(np.std(y, ddof=1)))

    def first_dispersion(self, y: np.ndarray) -> float:
        return float(np.std(y))
