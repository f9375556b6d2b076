"""Successes out of a known number of trials."""

from typing import Any

import numpy as np

from bayesdm.families.bernoulli import log_loss
from bayesdm.families.counts import count_faults, log_factorial
from bayesdm.families.family import Family
from bayesdm.families.forms import (
    Form,
    binomial_form,
)
from bayesdm.families.links import ProbabilityLink


class Binomial(Family):
    """The mean is the chance in one trial, and `size` is the number of trials: 1 if not given."""

    link: ProbabilityLink

    name = "binomial"
    links = ("logit", "probit", "cloglog")
    is_discrete = True
    needs_size = True
    loss_name = "log loss for each trial"

    def faults(self, y: np.ndarray, size: Any = None) -> dict[str, np.ndarray]:
        return {
            "is a fraction. Give the number of successes, not their share": y % 1 != 0,
            **count_faults(y),
            "is out of a fraction of a trial. Give whole trials, or use weights=": size % 1 != 0,
            "is more than the row's trials. Correct one or the other": y > size,
        }

    def observed_mean(self, y: np.ndarray, size: Any = None) -> np.ndarray:
        return y / size

    def distribution(self, mean: np.ndarray, parameters: Any = None, size: Any = None) -> Any:
        from scipy import stats

        return stats.binom(1 if size is None else np.asarray(size, np.int64), mean)

    def in_pymc(self, mean: Any, parameters: Any, size: Any) -> tuple[str, dict[str, Any]]:
        return "Binomial", {"n": size, "p": mean}

    def log_density(
        self, eta: np.ndarray, y: np.ndarray, parameters: Any = None, size: Any = None
    ) -> np.ndarray:
        ways = log_factorial(size) - log_factorial(y) - log_factorial(size - y)
        success, failure = (self.link.log_chance(eta, outcome) for outcome in (True, False))
        return ways + y * success + (size - y) * failure

    def derivatives(
        self, eta: np.ndarray, y: np.ndarray, parameters: Any = None, size: Any = None
    ) -> tuple[np.ndarray, np.ndarray]:
        success, failure = (self.link.derivatives(eta, outcome) for outcome in (True, False))
        return y * success[0] + (size - y) * failure[0], y * success[1] + (size - y) * failure[1]

    def form(
        self, known: np.ndarray, y: np.ndarray, parameters: Any, size: Any, weights: np.ndarray
    ) -> Form | None:
        trials = 1.0 if size is None else size
        return binomial_form(self.link.name, known, weights * y, weights * trials)

    def variance(self, mean: np.ndarray, parameters: Any = None, size: Any = None) -> np.ndarray:
        return mean * (1 - mean) * (1 if size is None else size)

    def loss(self, y: np.ndarray, mean: np.ndarray) -> np.ndarray:
        return y * log_loss(1, mean) + (1 - y) * log_loss(0, mean)

    def is_scored(self, size: Any = None) -> Any:
        return size != 0

    def residual_on_link_scale(self, y: np.ndarray, parameters: Any = None) -> Any:
        return self.link.latent_variance
