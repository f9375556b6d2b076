"""Counts that vary more than a Poisson's."""

from functools import partial
from typing import Any

import numpy as np

from bayesdm.families.counts import at_counts, count_faults
from bayesdm.families.family import DispersionDensity, Family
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
    kernel = "negative_binomial"
    is_discrete = True
    loss_name = Poisson.loss_name

    def faults(self, y: np.ndarray, size: Any = None) -> dict[str, np.ndarray]:
        return count_faults(y)

    def distribution(self, mean: np.ndarray, dispersion: Any = None, size: Any = None) -> Any:
        from scipy import stats

        return stats.nbinom(dispersion, dispersion / (dispersion + mean))

    def in_pymc(self, mean: Any, dispersion: Any, size: Any) -> tuple[str, dict[str, Any]]:
        return "NegativeBinomial", {"mu": mean, "alpha": dispersion}

    def log_density(
        self, eta: np.ndarray, y: np.ndarray, dispersion: Any = None, size: Any = None
    ) -> np.ndarray:
        log_ways = partial(_log_ways, dispersion)
        ways = log_ways(y) if np.ndim(dispersion) else at_counts(log_ways, y)
        odds = eta - np.log(dispersion)
        log_one_plus_odds = np.maximum(odds, 0) + np.log1p(np.exp(-np.abs(odds)))
        return ways + y * odds - (dispersion + y) * log_one_plus_odds

    def derivatives(
        self, eta: np.ndarray, y: np.ndarray, dispersion: Any = None, size: Any = None
    ) -> tuple[np.ndarray, np.ndarray]:
        share = 1 / (1 + dispersion * np.exp(-eta))
        return y - (dispersion + y) * share, (dispersion + y) * share * (1 - share)

    def dispersion_density(
        self, eta: np.ndarray, y: np.ndarray, size: Any, weights: np.ndarray
    ) -> DispersionDensity:
        # The costly function is needed only once for each distinct count.
        if y.max() < len(y):
            repeats = np.bincount(y.astype(np.intp), weights)
            counts = np.flatnonzero(repeats)
            repeats = repeats[counts]
        else:
            counts, repeats = y, weights
        mean, total = np.exp(eta), weights * y

        def log_density(alpha: float) -> float:
            ways = repeats @ _log_ways(alpha, counts)
            growth = np.log(1 + mean / alpha)
            return ways - total.sum() * np.log(alpha) - alpha * (weights @ growth) - total @ growth

        return log_density

    def variance(self, mean: np.ndarray, dispersion: Any = None, size: Any = None) -> np.ndarray:
        return mean + mean**2 / dispersion

    def loss(self, y: np.ndarray, mean: np.ndarray) -> np.ndarray:
        # The Poisson likelihood is a proper score of the mean whatever the dispersion.
        return Poisson(self.link).loss(y, mean)
