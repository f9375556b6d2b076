"""Counts cut off at zero, which are the amounts of a hurdle model."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from bayesdm.families.counts import count_faults
from bayesdm.families.family import Family, ParameterDensity
from bayesdm.families.forms import (
    Form,
    PoissonForm,
    are_zero_or_one,
    clipped_exp,
)
from bayesdm.families.negative_binomial import NegativeBinomial
from bayesdm.families.poisson import Poisson
from bayesdm.numeric import latent_kinds


class TruncatedCount(Family):
    """The mean is that of the count before its zeros were cut off; `expected` is that after."""

    uncut: ClassVar[type[Family]]

    links = ("log",)
    is_discrete = True
    loss_name = Poisson.loss_name

    @abstractmethod
    def log_zero(self, mean: np.ndarray, parameters: Any = None) -> np.ndarray:
        """The log of the chance of a zero, before the cut."""

    def faults(self, y: np.ndarray, size: Any = None) -> dict[str, np.ndarray]:
        return {**count_faults(y), "is zero. For counts with zeros, use bayesdm.Hurdle": y == 0}

    def expected(self, mean: np.ndarray, parameters: Any = None) -> np.ndarray:
        return mean / self._chance_above_zero(mean, parameters)

    def distribution(self, mean: np.ndarray, parameters: Any = None, size: Any = None) -> Any:
        return _AboveZero(self.uncut(self.link).distribution(mean, parameters))

    def log_density(
        self, eta: np.ndarray, y: np.ndarray, parameters: Any = None, size: Any = None
    ) -> np.ndarray:
        uncut = self.uncut(self.link).log_density(eta, y, parameters)
        return uncut - np.log(self._chance_above_zero(np.exp(eta), parameters))

    def derivatives(
        self, eta: np.ndarray, y: np.ndarray, parameters: Any = None, size: Any = None
    ) -> tuple[np.ndarray, np.ndarray]:
        uncut = self.uncut(self.link)
        slope, curvature = uncut.derivatives(eta, y, parameters)
        zero_slope, zero_curvature = uncut.derivatives(eta, np.zeros_like(y), parameters)
        zero_odds = 1 / self._chance_above_zero(np.exp(eta), parameters) - 1
        curvature = curvature + zero_odds * (zero_curvature - (1 + zero_odds) * zero_slope**2)
        return slope + zero_odds * zero_slope, np.maximum(curvature, 0)

    def variance(self, mean: np.ndarray, parameters: Any = None, size: Any = None) -> np.ndarray:
        square = self.uncut(self.link).variance(mean, parameters) + mean**2
        above = self._chance_above_zero(mean, parameters)
        return square / above - (mean / above) ** 2

    def loss(self, y: np.ndarray, mean: np.ndarray) -> np.ndarray:
        return Poisson(self.link).loss(y, mean)

    def _chance_above_zero(self, mean: np.ndarray, parameters: Any) -> np.ndarray:
        return -np.expm1(self.log_zero(mean, parameters))


class TruncatedPoisson(TruncatedCount):
    name = "truncated_poisson"
    uncut = Poisson

    def log_zero(self, mean: np.ndarray, parameters: Any = None) -> np.ndarray:
        return -mean

    def form(
        self, known: np.ndarray, y: np.ndarray, parameters: Any, size: Any, weights: np.ndarray
    ) -> Form | None:
        if not are_zero_or_one(weights):
            return None
        return PoissonForm(weights * y, clipped_exp(known), latent_kinds.POISSON_ZEROS, weights)


class TruncatedNegativeBinomial(TruncatedCount):
    name = "truncated_negative_binomial"
    uncut = NegativeBinomial
    dispersion = "alpha"

    def log_zero(self, mean: np.ndarray, parameters: Any = None) -> np.ndarray:
        return -parameters * np.log1p(mean / parameters)

    def form(
        self, known: np.ndarray, y: np.ndarray, parameters: Any, size: Any, weights: np.ndarray
    ) -> Form | None:
        if not are_zero_or_one(weights):
            return None
        uncut = NegativeBinomial(self.link).form(known, y, parameters, size, weights)
        latent = latent_kinds.NEGATIVE_BINOMIAL_ZEROS
        if uncut.direction < 0:
            latent = latent_kinds.INVERTED_NEGATIVE_BINOMIAL_ZEROS
        return replace(uncut, latent=latent, alpha=parameters)

    def parameter_density(
        self, eta: np.ndarray, y: np.ndarray, size: Any, weights: np.ndarray
    ) -> ParameterDensity:
        uncut = self.uncut(self.link).parameter_density(eta, y, size, weights)
        mean = np.exp(eta)
        return lambda alpha: uncut(alpha) - weights @ np.log(self._chance_above_zero(mean, alpha))


@dataclass(frozen=True)
class _AboveZero:
    """As much of a frozen SciPy distribution as a family is asked for."""

    uncut: Any

    def logpmf(self, y: np.ndarray) -> np.ndarray:
        return np.where(y > 0, self.uncut.logpmf(y) - self.uncut.logsf(0), -np.inf)

    def cdf(self, y: np.ndarray) -> np.ndarray:
        return np.maximum(1 - self.uncut.sf(y) / self.uncut.sf(0), 0)

    def ppf(self, chance: np.ndarray) -> np.ndarray:
        return np.maximum(self.uncut.isf((1 - chance) * self.uncut.sf(0)), 1)

    def rvs(self, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        return self.ppf(rng.random(shape)).astype(np.int64)
