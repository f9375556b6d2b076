"""One of three or more classes."""

from typing import Any

import numpy as np

from bayesdm.families.bernoulli import LEAST_CHANCE
from bayesdm.families.family import Family


class Categorical(Family):
    """Eta and the mean are both the classes' probabilities, as (row, class, ...)."""

    name = "categorical"
    links = ("identity",)
    is_discrete = True
    is_multiclass = True
    loss_name = "log loss"

    def distribution(self, mean: np.ndarray, parameters: Any = None, size: Any = None) -> Any:
        raise ValueError("Three or more classes have no distribution of a single number.")

    def log_density(
        self, eta: np.ndarray, y: np.ndarray, parameters: Any = None, size: Any = None
    ) -> np.ndarray:
        return np.log(_of_own_class(eta, y))

    def simulate(
        self, mean: np.ndarray, parameters: Any, size: Any, rng: np.random.Generator
    ) -> np.ndarray:
        return (mean.cumsum(axis=1)[:, :-1] < rng.random(mean[:, :1].shape)).sum(axis=1)

    def loss(self, y: np.ndarray, mean: np.ndarray) -> np.ndarray:
        return -np.log(_of_own_class(mean, y).clip(LEAST_CHANCE))


def _of_own_class(chances: np.ndarray, y: np.ndarray) -> np.ndarray:
    return chances[np.arange(len(y)), y.ravel().astype(int)]
