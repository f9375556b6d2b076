"""Presence or absence."""

from typing import Any

import numpy as np

from bayesdm.families.family import Family
from bayesdm.families.forms import (
    Form,
    binomial_form,
)
from bayesdm.families.links import ProbabilityLink

# A single tree can be certain and wrong, which would make any loss infinite.
LEAST_CHANCE = 1e-6


def log_loss(y: Any, chance: np.ndarray) -> np.ndarray:
    return -np.log(np.where(y == 1, chance, 1 - chance).clip(LEAST_CHANCE))


class Bernoulli(Family):
    """With the identity link, as for CART and random forests, eta is the probability itself."""

    name = "bernoulli"
    links = ("logit", "probit", "cloglog", "identity")
    is_discrete = True
    is_binary = True
    loss_name = "log loss"

    def distribution(self, mean: np.ndarray, parameters: Any = None, size: Any = None) -> Any:
        from scipy import stats

        return stats.bernoulli(mean)

    def in_pymc(self, mean: Any, parameters: Any, size: Any) -> tuple[str, dict[str, Any]]:
        return "Bernoulli", {"p": mean}

    def log_density(
        self, eta: np.ndarray, y: np.ndarray, parameters: Any = None, size: Any = None
    ) -> np.ndarray:
        if isinstance(self.link, ProbabilityLink):
            return self.link.log_chance(eta, y == 1)
        return super().log_density(eta, y)

    def derivatives(
        self, eta: np.ndarray, y: np.ndarray, parameters: Any = None, size: Any = None
    ) -> tuple[np.ndarray, np.ndarray]:
        assert isinstance(self.link, ProbabilityLink)
        return self.link.derivatives(eta, y == 1)

    def form(
        self, known: np.ndarray, y: np.ndarray, parameters: Any, size: Any, weights: np.ndarray
    ) -> Form | None:
        return binomial_form(self.link.name, known, weights * y, weights)

    def variance(self, mean: np.ndarray, parameters: Any = None, size: Any = None) -> np.ndarray:
        return mean * (1 - mean)

    def loss(self, y: np.ndarray, mean: np.ndarray) -> np.ndarray:
        return log_loss(y, mean)

    def residual_on_link_scale(self, y: np.ndarray, parameters: Any = None) -> Any:
        if not isinstance(self.link, ProbabilityLink):
            raise ValueError("This fit has no residual variance on a link scale. Use BART or GLM.")
        return self.link.latent_variance
