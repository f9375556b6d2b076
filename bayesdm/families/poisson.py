"""Counts of independent events."""

from typing import Any

import numpy as np

from bayesdm.families.counts import count_faults, log_factorial
from bayesdm.families.family import Family
from bayesdm.families.forms import (
    Form,
    PoissonForm,
    clipped_exp,
)


class Poisson(Family):
    name = "poisson"
    links = ("log",)
    scatter = "count"
    is_discrete = True
    loss_name = "Poisson log loss"

    def faults(self, y: np.ndarray, size: Any = None) -> dict[str, np.ndarray]:
        return count_faults(y)

    def distribution(self, mean: np.ndarray, parameters: Any = None, size: Any = None) -> Any:
        from scipy import stats

        return stats.poisson(mean)

    def in_pymc(self, mean: Any, parameters: Any, size: Any) -> tuple[str, dict[str, Any]]:
        return "Poisson", {"mu": mean}

    def log_density(
        self, eta: np.ndarray, y: np.ndarray, parameters: Any = None, size: Any = None
    ) -> np.ndarray:
        return y * eta - np.exp(eta) - log_factorial(y)

    def derivatives(
        self, eta: np.ndarray, y: np.ndarray, parameters: Any = None, size: Any = None
    ) -> tuple[np.ndarray, np.ndarray]:
        mean = np.exp(eta)
        return y - mean, mean

    def form(
        self, known: np.ndarray, y: np.ndarray, parameters: Any, size: Any, weights: np.ndarray
    ) -> Form | None:
        return PoissonForm(weights * y, weights * clipped_exp(known))

    def variance(self, mean: np.ndarray, parameters: Any = None, size: Any = None) -> np.ndarray:
        return mean

    def loss(self, y: np.ndarray, mean: np.ndarray) -> np.ndarray:
        return -self.log_density(np.log(mean, dtype=float), y)
