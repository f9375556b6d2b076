"""The observations that one chain's samplers share, with the present dispersion."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesdm.families.family import Family
from bayesdm.families.priors import PositivePrior

_MOST_STEPS_OUT = 20


@dataclass
class Likelihood:
    """Each chain has its own. Between runs its owner may replace any array, and the dispersion."""

    family: Family
    y: np.ndarray  # (row,) float64
    # (row,): the trials, or the area that a row of a point process stands for.
    size: np.ndarray | None = None
    # (row,): how many times each row counts. 0 switches it off, and None counts each once.
    weights: np.ndarray | None = None
    # One number, or for a Gaussian family without a prior on it, an sd for each row.
    dispersion: Any = None
    # None if the dispersion is given, and is not the samplers' to draw.
    dispersion_prior: PositivePrior | None = None

    @classmethod
    def with_defaults(
        cls,
        family: Family,
        y: np.ndarray,
        size: np.ndarray | None = None,
        weights: np.ndarray | None = None,
    ) -> "Likelihood":
        """With the family's own start and prior for any dispersion."""
        prior = family.dispersion_prior(y) if family.dispersion else None
        return cls(family, y, size, weights, family.first_dispersion(y), prior)

    @np.errstate(over="ignore")
    def log_density(self, eta: np.ndarray, dispersion: float | None = None) -> float:
        """Of all rows, at the present dispersion unless given another."""
        rows = self.family.log_density(eta, self.y, dispersion or self.dispersion, self.size)
        return float(rows.sum() if self.weights is None else rows @ self.weights)

    def derivatives(self, eta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each row, the slope of the log density in eta and its curvature, which is >= 0."""
        slope, curvature = self.family.derivatives(eta, self.y, self.dispersion, self.size)
        if self.weights is None:
            return slope, curvature
        return slope * self.weights, curvature * self.weights

    def mean_derivatives(
        self, centre: np.ndarray, spread: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The `derivatives`, averaged over each row's eta of `centre` plus or minus `spread`."""
        low, high = (self.derivatives(centre + side * spread) for side in (-1, 1))
        return (low[0] + high[0]) / 2, (low[1] + high[1]) / 2

    def draw_dispersion(self, eta: np.ndarray, rng: np.random.Generator) -> None:
        """Update the dispersion given eta, if it has a prior."""
        if (prior := self.dispersion_prior) is None or self.dispersion is None:
            return
        weights = np.ones(len(self.y)) if self.weights is None else self.weights
        log_density = self.family.dispersion_density(eta, self.y, self.size, weights)

        def log_posterior(log_value: float) -> float:
            value = math.exp(log_value)
            return log_density(value) + prior.log_density(value) + log_value

        width = min(8 / math.sqrt(len(self.y)), 2)
        self.dispersion = math.exp(slice_draw(log_posterior, math.log(self.dispersion), width, rng))


def slice_draw(
    log_density: Callable[[float], float], value: float, width: float, rng: np.random.Generator
) -> float:
    """One slice update with stepping out (Neal 2003, doi:10.1214/aos/1056562461)."""
    level = log_density(value) - rng.exponential()
    if not math.isfinite(level):
        raise FloatingPointError("A chain has reached a point of zero density.")
    low = value - width * rng.random()
    high = low + width
    steps_down = int(_MOST_STEPS_OUT * rng.random())
    for _ in range(steps_down):
        if not log_density(low) > level:
            break
        low -= width
    for _ in range(_MOST_STEPS_OUT - 1 - steps_down):
        if not log_density(high) > level:
            break
        high += width
    while not log_density(proposal := rng.uniform(low, high)) >= level:
        low, high = (proposal, high) if proposal < value else (low, proposal)
    return proposal
