"""A distribution with a further chance of zero."""

from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class WithZeros:
    """As much of a frozen SciPy distribution as a family is asked for."""

    # Of a value from the `other` distribution.
    chance: np.ndarray
    other: Any

    def cdf(self, y: np.ndarray) -> np.ndarray:
        return (y >= 0) * (1 - self.chance * (1 - self.other.cdf(y)))

    def rvs(self, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        return (rng.random(shape) < self.chance) * self.other.rvs(shape, rng)
