"""What an observation model computes with, in NumPy or in a PyMC graph."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from bayesdm.families.family import Family
from bayesdm.observation.survey import Survey

_LEAST_CHANCE = 1e-300
_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(16)


@dataclass
class ComponentValues:
    """One component at its own rows. Arrays are (row, draw)."""

    family: Family
    eta: Any
    # The family's own, as its methods take them.
    parameters: Any = None
    # Of eta among the many groups that a row stands for, if it stands for more than one.
    spread: np.ndarray | None = None

    @cached_property
    def mean(self) -> Any:
        return normal_average(self.family.link.exact_inverse, self.eta, self.spread)

    @cached_property
    def expected(self) -> np.ndarray:
        """The average observation, which differs from `mean` where zeros are cut off."""
        family = self.family
        return normal_average(
            lambda eta: family.expected(family.mean(eta), self.parameters), self.eta, self.spread
        )


def normal_average(function: Callable[[Any], Any], eta: np.ndarray, sd: np.ndarray | None) -> Any:
    """The mean of a function under a normal distribution, by Gauss-Hermite quadrature."""
    if sd is None:
        return function(eta)
    terms = zip(_NODES, _WEIGHTS / _WEIGHTS.sum(), strict=True)
    return sum(weight * function(eta + node * sd) for node, weight in terms)


type Values = Mapping[str, ComponentValues]


class ArrayFunctions:
    """NumPy's functions and a few more. A subclass has PyTensor's, so a likelihood serves both.

    Examples
    --------
    >>> import bayesdm as bd
    >>> xp = bd.ArrayFunctions()
    >>> float(xp.logsumexp(xp.log(xp.array([0.5, 0.5])), axis=0))
    0.0
    """

    module: Any = np

    def __getattr__(self, name: str) -> Any:
        return getattr(self.module, name)

    def log(self, values: Any) -> Any:
        """Finite at 0, where a chance has been rounded."""
        return self.module.log(self.module.maximum(values, _LEAST_CHANCE))

    def gammaln(self, values: Any) -> Any:
        from scipy.special import gammaln

        return gammaln(values)

    def logsumexp(self, values: Any, axis: int) -> Any:
        top = values.max(axis=axis, keepdims=True)
        return self.module.log(self.exp(values - top).sum(axis=axis)) + top.squeeze(axis)

    def logsumexp_within(self, values: Any, segment: np.ndarray) -> Any:
        """(segment, draw) from (row, draw), where `segment` counts up from 0 along the rows."""
        starts = np.flatnonzero(np.diff(segment, prepend=-1))
        top = np.maximum.reduceat(values, starts)
        return np.log(np.add.reduceat(np.exp(values - top[segment]), starts)) + top

    def erfc(self, values: Any) -> Any:
        from scipy.special import erfc

        return erfc(values)

    def sums(self, survey: Survey, values: Any) -> Any:
        """(unit, draw) from (row, draw)."""
        return survey.sums(values)

    def log_density(self, component: ComponentValues, y: np.ndarray) -> Any:
        """Under the component's own family."""
        return component.family.log_density(component.eta, y, component.parameters)


NUMPY = ArrayFunctions()
