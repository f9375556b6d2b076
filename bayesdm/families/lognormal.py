"""A positive amount whose log is normal."""

import math
from typing import Any

import numpy as np

from bayesdm.families.family import Family, ParameterDensity
from bayesdm.families.forms import Form, GaussianForm
from bayesdm.families.gamma import Gamma
from bayesdm.families.gaussian import Gaussian
from bayesdm.families.priors import HalfStudentT, ParameterPrior


def log_sd_prior(y: np.ndarray) -> ParameterPrior:
    return HalfStudentT(float(np.log(y[y > 0]).std()) or 1.0)


class Lognormal(Family):
    """sigma is the sd of the log, whose mean is eta - sigma^2 / 2."""

    name = "lognormal"
    links = ("log",)
    dispersion = "sigma"
    scatter = "product"
    faults = Gamma.faults
    loss, loss_name, most_loss = Gamma.loss, Gamma.loss_name, Gamma.most_loss

    def priors(self, y: np.ndarray) -> dict[str, ParameterPrior]:
        return {"sigma": log_sd_prior(y)}

    def distribution(self, mean: np.ndarray, parameters: Any = None, size: Any = None) -> Any:
        from scipy import stats

        return stats.lognorm(parameters, scale=mean * np.exp(-(parameters**2) / 2))

    def in_pymc(self, mean: Any, parameters: Any, size: Any) -> tuple[str, dict[str, Any]]:
        return "LogNormal", {"mu": np.log(mean) - parameters**2 / 2, "sigma": parameters}

    def log_density(
        self, eta: np.ndarray, y: np.ndarray, parameters: Any = None, size: Any = None
    ) -> np.ndarray:
        log_y = np.log(y)
        return Gaussian(self.link).log_density(eta - parameters**2 / 2, log_y, parameters) - log_y

    def derivatives(
        self, eta: np.ndarray, y: np.ndarray, parameters: Any = None, size: Any = None
    ) -> tuple[np.ndarray, np.ndarray]:
        return Gaussian(self.link).derivatives(eta - parameters**2 / 2, np.log(y), parameters)

    def parameter_density(
        self, eta: np.ndarray, y: np.ndarray, size: Any, weights: np.ndarray
    ) -> ParameterDensity:
        rows, squares = float(weights.sum()), float(weights @ np.square(np.log(y) - eta))
        return lambda sigma: -rows * (math.log(sigma) + sigma**2 / 8) - squares / sigma**2 / 2

    def form(
        self, known: np.ndarray, y: np.ndarray, parameters: Any, size: Any, weights: np.ndarray
    ) -> Form | None:
        target = np.log(np.where(weights > 0, y, 1)) + parameters**2 / 2 - known
        return GaussianForm(weights / parameters**2, target)

    def error_quantile(self, chance: np.ndarray, parameters: Any) -> np.ndarray:
        return self.distribution(np.ones(1), parameters).ppf(chance)

    def variance(self, mean: np.ndarray, parameters: Any = None, size: Any = None) -> np.ndarray:
        return mean**2 * np.expm1(parameters**2)
