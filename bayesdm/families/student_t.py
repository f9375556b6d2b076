"""A measurement with outliers."""

import math
from typing import Any, ClassVar

import numpy as np

from bayesdm.families.family import Direction, Family, ParameterDensity
from bayesdm.families.forms import Form, GaussianForm
from bayesdm.families.priors import DISPERSION_PRIOR, HalfStudentT, ParameterPrior, Pareto


class StudentT(Family):
    """sigma is the scale. The degrees of freedom, nu, exceed 2, so that there is a variance."""

    name = "student_t"
    links = ("identity",)
    parameters: ClassVar = {"sigma": DISPERSION_PRIOR, "nu": Pareto(2.0)}
    scatter = "sum"
    loss_name = "mean absolute error"

    def priors(self, y: np.ndarray) -> dict[str, ParameterPrior]:
        return super().priors(y) | {"sigma": HalfStudentT(float(np.abs(y - np.median(y)).mean()))}

    def directions(self, priors: Any, y: np.ndarray) -> list[Direction]:
        """A lighter tail needs a wider middle to fit the same errors."""
        return [{"sigma": 1.0}, {"nu": 4.0, "sigma": 0.45}]

    def distribution(self, mean: np.ndarray, parameters: Any = None, size: Any = None) -> Any:
        from scipy import stats

        return stats.t(parameters["nu"], mean, parameters["sigma"])

    def in_pymc(self, mean: Any, parameters: Any, size: Any) -> tuple[str, dict[str, Any]]:
        return "StudentT", {"mu": mean, **parameters}

    def log_density(
        self, eta: np.ndarray, y: np.ndarray, parameters: Any = None, size: Any = None
    ) -> np.ndarray:
        from scipy.special import betaln

        nu, width = parameters["nu"], parameters["nu"] * parameters["sigma"] ** 2
        constant = -betaln(nu / 2, 0.5) - np.log(width) / 2
        return constant - (nu + 1) / 2 * np.log1p(np.square(y - eta) / width)

    def derivatives(
        self, eta: np.ndarray, y: np.ndarray, parameters: Any = None, size: Any = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The curvature is its expected value, since at an outlier it is negative."""
        nu, square, errors = parameters["nu"], parameters["sigma"] ** 2, y - eta
        slope = (nu + 1) * errors / (nu * square + errors**2)
        return slope, np.full_like(slope, (nu + 1) / (nu + 3) / square)

    def parameter_density(
        self, eta: np.ndarray, y: np.ndarray, size: Any, weights: np.ndarray
    ) -> ParameterDensity:
        from scipy.special import betaln

        squares, rows = np.square(y - eta), weights.sum()

        def log_density(parameters: Any) -> float:
            sigma, nu = parameters.item()
            constant = -betaln(nu / 2, 0.5) - math.log(nu * sigma**2) / 2
            return rows * constant - (nu + 1) / 2 * (weights @ np.log1p(squares / (nu * sigma**2)))

        return log_density

    def latent_form(
        self,
        known: np.ndarray,
        forest: np.ndarray,
        y: np.ndarray,
        parameters: Any,
        weights: np.ndarray,
        rng: np.random.Generator,
    ) -> Form | None:
        """Each error is normal, with a gamma precision of its own."""
        (sigma, nu), target = parameters.item(), y - known
        gammas = rng.standard_gamma(weights * ((nu + 1) / 2))
        return GaussianForm(2 * gammas / (nu * sigma**2 + np.square(target - forest)), target)

    def link_range(
        self, y: np.ndarray, size: Any, weights: np.ndarray, offset: np.ndarray
    ) -> tuple[float, float]:
        """The trees need not reach the outliers."""
        low, high = np.quantile(y - offset, [0.01, 0.99])
        if low == high:
            return super().link_range(y, size, weights, offset)
        return (low + high) / 2, (high - low) / 2

    def error_quantile(self, chance: np.ndarray, parameters: Any) -> np.ndarray:
        return self.distribution(np.zeros(1), parameters).ppf(chance)

    def variance(self, mean: np.ndarray, parameters: Any = None, size: Any = None) -> np.ndarray:
        return parameters["sigma"] ** 2 / (1 - 2 / parameters["nu"]) + 0 * mean

    def loss(self, y: np.ndarray, mean: np.ndarray) -> np.ndarray:
        return np.abs(mean - y)
