"""Counts that vary more than a Poisson's."""

from functools import partial
from typing import Any

import numpy as np

from bayesdm.families.counts import at_counts, count_faults
from bayesdm.families.family import Family, ParameterDensity
from bayesdm.families.forms import (
    PoissonForm,
    logit_form,
)
from bayesdm.families.gamma import Gamma
from bayesdm.families.poisson import Poisson


def _log_ways(alpha: Any, y: np.ndarray) -> np.ndarray:
    """The log of the binomial coefficient in the density."""
    from scipy.special import betaln

    return -np.log(alpha + y) - betaln(alpha, y + 1)


class NegativeBinomial(Family):
    """The variance is mean + mean^2 / alpha."""

    name = "negative_binomial"
    links = ("log",)
    dispersion = "alpha"
    scatter = "count"
    is_discrete = True
    loss_name = Poisson.loss_name

    def faults(self, y: np.ndarray, size: Any = None) -> dict[str, np.ndarray]:
        return count_faults(y)

    def distribution(self, mean: np.ndarray, parameters: Any = None, size: Any = None) -> Any:
        from scipy import stats

        return stats.nbinom(parameters, parameters / (parameters + mean))

    def in_pymc(self, mean: Any, parameters: Any, size: Any) -> tuple[str, dict[str, Any]]:
        return "NegativeBinomial", {"mu": mean, "alpha": parameters}

    def log_density(
        self, eta: np.ndarray, y: np.ndarray, parameters: Any = None, size: Any = None
    ) -> np.ndarray:
        log_ways = partial(_log_ways, parameters)
        ways = log_ways(y) if np.ndim(parameters) else at_counts(log_ways, y)
        odds = eta - np.log(parameters)
        log_one_plus_odds = np.maximum(odds, 0) + np.log1p(np.exp(-np.abs(odds)))
        return ways + y * odds - (parameters + y) * log_one_plus_odds

    def derivatives(
        self, eta: np.ndarray, y: np.ndarray, parameters: Any = None, size: Any = None
    ) -> tuple[np.ndarray, np.ndarray]:
        share = 1 / (1 + parameters * np.exp(-eta))
        return y - (parameters + y) * share, (parameters + y) * share * (1 - share)

    def parameter_density(
        self, eta: np.ndarray, y: np.ndarray, size: Any, weights: np.ndarray
    ) -> ParameterDensity:
        # The costly function is needed only once for each distinct count.
        if y.max() < len(y):
            repeats = np.bincount(y.astype(np.intp), weights)
            counts = np.flatnonzero(repeats)
            repeats = repeats[counts]
        else:
            counts, repeats = y, weights
        mean, total = np.exp(eta), weights * y

        def log_density(alpha: float, shift: float = 0) -> float:
            ways, odds = repeats @ _log_ways(alpha, counts), np.exp(shift) / alpha
            growth = np.log(1 + mean * odds)
            return ways + total.sum() * np.log(odds) - alpha * (weights @ growth) - total @ growth

        return log_density

    def form(
        self, known: np.ndarray, y: np.ndarray, parameters: Any, size: Any, weights: np.ndarray
    ) -> PoissonForm:
        """As a function of the mean, it is a logit with y successes and alpha failures."""
        return logit_form(weights * y, weights * parameters, known - np.log(parameters))

    def error_quantile(self, chance: np.ndarray, parameters: Any) -> np.ndarray:
        return Gamma(self.link).error_quantile(chance, parameters)

    def variance(self, mean: np.ndarray, parameters: Any = None, size: Any = None) -> np.ndarray:
        return mean + mean**2 / parameters

    def loss(self, y: np.ndarray, mean: np.ndarray) -> np.ndarray:
        # The Poisson likelihood is a proper score of the mean whatever the dispersion.
        return Poisson(self.link).loss(y, mean)
