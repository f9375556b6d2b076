"""A measurement with normal errors."""

import math
from typing import Any

import numpy as np

from bayesdm.families.family import Family, ParameterDensity
from bayesdm.families.forms import (
    Form,
    GaussianForm,
)
from bayesdm.families.priors import HalfStudentT, ParameterPrior


class Gaussian(Family):
    name = "gaussian"
    links = ("identity",)
    dispersion = "sigma"
    scatter = "sum"
    is_gaussian = True

    def distribution(self, mean: np.ndarray, parameters: Any = None, size: Any = None) -> Any:
        from scipy import stats

        return stats.norm(mean, parameters)

    def in_pymc(self, mean: Any, parameters: Any, size: Any) -> tuple[str, dict[str, Any]]:
        return "Normal", {"mu": mean, "sigma": parameters}

    def log_density(
        self, eta: np.ndarray, y: np.ndarray, parameters: Any = None, size: Any = None
    ) -> np.ndarray:
        return -np.square((y - eta) / parameters) / 2 - np.log(parameters * np.sqrt(2 * np.pi))

    def derivatives(
        self, eta: np.ndarray, y: np.ndarray, parameters: Any = None, size: Any = None
    ) -> tuple[np.ndarray, np.ndarray]:
        precision = np.ones_like(eta) / parameters**2
        return (y - eta) * precision, precision

    def parameter_density(
        self, eta: np.ndarray, y: np.ndarray, size: Any, weights: np.ndarray
    ) -> ParameterDensity:
        rows, squares = float(weights.sum()), float(weights @ np.square(y - eta))
        return lambda sigma: -rows * math.log(sigma) - squares / sigma**2 / 2

    def form(
        self, known: np.ndarray, y: np.ndarray, parameters: Any, size: Any, weights: np.ndarray
    ) -> Form | None:
        """One sd for all rows is left to the kernel, which may draw it."""
        weights = weights / np.square(parameters) if np.ndim(parameters) else weights
        return GaussianForm(weights, np.where(weights > 0, y - known, 0))

    def variance(self, mean: np.ndarray, parameters: Any = None, size: Any = None) -> np.ndarray:
        return np.broadcast_to(np.square(parameters), mean.shape)

    def priors(self, y: np.ndarray) -> dict[str, ParameterPrior]:
        return {"sigma": HalfStudentT(float(np.std(y, ddof=1)))}
