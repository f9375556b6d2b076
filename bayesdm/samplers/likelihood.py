"""The observations that one chain's samplers share, with the family's present parameters."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from bayesdm.families.family import Direction, Family
from bayesdm.families.forms import Form
from bayesdm.families.priors import ParameterPrior

_MOST_STEPS_OUT = 20


@dataclass
class Likelihood:
    """Each chain has its own. Between runs its owner may replace any array, and the parameters."""

    family: Family
    y: np.ndarray  # (row,) float64
    # (row,): the trials, or the area that a row of a point process stands for.
    size: np.ndarray | None = None
    # (row,): how many times each row counts. 0 switches it off, and None counts each once.
    weights: np.ndarray | None = None
    # As `Family.packed` gives them; or for a Gaussian family without priors, an sd for each row.
    parameters: Any = None
    # Of the parameters that are the samplers' to draw.
    priors: Mapping[str, ParameterPrior] = field(default_factory=dict)

    @classmethod
    def with_defaults(
        cls,
        family: Family,
        y: np.ndarray,
        size: np.ndarray | None = None,
        weights: np.ndarray | None = None,
    ) -> "Likelihood":
        """With the family's own priors, and at their starts."""
        priors = family.priors(y)
        start = family.packed({name: prior.start for name, prior in priors.items()})
        return cls(family, y, size, weights, start, priors)

    @property
    def counts(self) -> np.ndarray:
        """(row,): the weights, or else ones."""
        return np.ones(len(self.y)) if self.weights is None else np.asarray(self.weights, float)

    @property
    def drawn(self) -> dict[str, np.ndarray]:
        """The present value of each parameter that has a prior."""
        values = self.family.unpacked(self.parameters)
        return {name: np.array(values[name]) for name in self.priors}

    @property
    def dispersion_prior(self) -> ParameterPrior | None:
        """The prior of the family's parameter, if it has just one, which sets only the spread."""
        is_lone = isinstance(self.parameters, float) and not self.family.has_level
        return next(iter(self.priors.values()), None) if is_lone else None

    def form(self, known: np.ndarray) -> Form | None:
        return self.family.form(known, self.y, self.parameters, self.size, self.counts)

    def latent_form(
        self, known: np.ndarray, forest: np.ndarray, rng: np.random.Generator
    ) -> Form | None:
        return self.family.latent_form(known, forest, self.y, self.parameters, self.counts, rng)

    @np.errstate(over="ignore")
    def log_density(self, eta: np.ndarray, parameters: Any = None) -> float:
        """Of all rows, at the present parameters unless given others.

        It may lack the terms without eta, unless there is a `dispersion_prior`.
        """
        parameters = self.parameters if parameters is None else parameters
        density = self.family.log_density if self.dispersion_prior else self.family.log_kernel
        rows = density(eta, self.y, parameters, self.size)
        return float(rows.sum() if self.weights is None else rows @ self.weights)

    def derivatives(self, eta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each row, the slope of the log density in eta and its curvature, which is >= 0."""
        slope, curvature = self.family.derivatives(eta, self.y, self.parameters, self.size)
        if self.weights is None:
            return slope, curvature
        return slope * self.weights, curvature * self.weights

    def mean_derivatives(
        self, centre: np.ndarray, spread: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The `derivatives`, averaged over each row's eta of `centre` plus or minus `spread`."""
        low, high = (self.derivatives(centre + side * spread) for side in (-1, 1))
        return (low[0] + high[0]) / 2, (low[1] + high[1]) / 2

    @property
    def level(self) -> float:
        """The family's `level`, at the present parameters."""
        return self.family.level(self.parameters) if self.family.has_level else 0.0

    @np.errstate(all="ignore")  # Values far out may overflow, and are refused.
    def draw_parameters(
        self,
        eta: np.ndarray,
        rng: np.random.Generator,
        shift_prior: tuple[float, float] | None = None,
    ) -> float:
        """Update the parameters that have priors, one direction at a time, given eta.

        With `shift_prior`, eta moves too, by the change in the family's `level`. The caller must
        add that amount, which is returned. The prior is its normal mean and sd.
        """
        if not self.priors:
            return 0.0
        family, first_level, shift = self.family, self.level, 0.0
        log_density = family.parameter_density(eta, self.y, self.size, self.counts)
        values, width = family.unpacked(self.parameters), min(8 / math.sqrt(len(self.y)), 2)
        only = next(iter(values)) if isinstance(self.parameters, float) else None

        def log_posterior(start: dict[str, Any], direction: Direction, distance: float) -> float:
            nonlocal shift
            total = 0.0
            for name, step in direction.items():
                prior = self.priors[name]
                values[name], log_jacobian = prior.constrain(start[name] + distance * step)
                total += prior.log_density(values[name]) + log_jacobian
            if total == -math.inf:
                return total
            parameters = family.packed(values) if only is None else values[only]
            if shift_prior is None:
                return total + log_density(parameters)
            shift, (mean, sd) = family.level(parameters) - first_level, shift_prior
            return total + log_density(parameters, shift) - ((shift - mean) / sd) ** 2 / 2

        for direction in family.directions(self.priors, self.y):
            start = {name: self.priors[name].unconstrain(values[name]) for name in direction}
            # A slice update ends with the point that it keeps, so `values` then holds that.
            slice_draw(partial(log_posterior, start, direction), 0.0, width, rng)
        self.parameters = family.packed(values)
        return shift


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
